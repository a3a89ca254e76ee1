"""`natlev run`: its settings, its stages, and its page."""

import json
import re
import shlex

from commands import SMALL, assert_refused, contents, lines_of, natlev, run, write


def test_a_misspelt_flag_stops_it_before_any_stage(corpus, tmp_path):
    command = ("run", "toy", "--corpus", corpus, "--workdir", tmp_path / "work", "--set")
    assert_refused(natlev(*command, "levenshtein.flags=--rolin-own 0", check=False), "--rolin-own")
    assert_refused(natlev(*command, "fertility.decoding=--beam 4", check=False), "--beam")
    assert not (tmp_path / "work").exists()


def test_raw_text_and_given_translations_to_tuned_models_and_a_page(corpus, tmp_path):
    for name in ("train.en", "train.de", "valid.en", "valid.de"):
        lines = lines_of(corpus / name)[: 80 if "train" in name else 4]
        write(tmp_path / "text" / name, [f"<script>{lines[0]}", *lines[1:]])
    work = tmp_path / "work"
    settings = f"""corpus.target=de corpus.sentencepiece_size=400
        teacher.translations={tmp_path}/text/train.de fertility.updates=2 shallow.updates=2
        ctc.updates=2""".split()
    command = ("run", "fast", "--corpus", tmp_path / "text", "--workdir", work, "--set", *settings)
    natlev(*command, f"training.shape={' '.join(SMALL)}", "tuning.eos_penalties=0")
    again = natlev(*command, f"training.shape={' '.join(SMALL)}", "tuning.eos_penalties=2")
    redone = re.findall(r"== ([\w-]+) \[", again.out)
    assert redone == [
        f"{step}-{model}" for model in ("fertility", "ctc", "shallow") for step in ("tune", "test")
    ]
    stored = json.loads((work / "models/shallow/natlev.json").read_text())["decoding"]
    assert stored.items() >= {"eos_penalty": 2, "int8": True, "shortlist": True}.items()
    network = json.loads((work / "models/shallow/natlev.json").read_text())["network"]["info"]
    assert (network["spare_slots"], network["layers"]["token"]) == (0.3, [0, 1])
    found = natlev(
        "translate", work / "models/shallow", "--input", tmp_path / "text/valid.en"
    ).lines
    assert found == lines_of(work / "output/shallow.txt")
    page = (work / "report.html").read_text()
    assert all(part in page for part in ("&lt;script&gt;", "shallow: valid BLEU", "Garbled"))
    assert "<script>" not in page


def test_a_dry_run_writes_nothing_and_its_commands_make_the_model(text, tmp_path):
    settings = ["teacher.distill=false", "fertility.updates=0", "levenshtein.start=scratch"]
    settings += ["levenshtein.updates=2", "run.stages=prepare levenshtein"]
    command = ("run", "toy", "--corpus", text, "--workdir", "work", "--dry-run", "--set", *settings)
    script = natlev(*command, cwd=tmp_path).lines
    assert not (tmp_path / "work").exists()
    commands = [words for line in script if (words := shlex.split(line, comments=True))]
    assert [words[0] for words in commands] == ["natlev", "fairseq-train", "natlev"]
    for words in commands:
        run(*words, cwd=tmp_path)
    assert (tmp_path / "work/untuned/levenshtein/model.pt").exists()
    assert not (tmp_path / "work/logs/levenshtein.log").exists()  # it did not train again
    assert "# test-levenshtein" in natlev("run", "toy", "--workdir", "other", "--dry-run").out


def test_a_dry_run_names_the_commands_whose_work_the_data_stages_do(text, tmp_path):
    settings = [f"teacher.translations={text}/train.de", "run.stages=prepare distill align"]
    command = ("run", "toy", "--corpus", text, "--workdir", "work", "--set", *settings)
    for place in ("recipe", "commands"):
        (tmp_path / place).mkdir()
    natlev(*command, cwd=tmp_path / "recipe")
    named = re.findall("# It does this: (.*)", natlev(*command, "--dry-run").out)
    assert len(named) == 3
    for line in named:
        run(*shlex.split(line), cwd=tmp_path / "commands")
    made = [contents(tmp_path / place / "work/distilled") for place in ("recipe", "commands")]
    assert made[0] == made[1] != {}
