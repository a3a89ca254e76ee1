"""Stages in processes of their own, and the recipe for one GPU."""

import json
import multiprocessing
import os

import pytest
from commands import SMALL, lines_of, needs_a_process, spawn, write

from fairseq_natlev import NatlevError
from fairseq_natlev.recipes.plan import expand
from fairseq_natlev.recipes.reading import read_recipe
from fairseq_natlev.recipes.side_by_side import Task, run_side_by_side
from fairseq_natlev.recipes.work import Work
from fairseq_natlev.tasks.checkpoints import load_state


def test_independent_tasks_meet_and_a_later_one_finds_their_work(tmp_path):
    needs_a_process()
    both = multiprocessing.get_context("fork").Barrier(2)

    def meet(name):
        both.wait(timeout=60)
        (tmp_path / name).touch()

    tasks = {
        "last": Task(lambda: write(tmp_path / "last", sorted(os.listdir(tmp_path))), ["a", "b"]),
        "a": Task(lambda: meet("a"), ["a stage that this run lacks"]),
        "b": Task(lambda: meet("b"), []),
    }
    run_side_by_side(tasks, 3)
    assert lines_of(tmp_path / "last") == ["a", "b"]


@pytest.mark.parametrize(("is_killed", "message"), [(False, "bad flag"), (True, "status -9")])
def test_a_failure_stops_only_what_waits_for_it(tmp_path, is_killed, message):
    needs_a_process()

    def fail():
        if is_killed:
            os.kill(os.getpid(), 9)
        raise NatlevError("bad flag")

    tasks = {"bad": Task(fail, [])}
    for name, earlier in {"after": ["bad"], "beside": [], "later": ["beside"]}.items():
        tasks[name] = Task((tmp_path / name).touch, earlier)
    with pytest.raises(NatlevError, match=message):
        run_side_by_side(tasks, 2)
    assert sorted(os.listdir(tmp_path)) == ["beside", "later"]


def stages_of(name, folder, *changes):
    files = {split: [folder / "a.en", folder / "a.fr"] for split in ("train", "valid", "test")}
    plan = expand(read_recipe(name, changes), files, Work(folder))
    return {stage.name: stage for stage in plan.stages}


def test_stock_starts_as_our_students_do_and_trains_again_if_that_changes(tmp_path):
    taught = stages_of("europarl_gpu", tmp_path)["stock"]
    untaught = stages_of("europarl_gpu", tmp_path, "students.init=none")["stock"]
    assert (len(taught.job.files), len(untaught.job.files)) == (1, 0)
    assert taught.content != untaught.content


def test_a_model_is_tuned_after_those_that_start_from_it_and_timed_after_all(tmp_path):
    stages = stages_of("europarl", tmp_path, "report.latency=true")
    assert stages["tune-ctc"].not_before == ["levenshtein"]
    assert {*stages["latency"].after} == {n for n in stages if n.startswith(("tune", "test"))}


@pytest.mark.parametrize("section", ["teacher", "levenshtein"])
def test_minutes_and_updates_are_not_both_taken(section):
    with pytest.raises(NatlevError, match=f"{section}.minutes"):
        read_recipe("europarl_gpu", [f"{section}.updates=9"])


def test_the_recipe_for_one_gpu(text, data, teacher, tmp_path):
    work = tmp_path / "work"
    settings = [f"teacher.path={teacher}", f"corpus.dictionary={data / 'dict.en.txt'}"]
    settings += [f"corpus.bpe_codes={data / 'codes'}", "corpus.sentencepiece_size=0"]
    settings += ["corpus.target=de", "training.shape=", "training.tokens_per_update=300"]
    settings += ["teacher.engine=natlev", "tuning.eos_penalties=0"]
    settings += ["fertility.minutes=0", "levenshtein.minutes=0.01", "stock.minutes=0.01"]
    # An untrained LevT would write long texts ten times over.
    settings += ["levenshtein.decoding=--max-iter 1"]
    settings += [f"training.flags={' '.join(SMALL)}", "training.size=base"]
    command = ("natlev", "run", "europarl_gpu", "--corpus", text, "--workdir", work)
    spawn(*command, "--set", *settings, env={"CUDA_VISIBLE_DEVICES": ""})

    rows = {row["system"]: row for row in json.loads((work / "results.json").read_text())["rows"]}
    teachers = ["teacher", "teacher-greedy", "teacher-fairseq"]
    assert [*rows] == [*teachers, "levenshtein-alone", "levenshtein", "stock"]
    assert rows["teacher"]["bleu"] == rows["teacher-fairseq"]["bleu"] > 10
    assert all(row["ms_alone"] > 0 for row in rows.values())
    for name, optimizer in {"levenshtein": "muon", "stock": "adam"}.items():
        state = load_state(work / "checkpoints" / name / "checkpoint_last.pt")
        assert state["cfg"].optimizer._name == optimizer
        assert state["extra_state"]["previous_training_time"] >= 0.6
        assert state["last_optimizer_state"]["param_groups"][0]["lr"] == 0
    start = load_state(work / "checkpoints/stock/start.pt")["model"]
    assert all(start[name].equal(weight) for name, weight in load_state(teacher)["model"].items())
