"""A fertility pass with spare slots."""

import pytest
from commands import assert_fairseq_refused, generate, natlev, text_of, train
from sacrebleu import corpus_bleu

from fairseq_natlev import NatlevError, Translator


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
