"""The benchmarks and ablations run, and count what they say. Nothing here is timed."""

import gzip
import itertools
import shutil
from types import SimpleNamespace

import pytest
import torch
from commands import lines_of, text_of
from sacrebleu import corpus_bleu

from benchmarks import decoding, editing, profile, protection, report, training
from fairseq_natlev import Translator


@pytest.fixture
def bench(exported, teacher, corpus, sources, references, tmp_path):
    pytest.importorskip("ctranslate2")
    for kind, row in (("fertility", "One pass"), ("levenshtein", "LevT")):
        shutil.copytree(exported(kind), tmp_path / decoding.MODELS[row])
    valid = [sources[:5], references[:5]]
    return decoding.Corpus(teacher, sources, references, corpus / "train.de", tmp_path, valid)


def test_the_table_scores_the_systems_that_it_times(bench, exported, tmp_path):
    rows = {row["system"]: row for row in decoding.measure(bench, repeats=1)}
    found = Translator.load(exported("levenshtein")).translate(bench.sources)
    expected = corpus_bleu(found, [bench.references], tokenize="none", force=True).score
    assert rows["LevT, float32"]["bleu"] == round(expected, 2)
    greedy = "Teacher, CTranslate2 int8, greedy"
    beam = "Teacher, CTranslate2 int8, beam 4"
    assert {greedy, beam, "One pass, int8"} <= rows.keys()
    assert report.table([*rows.values()]).count("\n") == 2 + len(rows)


def test_a_baseline_gets_the_length_penalty_that_is_best_on_valid(references):
    def with_penalty(penalty):
        return lambda lines, _: lines if penalty == 2 else [line[:-2] for line in lines]

    assert decoding.best_length_penalty(with_penalty, [references, references]) == 2


def test_the_training_steps_change_every_systems_weights(data, monkeypatch):
    few = {name: training.SYSTEMS[name] for name in ("Stock", "Ours, the paper's roll-in, Muon")}
    monkeypatch.setattr(training, "SYSTEMS", few)
    found = training.trainings(data, "tiny", decoding.CPU, max_tokens=40, batches=1)
    weights = [next(each.trainer.get_model().parameters()) for each in found.values()]
    before = [weight.clone() for weight in weights]
    rows = training.measure(found, repeats=1)
    assert [row["system"] for row in rows][:2] == [*training.SYSTEMS]
    assert not any(map(torch.equal, weights, before))


def test_the_span_counts_tell_protection_from_none(raw_models):
    lines = lines_of(raw_models["levenshtein"].with_name("raw.en"))
    for protect, share in ((True, 100), (False, 0)):
        found = protection.measure(
            Translator.load(raw_models["fertility"], protect=protect), lines, lines, 5
        )
        assert found["intact_per_cent"]["URL"] == found["intact_per_cent"]["pair of tags"] == share


def test_the_term_rows_give_the_model_its_references_longest_words(raw_models, tmp_path):
    model = raw_models["levenshtein"]
    lines = lines_of(model.with_name("raw.en"))
    own = Translator.load(model).translate(lines)
    references = [line.rsplit(" ", 1)[0] + " Donaudampfschiffkapitän." for line in own]
    (tmp_path / "europarl").mkdir()
    for side, text in (("en", lines), ("fr", references)):
        (tmp_path / f"europarl/test.{side}.gz").write_bytes(gzip.compress(text_of(text).encode()))
    given = Translator.load(model).translate(
        lines, terms=[["Donaudampfschiffkapitän"]] * len(lines)
    )
    rows = editing.terms(tmp_path, model)
    assert given != own
    for row, found in (("0 terms", own), ("1 terms", given)):
        assert rows[row] == round(corpus_bleu(found, [references]).score, 2)
    assert rows["0 terms"] != rows["1 terms"]


def test_a_profile_finds_the_products_and_no_shortlist(exported, sources):
    found = profile.shares(exported("fertility"), sources[:8], 8)
    assert found["products in the graphs"] > 0 == found["shortlist"]
    assert sum(found.values()) == pytest.approx(100, abs=3)


def test_planted_errors_count_as_mended_only_if_the_editor_mends_them(sources, references):
    def editor(edit):
        return SimpleNamespace(translate=lambda _, drafts: list(map(edit, drafts)))

    def undoubled(line):
        return " ".join(word for word, _ in itertools.groupby(line.split()))

    idle, mending = (editing.restored(editor(e), sources, references) for e in (str, undoubled))
    assert (idle["untouched"], idle["any error"]) == (100, 0)
    assert (mending["doubled"], mending["dropped"]) == (mending["untouched"], 0)
    assert mending["doubled"] > 80
