"""The manual's examples, run as they are printed."""

import re
import shlex
import shutil
import sys

import pytest
from commands import ROOT, SMALL, lines_of, run, spawn, write
from sacrebleu import corpus_bleu

from fairseq_natlev import Translator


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
