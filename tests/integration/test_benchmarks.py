"""The benchmarks and ablations run, and count what they say. Nothing here is timed."""

import itertools
from types import SimpleNamespace

import torch
from commands import natlev

from benchmarks import editing, systems, training, verifying
from fairseq_natlev import Translator


def test_verifying_is_scored_and_timed_beside_the_teacher(
    data, checkpoint, teacher, sources, references, tmp_path
):
    flags = ("--path", checkpoint("fertility"), "--teacher", teacher, "--no-tune", "--search")
    natlev("export", data, *flags, "--destdir", tmp_path)
    ours = {"teacher, our runtime": systems.without_drafts(tmp_path)}
    ours["student"] = Translator.load(tmp_path)
    rows = verifying.measure(ours, lambda lines, _: list(lines), [sources, references], 1)
    copier, alone, student = rows
    assert (copier["as_the_teacher"], student["as_the_teacher"]) == (0, 1)
    assert student["bleu"] == alone["bleu"] > copier["bleu"]
    assert student["passes"] < 0.6 * alone["passes"]


def test_the_training_steps_change_every_systems_weights(data, monkeypatch):
    few = {name: training.SYSTEMS[name] for name in ("Stock", "Ours, the paper's roll-in, Muon")}
    monkeypatch.setattr(training, "SYSTEMS", few)
    found = training.trainings(data, "tiny", torch.device("cpu"), max_tokens=40, batches=1)
    weights = [next(each.trainer.get_model().parameters()) for each in found.values()]
    before = [weight.clone() for weight in weights]
    rows = training.measure(found, repeats=1)
    assert [row["system"] for row in rows][:2] == [*training.SYSTEMS]
    assert not any(map(torch.equal, weights, before))


def test_planted_errors_count_as_mended_only_if_the_editor_mends_them(sources, references):
    def editor(edit):
        return SimpleNamespace(translate=lambda _, drafts: list(map(edit, drafts)))

    def undoubled(line):
        return " ".join(word for word, _ in itertools.groupby(line.split()))

    idle, mending = (editing.restored(editor(e), sources, references) for e in (str, undoubled))
    assert (idle["untouched"], idle["any error"]) == (100, 0)
    assert (mending["doubled"], mending["dropped"]) == (mending["untouched"], 0)
    assert mending["doubled"] > 80
