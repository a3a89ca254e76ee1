"""The manual's examples, run as they are printed."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from commands import ROOT, SMALL, run, spawn, write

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
