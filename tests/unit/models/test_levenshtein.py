from types import SimpleNamespace

import pytest
import torch

from fairseq_natlev.edits.operations import as_batch
from fairseq_natlev.edits.randomness import SentenceRandom
from fairseq_natlev.generators import WordBoundaries
from fairseq_natlev.models import LevenshteinModel
from fairseq_natlev.models.config import LevenshteinConfig
from fairseq_natlev.modules.config import SIZES
from fairseq_natlev.modules.network import Vocabularies

ROWS = 50
SOURCE, TARGET, DRAFT = (
    torch.tensor([row] * ROWS) for row in ([4, 5, 2], [6, 7, 8, 9, 2], [6, 10, 9, 2])
)


def step(draft=None, **settings):
    torch.manual_seed(0)
    defaults = {"rollin_own": 0.0, "draft_dropout": 0.0, "dropout": 0.0, "encoder_layers": 1}
    config = LevenshteinConfig(**SIZES["tiny"] | defaults | settings)
    model = LevenshteinModel(config, Vocabularies(99, 99, True))
    return model, model(SOURCE, TARGET, SentenceRandom.for_update(torch.arange(ROWS), 1, 0), draft)


def test_alpha_and_beta_of_one_train_on_the_draft():
    _, output = step(DRAFT, rollin_alpha=1.0, rollin_beta=1.0)
    assert output.deletion.labels.tolist() == [0, 1, 0] * ROWS
    assert output.placeholder.labels.tolist() == [0, 2, 0] * ROWS
    assert (output.token.labels + 3).tolist() == [7, 8] * ROWS


def test_alpha_and_beta_of_zero_never_read_the_draft():
    with_draft, without = (step(d, rollin_alpha=0.0, rollin_beta=0.0)[1] for d in (DRAFT, None))
    assert all(
        torch.equal(a.logits, b.logits) for a, b in zip(with_draft[:3], without[:3], strict=True)
    )


def test_a_dropped_or_missing_draft_trains_the_first_step():
    for draft, dropout in ((None, 0.0), (DRAFT, 1.0)):
        _, output = step(draft, rollin_beta=1.0, draft_dropout=dropout)
        assert output.placeholder.labels.tolist() == [4] * ROWS


def test_fills_are_sampled_unless_argmax_is_asked_for():
    sampled, greedy = (
        step(rollin_beta=1.0, rollin_argmax=flag)[1].deletion.logits for flag in (False, True)
    )
    assert torch.allclose(greedy[:4], greedy[4:8], atol=1e-5)
    assert not torch.allclose(sampled[:4], sampled[4:8], atol=1e-5)


@pytest.mark.parametrize(("wanted", "length"), [(7, 7), (200, 2 * 3 + 10)])
def test_own_states_have_the_length_that_the_model_chose_up_to_a_cap(monkeypatch, wanted, length):
    logits = torch.eye(256)[wanted]
    monkeypatch.setattr(LevenshteinModel, "gap_logits", lambda _, s: logits.expand(len(s) - 1, -1))
    _, output = step(rollin_alpha=1.0, rollin_own=1.0)
    assert len(output.deletion.labels) == length * ROWS


@pytest.mark.parametrize(
    ("settings", "deletion", "placeholder"),
    [
        ({}, [0, 1, 2], [0, 1, 2]),
        ({"early_exit": "1,2"}, [0], [0, 1]),
        ({"no_share_discriminator": True, "early_exit": "2,3,3"}, [3, 4], [0, 1, 2]),
        ({"no_share_maskpredictor": True, "early_exit": "1,1"}, [0], [3]),
        ({"no_share_discriminator": True, "no_share_maskpredictor": True}, [3, 4, 5], [6, 7, 8]),
        (
            {"no_share_discriminator": True, "share_discriminator_maskpredictor": True},
            [3, 4, 5],
            [3, 4, 5],
        ),
    ],
)
def test_each_head_trains_its_own_layers(settings, deletion, placeholder):
    model, output = step(**settings)
    weights = [layer.feed_forward.input.weight for layer in model.decoder.layers]
    for head, expected in zip(output[:3], (deletion, placeholder, [0, 1, 2]), strict=True):
        gradients = torch.autograd.grad(
            head.logits.sum(), weights, retain_graph=True, allow_unused=True
        )
        assert [index for index, g in enumerate(gradients) if g is not None] == expected


@pytest.mark.parametrize("keeps_padding", [False, True])
@pytest.mark.parametrize("settings", [{}, {"t5_layers": True}, {"decoder_learned_pos": True}])
@pytest.mark.parametrize("rows", [1, 3])
def test_one_pass_for_both_insertion_heads_gives_what_two_would(
    monkeypatch, keeps_padding, settings, rows
):
    monkeypatch.setattr("fairseq_natlev.modules.layout.keeps_padding", lambda _: keeps_padding)
    monkeypatch.setattr("fairseq_natlev.modules.cpu.is_training", lambda _: not keeps_padding)
    model = step(**settings)[0]
    passes = []
    if model.decoder.relative_positions is not None:
        torch.nn.init.normal_(model.decoder.relative_positions.table)
    source_cache = model.encode([[4, 5], [6], [7, 8, 9]][:rows]).source_cache
    state = as_batch([[5], [], [6, 7, 8]][:rows])
    unfilled = as_batch([[99, 5, 99], [99] * 6, [6, 7, 8]][:rows])
    counts = model.counts_at_gaps(state, source_cache)
    tokens = model.words_at_placeholders(unfilled, source_cache)
    model.decoder.register_forward_hook(lambda *_: passes.append(1))
    found = model.insertion_logits(state, unfilled, source_cache)
    torch.testing.assert_close(found, (counts, tokens), atol=1e-4, rtol=1e-4)
    assert len(passes) == 1


def test_deletion_trains_twice_and_change_marks_get_no_label():
    marked = torch.tensor([[6, 0, 10, 0, 9, 2]] * ROWS)
    _, output = step(marked, rollin_twice=True, rollin_beta=1.0)
    labels = output.deletion.labels.tolist()
    assert labels[: 3 * ROWS] == [0, 1, 0] * ROWS
    assert len(labels) == (3 + 4) * ROWS


def test_denoising_trains_deletion_on_planted_errors_and_leaves_insertion_as_it_is(monkeypatch):
    text = SimpleNamespace(boundaries=WordBoundaries(99, lambda token: 0), words=[[20]])
    monkeypatch.setattr(LevenshteinModel, "training_text", text, raising=False)
    dual, denoising = (step(rollin_denoising=flag)[1] for flag in (False, True))
    assert torch.equal(dual.token.logits, denoising.token.logits)
    assert torch.equal(dual.placeholder.labels, denoising.placeholder.labels)
    # An untrained model's fills are nearly all wrong, and few planted words are.
    assert 0 < denoising.deletion.labels.sum() < dual.deletion.labels.sum() / 2
