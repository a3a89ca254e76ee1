"""The scripts in examples/, for a few updates."""

import json

import pytest
from commands import ROOT, SMALL, lines_of, spawn, write

EXAMPLES = ROOT / "examples"
BRIEF = {
    "TEACHER_UPDATES": "150", "UPDATES": "3", "FINETUNE_UPDATES": "2", "PENALTIES": "0",
    "FIRST_LENGTH_SCALES": "1.2", "KEEP_BIASES": "0", "NPD_SAMPLES": "3", "SHAPE": " ".join(SMALL),
    "CUDA_VISIBLE_DEVICES": "",
}  # fmt: skip


@pytest.fixture
def text(corpus, tmp_path):
    for path in corpus.iterdir():
        write(
            tmp_path / "some text" / path.name, lines_of(path)[: 100 if "train" in path.name else 8]
        )
    return tmp_path / "some text"


def test_the_distillation_recipe_from_text_to_table_and_again(text, tmp_path):
    work = tmp_path / "some work"
    quick = "--max-tokens 300 --lr 0.005 --lr-scheduler inverse_sqrt --warmup-updates 20"
    quick += " --save-interval 9 --validate-interval 9"
    settings = BRIEF | {"SIZE": "tiny", "TRAINING": quick}
    first = spawn(EXAMPLES / "distill.sh", text, work, "en", "de", env=settings)
    results = json.loads((work / "results.json").read_text())
    assert [row["system"] for row in results["rows"]] == [
        "teacher",
        "levenshtein",
        "levenshtein-drafted",
        "fertility",
        "fertility-npd3",
    ]
    assert results["rows"][0]["chrf"] > 20
    assert "tok:none" in results["signatures"]["bleu"]
    for row in results["rows"]:
        assert len(lines_of(work / f"output/{row['system']}.txt")) == 8
    assert {path.name for path in (work / "models").iterdir()} == {
        "levenshtein",
        "fertility",
        "finetuned",
    }
    again = spawn(EXAMPLES / "distill.sh", text, work, "en", "de", env=settings)
    assert again.out.count("done before") == first.out.count("== ") == 15
    assert again.lines[-8:] == first.lines[-8:]


def test_a_failed_stage_stops_the_recipe_and_is_not_marked_done(text, tmp_path):
    write(text / "train.de", ["one line"])
    result = spawn(EXAMPLES / "distill.sh", text, tmp_path / "work", "en", "de", check=False)
    assert result.code != 0
    assert "unequal line counts" in result.err
    assert not any((tmp_path / "work/done").iterdir())


@pytest.mark.parametrize("recipe", ["iwslt", "wmt14", "multi30k"])
def test_the_papers_settings_train(recipe, text, data, teacher, tmp_path):
    work = tmp_path / "work"
    given = {
        "TEACHER": str(teacher),
        "DICT": str(data / "dict.en.txt"),
        "CODES": str(data / "codes"),
    }
    settings = BRIEF | given | {"STAGES": "prepare distill align fertility levenshtein"}
    settings["SHAPE"] += " --post-norm --disable-validation" + " --warmup-updates 1" * (
        recipe == "multi30k"
    )
    arguments = [text, work]
    if recipe == "multi30k":  # also through its download
        for ours, theirs in {"train": "train", "valid": "val", "test": "test_2016_flickr"}.items():
            for side in ("en", "de"):
                (text / f"{ours}.{side}").rename(text / f"{theirs}.lc.norm.tok.{side}")
        arguments, settings["MULTI30K_URL"] = [work], text.as_uri()
    spawn(EXAMPLES / f"{recipe}.sh", *arguments, env=settings)
    for kind in ("levenshtein", "fertility"):
        assert json.loads((work / "models" / kind / "natlev.json").read_text())["kind"] == kind


def test_post_editing_does_no_harm_to_good_drafts(real_data, tmp_path):
    for path in (real_data / "mlqe-pe").glob("[td]*"):
        write(tmp_path / "text" / path.name, lines_of(path)[:60])
    settings = {
        "UPDATES": "3",
        "KEEP_BIASES": "0 16",
        "PENALTIES": "0",
        "FLAGS": " ".join(SMALL),
        "CUDA_VISIBLE_DEVICES": "",
    }
    result = spawn(EXAMPLES / "post_edit.sh", tmp_path / "text", tmp_path / "work", env=settings)
    before, after = (part.strip() for part in result.out.split("Before:")[1].split("After:"))
    assert "BLEU" in before
    assert "TER" in before
    assert after == before
