"""TER in validation, in tuning and in a recipe's report."""

import json
import re
import shutil

import pytest
from commands import SMALL, assert_refused, generate, lines_of, natlev, train, write
from sacrebleu.metrics import TER

from fairseq_natlev import Translator


def ter(lines, references, case_sensitive=False):
    return TER(case_sensitive=case_sensitive).corpus_score(lines, [references]).score


def test_validation_keeps_the_checkpoint_with_the_lowest_ter(
    data, checkpoint, references, tmp_path
):
    flags = ["--eval-ter", "--best-checkpoint-metric", "ter", "--valid-subset", "test"]
    flags += ["--finetune-from-model", checkpoint("levenshtein"), "--draft-lang", "mt"]
    log = train(data, "levenshtein", tmp_path, 3, *flags, "--save-interval-updates", 1).log
    scores = [*map(float, re.findall(r'"test_ter": "([\d.]+)"', log))]
    best = generate(data, "levenshtein", tmp_path / "checkpoint_best.pt", "--draft-lang", "mt").best
    assert len(scores) == 3
    assert min(scores) == pytest.approx(ter(best, references), abs=0.01)


def test_tuning_lowers_ter_and_does_no_harm_to_right_drafts(exported, corpus, references, tmp_path):
    model = shutil.copytree(exported("levenshtein"), tmp_path / "m")
    sources = lines_of(corpus / "test.en")
    files = ("--input", corpus / "test.en", "--reference", corpus / "test.de")
    assert (
        "beats the drafts" not in natlev("tune", model, *files, "--drafts", corpus / "test.mt").out
    )
    drafts = lines_of(corpus / "test.mt")
    tuned = json.loads((model / "natlev.json").read_text())["tuned"]
    found = ter(Translator.load(model).translate(sources, drafts), references)
    assert tuned["ter"] == pytest.approx(found, abs=0.01)
    assert tuned["ter"] < tuned["ter_of_drafts"] == pytest.approx(ter(drafts, references), abs=0.01)

    right = write(tmp_path / "right", references[::-1])  # the model would rewrite each
    files = ("--input", corpus / "test.en", "--reference", right, "--drafts", right)
    assert "no setting that was tried beats the drafts" in natlev("tune", model, *files).out
    assert Translator.load(model).translate(sources, references[::-1]) == references[::-1]
    refused = natlev("tune", model, *files[:4], "--ter-case-sensitive", check=False)
    assert_refused(refused, "--drafts")


def test_the_recipe_reports_case_sensitive_ter_beside_doing_nothing(text, tmp_path):
    write(text / "test.mt", [line.capitalize() for line in lines_of(text / "test.de")])
    settings = [
        f"training.shape={' '.join(SMALL)}",
        "levenshtein.updates=2",
        "corpus.bpe_merges=50",
    ]
    natlev("run", "ape", "--corpus", text, "--workdir", tmp_path / "w", "--set", *settings)
    drafts, *_, edited = json.loads((tmp_path / "w/results.json").read_text())["rows"]
    references = lines_of(text / "test.de")
    assert drafts["ter"] == round(ter(lines_of(text / "test.mt"), references, True), 2) > 0
    lines = lines_of(tmp_path / "w/output/edited.txt")
    assert edited["ter"] == round(ter(lines, references, True), 2)
    assert {"ter_p", "improved", "worsened"} <= edited.keys()
