"""Uniform copy with a length beam or with CTC, the links of a fertility pass, and the analysis."""

import json
import shutil

import pytest
from commands import (
    assert_fairseq_refused,
    assert_refused,
    generate,
    natlev,
    text_of,
    train,
    write,
)
from sacrebleu import corpus_bleu

from fairseq_natlev import NatlevError, Translator


@pytest.fixture(scope="session")
def uniform(built, data):
    """uniform(spare) is a model that has never seen a fertility."""

    def make(folder, spare):
        unaligned = shutil.copytree(data, folder / "data", ignore=lambda *_: ["fertilities"])
        flags = ("--uniform-copy", "--spare-slots", spare, "--optimizer", "muon")
        train(unaligned, "fertility", folder, 100, *flags, "--glancing-ratio", 0.5)
        last = folder / "checkpoint_last.pt"
        natlev("export", unaligned, "--path", last, "--no-tune", "--destdir", folder / "m")

    return lambda spare: built(f"uniform {spare}", lambda folder: make(folder, spare)) / "m"


def test_a_length_beam_tries_the_lengths_around_the_likeliest(uniform, data, teacher, sources):
    model = uniform(0)
    plain = Translator.load(model).translate_detailed(sources)
    beam = Translator.load(model, candidates=3, nbest=3).translate_detailed(sources)
    for one, best in zip(plain, beam, strict=True):
        candidates = [best, *best.alternatives]
        surplus = [len(own.steps[-1].tokens) - len(one.steps[-1].tokens) for own in candidates]
        assert sorted(surplus) == [-1, 0, 1]
        assert best.score == max(own.score for own in candidates)
    flags = ("--iter-decode-with-beam", 3)
    assert generate(data, "fertility", model / "model.pt", *flags).best == [b.text for b in beam]
    ranked = Translator.load(model, candidates=3, teacher=teacher).translate(sources)
    paths = f"{model / 'model.pt'}:{teacher}"
    reranked = generate(data, "fertility", paths, *flags, "--iter-decode-with-external-reranker")
    assert reranked.best == ranked != [best.text for best in beam]


def test_ctc_on_twice_the_source_learns_with_no_aligner(uniform, sources, references):
    translator = Translator.load(uniform(1))
    results = translator.translate_detailed(sources)
    assert {mark for result in results for mark in result.steps[0].marks[1:-1]} == {2}
    lines = [result.text for result in results]
    assert corpus_bleu(lines, [references], tokenize="none", force=True).score > 15
    assert Translator.load(uniform(1), backend="torch").translate(sources) == lines
    assert len(text_of(translator.with_options(eos_penalty=9).translate(sources))) > len(
        text_of(lines)
    )


@pytest.mark.parametrize("option", [{"candidates": 2}, {"fertility_decoding": "average"}])
def test_that_ctc_has_no_length_to_choose(uniform, option):
    with pytest.raises(NatlevError, match="predicts its length"):
        Translator.load(uniform(1), **option)


def test_each_output_token_is_linked_to_the_source_token_that_it_copies(data, exported, sources):
    model = exported("fertility")
    links = generate(data, "fertility", model / "model.pt", "--print-alignment").numbered("A")
    for (line,), result in zip(
        links, Translator.load(model).translate_detailed(sources), strict=True
    ):
        fertilities = result.steps[0].marks
        copies = [place for place, count in enumerate(fertilities) for _ in range(count)]
        assert line.split() == [f"{place}-{slot}" for slot, place in enumerate(copies)]
    editor = exported("levenshtein") / "model.pt"
    refused = generate(data, "levenshtein", editor, "--print-alignment", check=False)
    assert_fairseq_refused(refused, "--print-alignment", "fertility model")


def test_the_analysis_of_a_checkpoint_counts_what_its_model_does(
    checkpoint, exported, kind, corpus, sources
):
    flags = ("--input", corpus / "test.en", "--format", "json")
    analyzed = natlev("analyze", checkpoint(kind), *flags)
    assert "wrote" not in analyzed.err
    found = json.loads(analyzed.out)
    translator = Translator.load(exported(kind))
    results = translator.translate_detailed(sources)
    whole = found["all"]
    assert sum(row["lines"] for row in found["by_length"]) == whole["lines"] == len(sources)
    iterations = sum(result.iterations for result in results) / len(sources)
    assert whole["iterations"] == pytest.approx(iterations, abs=0.01)
    written = sum(len(result.steps[-1].tokens) for result in results)
    if kind == "fertility":
        read = sum(len(result.steps[0].tokens) for result in results)
        assert whole["fertility"] == pytest.approx(written / read, abs=0.01)
    else:
        net = whole["insertions"] - whole["deletions"]
        assert net == pytest.approx(written / len(sources), abs=0.3)


def test_the_analysis_needs_text(exported, tmp_path):
    empty = write(tmp_path / "empty", [""])
    result = natlev("analyze", exported("fertility"), "--input", empty, check=False)
    assert_refused(result, "holds no text")
