"""The benchmarks and ablations run, and count what they say. Nothing here is timed."""

import itertools
import shutil
from types import SimpleNamespace

import pytest
import torch
from sacrebleu import corpus_bleu

from benchmarks import decoding, editing, profile, report, training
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
