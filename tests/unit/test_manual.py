"""The manual's examples, run as they are printed."""

import functools
import os
import re
import shlex
import shutil
from pathlib import Path

from commands import ROOT, write

from fairseq_natlev.cli import build_parser
from fairseq_natlev.recipes.idle import refuse_idle_settings
from fairseq_natlev.recipes.reading import read_layers, recipe_of
from fairseq_natlev.recipes.running import plan
from fairseq_natlev.recipes.work import Work

FROZEN = ROOT / "tests/frozen"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def commands_of(block):
    return [
        shlex.split(line, comments=True) for line in block.replace("\\\n", " ").splitlines() if line
    ]


def test_the_oracle_gives_what_its_comments_say():
    (example,) = blocks("docs/architecture.md", "python")
    names = {}
    exec(example, names)
    shown = re.findall(r"^(actions\.\w+)  # (\[\[.*\]\])", example, re.MULTILINE)
    assert len(shown) == 3
    assert all(eval(code, names).tolist() == eval(value) for code, value in shown)


def stages_of(recipe, work):
    return plan(recipe, Path("CORPUS"), work).stages


def test_every_recipe_command_has_only_settings_that_act(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NATLEV_DATA", ".")
    monkeypatch.setenv("TESTS", "report.tests=varied/everyday")
    monkeypatch.setenv("VARIED", "corpus.extra_sources=MORE")
    prefixes = ("CORPUS/train", "CORPUS/valid", "varied/everyday", "varied/health")
    names = [f"{prefix}.{end}" for prefix in prefixes for end in ("en", "de", "fr", "ro", "draft")]
    names += ["MORE", "FRENCH", "varied/train.en.gz", "stock/teacher.pt", "stock/codes"]
    for name in (*names, "stock/dict.txt"):
        write(tmp_path / name, [])
    for name in ("MODEL", "STUDENT", "work/t5/models/fertility"):
        shutil.copytree(FROZEN / "v4/t5-model", tmp_path / name)
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    found = [block for page in pages for block in blocks(page, "bash") if "natlev run" in block]
    lines = [line for block in found for line in commands_of(block)]
    runs = [line[1:] for line in lines if line[:2] == ["natlev", "run"] and line[2] != "RECIPE"]
    assert len(runs) > 20
    for words in runs:
        args = build_parser().parse_args([*map(os.path.expandvars, words)])
        planner = functools.partial(stages_of, work=Work(args.workdir))
        layers = read_layers(args.recipe, args.changes)
        assert planner(recipe_of(layers))
        refuse_idle_settings(layers, planner)
