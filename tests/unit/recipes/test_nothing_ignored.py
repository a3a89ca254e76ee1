"""Each of a recipe's settings changes a stage's key, or is refused."""

import re
import signal
import typing
from pathlib import Path

import pytest
from commands import ROOT, write

from fairseq_natlev import NatlevError
from fairseq_natlev.recipes import training
from fairseq_natlev.recipes.idle import CHANGE_NO_STAGE, refuse_idle_settings
from fairseq_natlev.recipes.jobs import Jobs
from fairseq_natlev.recipes.reading import read_layers, read_recipe, recipe_of
from fairseq_natlev.recipes.running import plan
from fairseq_natlev.recipes.settings import STUDENTS, Flags, Recipe, Student
from fairseq_natlev.recipes.stages import Stages
from fairseq_natlev.recipes.work import Work

FROZEN = ROOT / "tests/frozen/v3"
STOCK = "stock.model=stock_levenshtein stock.updates=5 autoregressive.updates=5"
BASES = {
    "its own teacher": ["toy", *STOCK.split(), "ctc.updates=5", "shallow.updates=5"],
    "no distillation": ["toy", "teacher.distill=false"],
    "a shipped model": ["adapt", f"corpus.vocabulary_from={FROZEN / 'fertility-model'}"],
}
WORDS = {
    "source": "de",
    "target": "mt",
    "draft": "mt",
    "encoding": "latin-1",
    "start": "scratch",
    "decoding": "--max-len-b 7",
    "vocabulary_from": str(FROZEN / "levenshtein-model"),
    "path": str(FROZEN / "t5-model"),
}


@pytest.fixture
def folder(tmp_path):
    for split in ("train", "valid", "test", "other"):
        for language in ("en", "de", "mt"):
            write(tmp_path / f"{split}.{language}", [f"{split} in {language}"])
    return tmp_path


def stages_of(folder, recipe, *changes, refuses=True):
    layers = read_layers(str(recipe), changes)
    work = Work(folder / "work")
    stages = Stages(work, plan(recipe_of(layers), folder, work).stages)
    if refuses:
        refuse_idle_settings(layers, lambda other: plan(other, folder, work).stages)
    return stages


def settings_of(recipe):
    """Each key, with its type."""
    kinds = {name: kind for name, kind in Recipe.__annotations__.items() if name != "sections"}
    kinds |= dict.fromkeys({*STUDENTS, *recipe.sections}, Student)
    for section, kind in sorted(kinds.items()):
        for name, annotation in typing.get_type_hints(kind).items():
            yield f"{section}.{name}", annotation


def other_values(key, kind, value, folder):
    """As `--set` takes them."""
    if typing.get_origin(kind) is typing.Literal:
        return [choice for choice in typing.get_args(kind) if choice and choice != value]
    if kind is bool:
        return [str(not value).lower()]
    if kind is int:
        return [value + 3]
    if kind is float:
        return [value / 2 or 0.25]
    if kind == Flags:
        return ["--attention-dropout 0.3"]
    if kind is str:
        return [WORDS.get(key.split(".")[1], "another")]
    if "Path" in str(kind):
        return [folder / ("other" if key == "report.tests" else "other.en")]
    return [7]


def commands_of(stages):
    jobs = {stage.name: stage.job for stage in stages.planned if stage.job}
    return {name: job.arguments() for name, job in jobs.items()}


@pytest.mark.parametrize("base", BASES)
def test_every_setting_changes_a_key_or_is_refused(folder, base):
    name, *given = BASES[base]
    recipe = read_recipe(name, given)
    before = stages_of(folder, name, *given)
    commands = commands_of(before)
    ignored = []
    obeyed = 0
    for key, kind in settings_of(recipe):
        if key in CHANGE_NO_STAGE:
            continue
        section, field = recipe.place_of(key)
        for value in other_values(key, kind, getattr(section, field), folder):
            change = f"{key}={value}"
            try:
                after = stages_of(folder, name, *given, change, refuses=False)
                if after.lineages == before.lineages:
                    stages_of(folder, name, *given, change)
                    ignored.append(change)
            except NatlevError:
                continue
            obeyed += 1
            for stage, command in commands_of(after).items():
                is_kept = after.lineages[stage] == before.lineages.get(stage)
                assert not is_kept or command == commands[stage], change
    assert ignored == []
    assert obeyed > 30


def test_the_manual_lists_the_settings_that_change_no_stage():
    page = (ROOT / "docs/recipes.md").read_text()
    listed = page.split("change no stage, and are allowed")[1].split("\n\n")[0]
    assert set(re.findall(r"`(\w+\.\w+)`", listed)) == set(CHANGE_NO_STAGE)


