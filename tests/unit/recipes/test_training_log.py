"""What a recipe reads from fairseq's log."""

import pytest

from fairseq_natlev.recipes.training import parse_event


@pytest.mark.parametrize(
    ("line", "event"),
    [
        ('train_inner | {"loss": "3.5", "num_updates": "1482"}', {"loss": 3.5, "update": 1482}),
        ('valid | {"valid_bleu": "30", "valid_num_updates": "9"}', {"bleu": 30, "update": 9}),
        # Only an epoch's end has the last update, and its mean loss is no point of the curve.
        ('train | {"train_loss": "4", "train_num_updates": "1500"}', {"update": 1500}),
        ('train | {"epoch": 2}', None),
        ("fairseq_cli.train | done training", None),
    ],
)
def test_events(line, event):
    assert parse_event(f"2020-01-01 00:00:00 | INFO | {line}") == event
