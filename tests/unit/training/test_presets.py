"""`--preset` gives a paper's or stock's training, and the log says which model trains."""

import logging

import pytest
from commands import ROOT, training_flags
from fairseq import options, tasks

from fairseq_natlev import NatlevError

DATA = ROOT / "tests/frozen/v3/data"


@pytest.fixture
def build(tmp_path, caplog):
    """The model's settings, the criterion's, and the log's line about them."""

    def build(kind, *flags):
        arguments = training_flags(DATA, kind, tmp_path, 1, *flags)
        args = options.parse_args_and_arch(options.get_training_parser(), [*map(str, arguments)])
        with caplog.at_level(logging.INFO):
            task = tasks.setup_task(args)
            model = task.build_model(args)
            criterion = task.build_criterion(args)
        return model.cfg, criterion.cfg, caplog.messages[-1]

    return build


def test_the_papers_preset_has_no_extension(build, kind):
    assert build(kind, "--preset", "paper")[2].endswith("as in its paper, with no extension")


def test_the_log_names_each_difference_from_the_paper(build):
    model, _, line = build("levenshtein", "--word-edits")
    assert model.rollin_own == 0.5
    assert set(line.split("by: ")[1].split(", ")) == {
        "--rollin-own 0.5",
        "--word-edits",
        "--deletion-weight 0.5",
    }


def test_a_flag_wins_over_the_preset_even_with_its_default_value(build):
    flags = ("--preset", "stock", "--deletion-weight", 0.5, "--rollin-beta", 0.5)
    model, criterion, _ = build("levenshtein", *flags, "--sampling-for-deletion")
    assert (criterion.deletion_weight, model.rollin_beta, model.rollin_argmax) == (0.5, 0.5, False)
    assert (criterion.head_reduction, model.rollin_alpha, model.rollin_own) == ("mean", 0, 0)


def test_stock_has_no_fertility_model(build):
    with pytest.raises(NatlevError, match="--uniform-copy"):
        build("fertility", "--preset", "stock")