@pytest.mark.parametrize(
    ("given", "change", "stage"),
    [
        ((), "levenshtein.real_targets=true", "levenshtein"),
        (("autoregressive.updates=5",), "autoregressive.real_targets=true", "autoregressive"),
        (("teacher.distill=false",), "teacher.checkpoint=last", "levenshtein"),
    ],
)
def test_other_data_or_another_teacher_trains_again(folder, given, change, stage):
    before = stages_of(folder, "toy", *given).lineages
    after = stages_of(folder, "toy", *given, change).lineages
    assert after[stage] != before[stage]
    assert after["teacher"] == before["teacher"]


@pytest.mark.parametrize("key", ["ffn_width", "encoder_layers"])
def test_a_setting_that_a_student_does_not_read_is_refused(folder, key):
    lines = ['extends = "toy"', "[autoregressive]", "updates = 5", f"{key} = 1"]
    with pytest.raises(NatlevError, match=f"own.toml: autoregressive.{key} has no effect"):
        stages_of(folder, write(folder / "own.toml", lines))


def parsed(recipe, student, *changes):
    job = Jobs(read_recipe(str(recipe), changes), Work(Path("nowhere"))).student(student)
    return job.parsed(teacher=None, teacher_init=None, start_from=None)


@pytest.mark.parametrize(
    ("student", "name"),
    [
        ("fertility", "copy-encoder-states"),
        ("fertility", "eval-bleu"),
        ("fertility", "glancing-ratio"),
        ("levenshtein", "fertility-start"),
    ],
)
def test_false_switches_a_flag_off(tmp_path, student, name):
    lines = ['extends = "toy"', 'levenshtein.start = "fertility"']
    on = parsed(write(tmp_path / "on.toml", lines), student)
    lines.append(f"{student}.flags = {{ {name} = false }}")
    off = parsed(write(tmp_path / "off.toml", lines), student)
    assert getattr(on, name.replace("-", "_"))
    assert not getattr(off, name.replace("-", "_"), None)


def test_flags_that_are_set_twice_merge():
    found = parsed("toy", "levenshtein", "training.flags=--seed 7", "training.flags=--clip-norm 3")
    assert (found.seed, found.clip_norm) == (7, 3)


def test_further_seeds_follow_a_given_one():
    changes = ("levenshtein.seeds=2", "levenshtein.flags=--seed 2")
    assert parsed("toy", "levenshtein", *changes).seed == 2
    assert parsed("toy", "levenshtein-seed2", *changes).seed == 3


@pytest.mark.parametrize(
    ("name", "tables"),
    [
        ("wmt", "[when.wmt-en-de]\nlevenshtein.updates = 9\n[when.wmt]\nlevenshtein.updates = 8"),
        ("wmt", '[when.wmt]\ncorpus.target = "fr"\n[when.wmt-en-fr]\nlevenshtein.updates = 9'),
        ("our-news-v2", "[when.our-news-v2]\nlevenshtein.updates = 9"),
    ],
)
def test_the_narrowest_table_wins(tmp_path, name, tables):
    recipe = write(tmp_path / "own.toml", ['extends = "toy"', tables])
    assert read_recipe(str(recipe), [f"corpus.name={name}"]).sections["levenshtein"].updates == 9


@pytest.mark.parametrize("name", ["risk", "npd10", "teacher-greedy", "x-finetuned"])
def test_a_section_cannot_take_the_name_of_a_stage_or_a_row(folder, name):
    changes = ["x.model=fertility", "x.updates=2", "x.finetune_updates=2"]
    changes += [f"{name}.model=fertility", f"{name}.updates=2"]
    with pytest.raises(NatlevError, match=f"named (test-)?{name}"):
        stages_of(folder, "toy", *changes)


def test_a_file_extends_its_neighbour_before_our_recipe_of_that_name(tmp_path):
    write(tmp_path / "europarl.toml", ['extends = "toy"', "levenshtein.updates = 9"])
    recipe = write(tmp_path / "own.toml", ['extends = "europarl"'])
    assert read_recipe(str(recipe)).sections["levenshtein"].updates == 9


def test_a_signal_is_the_cause_of_the_training_that_it_ends(tmp_path, monkeypatch):
    code = f"import os; print('a line', flush=True); os.kill(os.getpid(), {int(signal.SIGKILL)})"
    write(tmp_path / "killed.py", [code])
    start = training.start_python
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(training, "start_python", lambda *_, **pipes: start("killed", [], **pipes))
    job = Jobs(read_recipe("toy"), Work(tmp_path)).teacher()
    job.log.parent.mkdir()
    with pytest.raises(NatlevError, match="ended by SIGKILL"):
        job.run()


def test_an_editor_gets_a_teacher_only_if_it_asks_for_its_weights(folder):
    assert "teacher" not in commands_of(stages_of(folder, "ape"))
    commands = commands_of(stages_of(folder, "ape", "students.init=all"))
    assert ("teacher" in commands, "--teacher-init" in commands["train"]) == (True, True)
