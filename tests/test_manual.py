"""The manual's examples, run as they are printed."""

import functools
import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from commands import ROOT, SMALL, lines_of, run, spawn, write
from sacrebleu import corpus_bleu

from fairseq_natlev import Translator
from fairseq_natlev.cli import build_parser
from fairseq_natlev.recipes.idle import refuse_idle_settings
from fairseq_natlev.recipes.reading import read_layers, recipe_of
from fairseq_natlev.recipes.running import plan
from fairseq_natlev.recipes.work import Work

FROZEN = Path(__file__).with_name("frozen")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def commands_of(block):
    return [
        shlex.split(line, comments=True) for line in block.replace("\\\n", " ").splitlines() if line
    ]


def test_the_python_api(raw_models, tmp_path):
    shutil.copytree(raw_models["levenshtein"], tmp_path / "editor")
    write(tmp_path / "terms.csv", ["English,German", "report,Bericht"])
    printed = spawn(
        sys.executable, "-c", blocks("docs/python-api.md", "python")[0], cwd=tmp_path
    ).out
    assert "Bericht" in printed
    assert "2048" in printed


def test_the_oracle_gives_what_its_comments_say():
    (example,) = blocks("docs/architecture.md", "python")
    names = {}
    exec(example, names)
    shown = re.findall(r"^(actions\.\w+)  # (\[\[.*\]\])", example, re.MULTILINE)
    assert len(shown) == 3
    assert all(eval(code, names).tolist() == eval(value) for code, value in shown)


def test_filling_a_po_file(exported, tmp_path):
    shutil.copytree(exported("levenshtein"), tmp_path / "work/demo/models/levenshtein")
    lines = spawn("bash", "-ec", blocks("docs/refinement.md", "bash")[0], cwd=tmp_path).lines
    targets = [line for line in lines if line.startswith('msgstr "d')]
    assert targets[0] == 'msgstr "der alte hund sieht die katze ."'
    assert ("ross" in targets[2].split(), lines.count("#, fuzzy")) == (True, 2)


@pytest.mark.parametrize(
    ("page", "folder"),
    [("docs/from-fairseq.md", "data-bin/wmt14_en_de_distill"), ("README.md", "work/demo/data")],
)
def test_fairseqs_commands(page, folder, data, tmp_path):
    shutil.copytree(data, tmp_path / folder)
    block = next(block for block in blocks(page, "bash") if "fairseq-train" in block)
    train, decode = (command for command in commands_of(block) if command[0].startswith("fairseq-"))
    run(*train, *SMALL, "--max-update", 2, "--max-tokens", 300, "--num-workers", 0, cwd=tmp_path)
    assert "BLEU" in run(*decode, "--max-len-b", 20, "--num-workers", 0, cwd=tmp_path).log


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
        planner = functools.partial(plan, corpus=Path("CORPUS"), work=Work(args.workdir))
        layers = read_layers(args.recipe, args.changes)
        assert planner(recipe_of(layers))
        refuse_idle_settings(layers, planner)


def test_the_readmes_example_models_print_what_it_shows(tmp_path):
    (block,) = (block for block in blocks("README.md", "bash") if "examples/models" in block)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    shown = re.findall(r"^# (.*)", block, re.MULTILINE)
    assert spawn("bash", "-ec", block, cwd=tmp_path).lines == shown


@pytest.mark.parametrize(("name", "bleu"), [("levenshtein", 36.7), ("fertility", 34.4)])
def test_the_example_models_have_their_published_bleu(real_data, name, bleu):
    model = ROOT / "examples/models" / name
    assert sum(path.stat().st_size for path in model.iterdir()) < 6e6
    sources, references = (lines_of(real_data / f"multi30k/tok/test.{end}") for end in ("en", "de"))
    found = Translator.load(model).translate(sources)
    score = corpus_bleu(found, [references], tokenize="none", force=True).score
    assert score == pytest.approx(bleu, abs=0.15)
