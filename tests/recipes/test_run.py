"""`natlev run`: its settings, its stages, and its page."""

import json
import re
import shlex

import pytest
from commands import ROOT, SMALL, assert_refused, contents, lines_of, natlev, run, write

from fairseq_natlev import NatlevError
from fairseq_natlev.cli import build_parser
from fairseq_natlev.distillation.distill import DistillSettings
from fairseq_natlev.distillation.teachers import TeacherOptions
from fairseq_natlev.recipes.data_stages import distill_command
from fairseq_natlev.recipes.reading import read_recipe

NEEDED = {
    **dict.fromkeys(["nat2018", "nat2018_improved"], ("corpus.name=iwslt16",)),
    **dict.fromkeys(["levt2019", "levt2019_improved"], ("corpus.name=wat17",)),
    "levt2019_post_editing": ["corpus.vocabulary_from=MODEL"],
    "adapt": ["corpus.vocabulary_from=MODEL"],
    "post_edit": ["corpus.vocabulary_from=student"],
    "editor": ["corpus.vocabulary_from=student"],
    "pretrained": ["teacher.path=google-t5/t5-small"],
}


@pytest.mark.parametrize("name", sorted(path.stem for path in ROOT.glob("examples/**/*.toml")))
def test_our_recipes_load_by_name(name):
    recipe = read_recipe(
        name, ["training.lr=1e-3", "tuning.keep_biases=0 1.5", *NEEDED.get(name, ())]
    )
    assert (recipe.training.lr, recipe.tuning.keep_biases) == (0.001, [0, 1.5])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("fertility.updats = 5", "did you mean fertility.updates"),
        ("updates = 5", "there is no setting updates"),
        ('fertility.updates = "many"', "Expected `int`"),
        ('training.size = "huge"', "one of 'tiny'"),
        ('corpus.dictionary = "missing.txt"', "a file that exists"),
        ("training.lr = ", "line 2"),
        ("when = 3", "needs the name of a corpus"),
        pytest.param("training.lr = " + "[" * 5000, "nested|line 2", id="nested"),
    ],
)
def test_bad_settings_are_named(tmp_path, line, cause):
    with pytest.raises(NatlevError, match=f"own.toml: .*({cause})"):
        read_recipe(str(write(tmp_path / "own.toml", ['extends = "toy"', line])))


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


@pytest.mark.parametrize("options", [TeacherOptions(), TeacherOptions("fairseq", precision="int8")])
def test_the_command_that_distils_on_gpus_is_accepted(tmp_path, options):
    settings = DistillSettings(tmp_path / "a", tmp_path / "b", options, num_shards=2, shard_id=1)
    parsed = build_parser().parse_args(distill_command(tmp_path, settings))
    assert (parsed.num_shards, parsed.precision or "auto") == (2, options.precision)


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
