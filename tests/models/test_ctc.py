"""A fertility pass with spare slots."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from commands import assert_fairseq_refused, generate, natlev, text_of, train
from hypothesis import given
from hypothesis import strategies as st
from sacrebleu import corpus_bleu

from fairseq_natlev import NatlevError, Translator
from fairseq_natlev.copies import round_fertilities
from fairseq_natlev.generators.extensions.ctc import without_blanks
from fairseq_natlev.models.extensions.ctc import Alignments, spare_copies
from fairseq_natlev.modules import Layout
from fairseq_natlev.modules.scoring import smoothed_cross_entropy

TARGETS = st.lists(st.lists(st.integers(3, 6), min_size=1, max_size=6), min_size=1, max_size=4)


@given(TARGETS, st.integers(0, 99))
def test_the_gradient_is_ctcs_at_slots_that_hold_any_target(targets, seed):
    torch.manual_seed(seed)
    sources = [[4] * (1 + row) for row in range(len(targets))]
    copies = spare_copies(torch.randn(len(targets), 4, 3), sources, targets, 0.4, 99)
    layout = Layout(list(map(len, copies)), torch.device("cpu"))
    logits = torch.randn(sum(layout.lengths), 9, requires_grad=True)

    _, classes, shares = Alignments(targets, layout).prediction(logits)
    ours = smoothed_cross_entropy(logits, classes, 0, shares)[0]
    written = [[token - 3 for token in target if token != 3] for target in targets]
    theirs = F.ctc_loss(
        layout.pad(logits.log_softmax(1), -1).transpose(0, 1),
        torch.tensor([token for target in written for token in target], dtype=torch.long),
        layout.lengths,
        list(map(len, written)),
        reduction="sum",
    )
    assert theirs.isfinite()
    gradients = (torch.autograd.grad(loss, logits)[0] for loss in (ours, theirs))
    assert torch.allclose(*gradients, atol=1e-4)


def test_slots_and_what_is_left_of_them():
    assert round_fertilities(np.array([[1.4, 1.4, 0.1, 1.4]])).tolist() == [[1, 2, 0, 1]]
    assert without_blanks([3, 5, 5, 3, 5, 6, 3]) == [1, 4, 5]
    many = torch.zeros(1, 2, 50)  # an untrained head expects 25 of each
    assert len(spare_copies(many, [[4, 4]], [[5]], 0.5, 99)[0]) == 5
    assert len(spare_copies(many, [[4, 4]], [[5] * 9], 0.5, 12)[0]) == 12


@pytest.fixture(scope="session")
def spare_model(built, data, checkpoint):
    def make(folder):
        flags = ["--start-from", checkpoint("fertility"), "--spare-slots", 0.4]
        train(
            data, "fertility", folder, 120, *flags, "--glancing-ratio", 0.3, "--copy-encoder-states"
        )
        natlev(
            "export",
            data,
            "--path",
            folder / "checkpoint_last.pt",
            "--no-tune",
            "--destdir",
            folder / "m",
        )

    return built("spare", make) / "m"


def test_it_learns_and_every_entry_point_agrees(spare_model, data, exported, sources, references):
    def bleu(lines):
        return corpus_bleu(lines, [references], tokenize="none", force=True).score

    found = natlev("translate", spare_model, stdin=text_of(sources)).lines
    assert found == generate(data, "fertility", spare_model / "model.pt").best
    before = Translator.load(exported("fertility"), collapse_repeats=True).translate(sources)
    assert bleu(found) > bleu(before)


@pytest.mark.parametrize("search", [False, True])
def test_the_penalty_lengthens_and_no_output_is_empty_or_has_a_blank(spare_model, sources, search):
    short, whole = (
        Translator.load(spare_model, eos_penalty=penalty, search=search).translate(sources)
        for penalty in (-99, 0)
    )
    assert {len(line.split()) for line in short} == {1}
    assert min(len(line.split()) for line in whole) > 2
    assert "<unk>" not in " ".join(short + whole)


def test_npd_samples_other_plans(spare_model, teacher, sources):
    options = {"fertility_decoding": "npd", "teacher": teacher, "temperature": 3, "nbest": 2}
    found = Translator.load(spare_model, **options).translate_detailed(sources[:8])
    assert any(result.alternatives for result in found)
    with pytest.raises(NatlevError, match="--unkpen needs"):
        Translator.load(spare_model, unkpen=1)


def test_levt_takes_the_pass_over(spare_model, data, sources, tmp_path):
    flags = ["--start-from", spare_model / "model.pt", "--spare-slots", 0.4, "--lr", 1e-9]
    assert_fairseq_refused(
        train(data, "levenshtein", tmp_path, 1, *flags, check=False), "--fertility-start"
    )
    train(data, "levenshtein", tmp_path, 2, *flags, "--fertility-start", "--disable-validation")
    natlev(
        "export",
        data,
        "--path",
        tmp_path / "checkpoint_last.pt",
        "--no-tune",
        "--destdir",
        tmp_path / "m",
    )
    unedited = Translator.load(tmp_path / "m", keep_bias=99, eos_penalty=-99, first_pass_penalty=2)
    assert unedited.translate(sources) == Translator.load(spare_model, eos_penalty=2).translate(
        sources
    )
    with_term = unedited.translate(sources, terms=[["Zürich"]] * len(sources))
    for plain, line in zip(unedited.translate(sources), with_term, strict=True):
        assert "Zürich" in line.split()
        assert len(line.split()) == len(plain.split())
