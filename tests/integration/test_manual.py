"""The manual's examples, run as they are printed."""

import http.client
import re
import shutil
import sys
import threading
from pathlib import Path

import pytest
from commands import ROOT, SMALL, lines_of, run, spawn, training_flags, write
from fairseq import options
from sacrebleu import corpus_bleu

from fairseq_natlev import Translator, cli
from fairseq_natlev.recipes.idle import refuse_idle_settings
from fairseq_natlev.recipes.reading import read_layers, recipe_of
from fairseq_natlev.recipes.running import plan
from fairseq_natlev.recipes.work import Work


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def commands_of(block, folder):
    """As bash expands them. With no PATH it runs none, and only prints each."""
    # One write for each, or the lines of commands in the background would mix.
    record = """command_not_found_handle() { local IFS=$'\\t'; echo "$*" >&3; }"""
    script = f"exec 3>&1 >/dev/null; PATH=/none NATLEV_DATA=.; {record}\n{block}\nwait"
    lines = spawn("bash", "-c", script, cwd=folder, check=False, input="").lines
    return [line.split("\t") for line in lines]


def run_briefly(commands, folder):
    """Returns the last one's result."""
    for command in commands:
        if command[0] == "fairseq-train":
            command += [*SMALL, "--max-update", 2, "--max-tokens", 300, "--num-workers", 0]
        elif command[0] == "fairseq-generate":
            command += ["--max-len-b", 20, "--num-workers", 0]
        elif command[1] in BRIEFLY:
            command += BRIEFLY[command[1]]
        result = run(*command, cwd=folder)
    return result


BRIEFLY = {
    "toy": ["--pairs", 60],
    "prepare": ["--sentencepiece-size", 330],
    "translate": ["--max-len-b", 9],
    "export": ["--no-tune", "--max-len-b", 9],
}


def test_every_commands_flags_exist_and_every_recipe_setting_acts(teacher, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    prefixes = ("CORPUS/train", "CORPUS/valid", "varied/everyday", "varied/health")
    names = [f"{p}.{end}" for p in prefixes for end in ("en", "de", "fr", "ro", "draft", "mt")]
    subwords = ("stock/codes", "stock/dict.txt", "europarl/spm.model", "europarl/dict.txt")
    for name in (*names, "MORE", *subwords):
        write(tmp_path / name, [])
    for folder in ("stock", "europarl"):
        shutil.copy(teacher, tmp_path / folder / "teacher.pt")
    for name in ("MODEL", "STUDENT", "work/t5/models/fertility"):
        shutil.copytree(ROOT / "tests/frozen/v4/t5-model", tmp_path / name)
    pages = [ROOT / "README.md", ROOT / "examples/models/README.md", *ROOT.glob("docs/*.md")]
    text = "\n".join(block for page in pages for block in blocks(page, "bash"))
    # fairseq refuses to import one plugin by two paths.
    commands = commands_of(text.replace("-dir examples/", f"-dir {ROOT}/examples/"), tmp_path)
    assert len(commands) > 70
    for command in commands:
        check(command)


def check(command):
    program, *words = command
    if "fairseq-train" in command:
        words = [word for word in command[command.index("fairseq-train") + 1 :] if word != "FLAGS"]
        usual = [] if "--arch" in words else training_flags("DATA", "fertility", "x", 1)
        options.parse_args_and_arch(options.get_training_parser(), [*map(str, usual), *words])
    elif program == "fairseq-generate":
        options.parse_args_and_arch(options.get_generation_parser(), words)
    elif program == "natlev":
        args = cli._parse(words)
        if args.command == "run":
            check_recipe(args)
    elif program == "make":
        assert f"\n{words[0]}:" in (ROOT / "Makefile").read_text()
    elif program == "python" and words[0] != "setup.py" and words[1] != "pytest":
        path = f"{words[1].replace('.', '/')}.py" if words[0] == "-m" else words[0]
        source = (ROOT / path).read_text() + (
            ROOT / "examples/experiments/measuring.py"
        ).read_text()
        assert all(f'"{word}"' in source for word in words if word.startswith("--"))


def check_recipe(args):
    def stages(recipe):
        return plan(recipe, Path("CORPUS"), Work(args.workdir)).stages

    layers = read_layers(args.recipe, args.changes)
    assert stages(recipe_of(layers))
    refuse_idle_settings(layers, stages)


def test_your_own_corpus_step_by_step(tmp_path):
    steps = "\n".join(block for block in blocks("docs/own-corpus.md", "bash")[2:6])
    commands = commands_of(steps, tmp_path)
    assert len(commands) == 10
    run_briefly(commands[:1], tmp_path)
    for path in [*tmp_path.glob("text/valid.*"), *tmp_path.glob("text/test.*")]:
        write(path, lines_of(path)[:3])
    distill = commands[3]  # a teacher of two updates only loops, so the targets stand in
    distill[distill.index("--path") : -2] = ["--translations", "text/train.de"]
    run_briefly(commands[1:], tmp_path)
    assert (tmp_path / "finetuned/checkpoint_last.pt").exists()


def test_hydra(data, tmp_path):
    (tmp_path / "levt.yaml").write_text(*blocks("docs/from-fairseq.md", "yaml"))
    shutil.copytree(data, tmp_path / "data")
    (block,) = (block for block in blocks("docs/from-fairseq.md", "bash") if "hydra" in block)
    (command,) = commands_of(block, tmp_path)
    brief = ("optimization.max_update=1", "dataset.disable_validation=true")
    assert "as in its paper" in spawn(*command, *brief, cwd=tmp_path).log
    assert any(tmp_path.glob("outputs/**/checkpoint_last.pt"))


def test_from_a_checkpoint_to_a_service(data, checkpoint, tmp_path, monkeypatch):
    (tmp_path / "DATA").symlink_to(data)
    shutil.copy(checkpoint("fertility"), tmp_path / "checkpoint_best.pt")
    run_briefly(commands_of(blocks("docs/shipping.md", "bash")[0], tmp_path)[:2], tmp_path)
    (service,) = blocks("docs/shipping.md", "python")
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(service.replace("8000", "0").replace("server.serve_forever()", ""), names)
    with names["server"] as server:
        threading.Thread(target=server.handle_request).start()
        connection = http.client.HTTPConnection(*server.server_address)
        connection.request("POST", "/", "the dog .\nthe cat .")
        found = connection.getresponse().read().decode().split("\n")
    assert found == names["translator"].translate(["the dog .", "the cat ."])


def test_the_python_api(raw_models, tmp_path):
    shutil.copytree(raw_models["levenshtein"], tmp_path / "editor")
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
    assert "BLEU" in run_briefly(commands_of(block, tmp_path), tmp_path).log


@pytest.mark.parametrize("page", ["README.md", "docs/post-editing.md"])
def test_the_example_models_print_what_the_manual_shows(page, tmp_path):
    block = "".join(block for block in blocks(page, "bash") if "examples/models" in block)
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
