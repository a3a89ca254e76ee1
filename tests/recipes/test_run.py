"""`natlev run`: its settings, its stages, and its page."""

import json
import re

import pytest
from commands import ROOT, SMALL, assert_refused, lines_of, natlev, write

from fairseq_natlev import NatlevError
from fairseq_natlev.recipes.reading import read_recipe
from fairseq_natlev.recipes.stages import Stage, Stages


@pytest.mark.parametrize("name", sorted(path.stem for path in ROOT.glob("examples/*.toml")))
def test_our_recipes_load_by_name(name):
    recipe = read_recipe(name, ["training.lr=1e-3", "tuning.keep_biases=0 1.5"])
    assert (recipe.training.lr, recipe.tuning.keep_biases) == (0.001, [0, 1.5])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("fertility.updats = 5", "did you mean fertility.updates"),
        ("updates = 5", "there is no setting updates"),
        ('fertility.updates = "many"', "a whole number"),
        ('training.size = "huge"', "one of 'tiny'"),
        ('corpus.dictionary = "missing.txt"', "a file that exists"),
        ("training.lr = ", "line 2"),
    ],
)
def test_bad_settings_are_named(tmp_path, line, cause):
    with pytest.raises(NatlevError, match=f"own.toml: .*{cause}"):
        read_recipe(str(write(tmp_path / "own.toml", ['extends = "toy"', line])))


def test_a_misspelt_flag_stops_it_before_any_stage(corpus, tmp_path):
    command = ("run", "toy", "--corpus", corpus, "--workdir", tmp_path / "work", "--set")
    assert_refused(natlev(*command, "levenshtein.flags=--rolin-own 0", check=False), "--rolin-own")
    assert_refused(natlev(*command, "fertility.decoding=--beam 4", check=False), "--beam")
    assert not (tmp_path / "work").exists()


def test_a_stage_is_redone_only_for_its_settings_and_inputs(tmp_path):
    given, ran = write(tmp_path / "input", ["a"]), []

    def run(b=1, fails=None):
        def stage(name, settings, after):
            def work():
                ran.append(name)
                assert name != fails

            return Stage(
                name, work, settings, after, tmp_path, lambda: ran.append(f"discard {name}")
            )

        ran.clear()
        Stages(tmp_path).run(
            [
                stage("a", given, []),
                stage("b", b, ["a"]),
                stage("c", 0, ["b"]),
                stage("d", 0, ["a"]),
            ],
            [],
        )
        return " ".join(ran)

    with pytest.raises(AssertionError):
        run(fails="b")
    assert run() == "b c d"  # it resumes, and discards nothing
    assert run() == ""
    assert run(b=2) == "discard b b discard c c"
    write(given, ["another corpus"])
    assert run(b=2).split().count("discard") == 4
    write(tmp_path / "done/d", ["0m0.01s 0m0.00s"])  # as the shell recipes marked a stage
    assert run(b=2) == ""


def test_raw_text_and_given_translations_to_tuned_models_and_a_page(corpus, tmp_path):
    for name in ("train.en", "train.de", "valid.en", "valid.de"):
        lines = lines_of(corpus / name)[: 80 if "train" in name else 4]
        write(tmp_path / "text" / name, [f"<script>{lines[0]}", *lines[1:]])
    work, settings = (
        tmp_path / "work",
        f"""corpus.target=de corpus.sentencepiece_size=400
        teacher.translations={tmp_path}/text/train.de fertility.updates=2 shallow.updates=2
        ctc.updates=2""".split(),
    )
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
