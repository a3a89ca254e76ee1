"""A run deletes no training, writes only its own folder, and reports only today's settings."""

import json
import re

import pytest
from commands import assert_refused, contents, natlev, unpack_run, write

from fairseq_natlev.recipes.stages import Stage, Stages
from fairseq_natlev.recipes.work import Work


@pytest.fixture
def run(tmp_path):
    """run(*settings) goes on in a finished work folder, and returns the stages that it ran."""
    unpack_run("v2", tmp_path)

    def run(*settings):
        command = ("run", "recipe.toml", "--corpus", "corpus", "--workdir", "work")
        changes = ("--set", *settings) if settings else ()
        return re.findall(r"== ([\w-]+) \[", natlev(*command, *changes, cwd=tmp_path).out)

    return run


def test_two_changes_keep_every_training_and_going_back_finds_it(run, tmp_path):
    checkpoints = tmp_path / "work/checkpoints/levenshtein"
    only = "run.stages=levenshtein"
    assert run() == []
    first = contents(checkpoints)
    assert run("levenshtein.updates=1", only) == ["levenshtein"]
    second = contents(checkpoints)
    run("levenshtein.updates=1", "levenshtein.lr=0.1", only)
    run(only)
    assert contents(checkpoints) == first != second
    kept = [contents(path) for path in tmp_path.glob("work/earlier/levenshtein-*/checkpoints")]
    assert len(kept) == 2
    assert second in kept


def test_results_follow_todays_settings_alone(run, tmp_path):
    def stored():
        return json.loads((tmp_path / "work/models/ctc/natlev.json").read_text())["decoding"]

    before = contents(tmp_path / "work/checkpoints/levenshtein")
    run("levenshtein.updates=0", "ctc.decoding=--max-len-b 3")
    assert stored()["max_len_b"] == 3
    assert "levenshtein" not in (tmp_path / "work/results.json").read_text()
    assert not (tmp_path / "work/models/levenshtein").exists()
    assert contents(next(tmp_path.glob("work/earlier/levenshtein-*/checkpoints"))) == before
    run("levenshtein.updates=0")
    assert "max_len_b" not in stored()


def test_an_input_that_the_run_may_replace_is_refused(run, tmp_path):
    before = contents(tmp_path)
    own = "levenshtein.checkpoint=work/models/levenshtein/model.pt"
    command = ("run", "recipe.toml", "--corpus", "corpus", "--workdir", "work", "--set", own)
    assert_refused(natlev(*command, cwd=tmp_path, check=False), "model.pt", "copy it out")
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["results.json", "models/mine.pt", "data/notes.txt"])
def test_a_folder_that_no_run_made_is_refused(tmp_path, name):
    write(tmp_path / name, ["mine"])
    assert_refused(natlev("run", "toy", "--workdir", tmp_path, check=False), "folder of its own")
    assert contents(tmp_path) == {name: b"mine\n"}


def test_a_stage_is_redone_only_for_its_settings_and_inputs(tmp_path):
    given = write(tmp_path / "input", ["a"])
    ran = []

    def run(b=1, fails=None):
        def stage(name, settings, after):
            def work():
                ran.append(name)
                assert name != fails

            return Stage(name, work, settings, after, tmp_path)

        ran.clear()
        planned = [stage("a", given, []), stage("b", b, ["a"]), stage("c", 0, ["b"])]
        Stages(Work(tmp_path), [*planned, stage("d", 0, ["a"])]).run([])
        return " ".join(ran)

    with pytest.raises(AssertionError):
        run(fails="b")
    assert run() == "b c d"
    assert run() == ""
    assert run(b=2) == "b c"
    write(given, ["another corpus"])
    assert run(b=2) == "a b c d"
