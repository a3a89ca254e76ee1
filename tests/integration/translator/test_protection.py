"""Protected spans, sentences on a line, and whole words."""

import json
import re
import shutil

import pytest
from commands import assert_refused, natlev, write
from hypothesis import given, settings
from hypothesis import strategies as st
from support.protection import editor, translator, words  # noqa: F401

from fairseq_natlev import NatlevError, Translator


def test_a_line_that_fails_is_named_and_the_rest_are_written(raw_models, tmp_path):
    path = write(tmp_path / "in", ["The dog sees the cat.", "a" * 100_001, "The king."])
    flags = ("--input", path, "--output", tmp_path / "out")
    result = natlev("translate", raw_models["fertility"], *flags, check=False)
    assert_refused(result, "line 2", one_line=False)
    assert [bool(line) for line in (tmp_path / "out").read_text().split("\n")] == [1, 0, 1, 0]


def test_a_users_pattern_is_kept_and_can_be_stored(raw_models, tmp_path):
    model = shutil.copytree(raw_models["fertility"], tmp_path / "m")
    line = "The dog sees old Rex."
    text = ("--input", write(tmp_path / "a", [line]), "--reference", write(tmp_path / "b", ["Der"]))
    natlev("tune", model, *text, "--try", "eos-penalty=0", "--protect-pattern", "old [A-Z][a-z]+")
    found = json.loads(natlev("translate", model, "--json", stdin=line).out)
    assert "old Rex" in found["text"]
    assert isinstance(found["review"], list)
    with pytest.raises(NatlevError, match="--protect-pattern"):
        Translator.load(model, protect_pattern="(")


WORDS = "hund der klugen aufwecken hühnerhund Zürich 24.000 a-b mäuse".split()


@settings(max_examples=40)
@given(st.lists(st.sampled_from(WORDS), min_size=1, max_size=7))
def test_edits_leave_no_cut_word(editor, words):
    (result,) = editor.translate_detailed(["The dog sees the old cat."], [" ".join(words)])
    text = editor.folder.pipelines[1]
    kept = list(words)
    for step in result.steps[1:2]:
        marks = iter(step.marks if step.action == "delete" else [0] * 999)
        verdicts = [{next(marks) for _ in text.encode(word)} for word in words]
        assert all(len(verdict) == 1 for verdict in verdicts)
        kept = [word for word, verdict in zip(words, verdicts, strict=True) if verdict == {0}]
    written = iter(re.findall(r"\w+(?:[.-]\w+)*", result.text))
    assert all(word in written for word in kept)


def test_a_shared_name_or_number_is_kept(editor):
    bold = editor.with_options(keep_bias=-99)
    (found,) = bold.translate(["the dog sees Zürich at 24,000 ."], ["hühner Zürich 24.000 mäuse"])
    assert {"Zürich", "24.000"} <= set(found.replace(". ", " ").rstrip(".").split())
    assert "mäuse" not in found


def test_placing_a_term_in_a_long_draft_reads_it_a_few_times(exported, references):
    translator = Translator.load(exported("levenshtein"), max_iter=0)
    read = []
    edit_pass = translator.generator.backend.edit_pass
    translator.generator.backend.edit_pass = lambda *a: read.extend(a[2]) or edit_pass(*a)
    (found,) = translator.translate(["the dog ."], [" ".join(references * 2)], [["Zürich"]])
    assert "Zürich" in found
    assert len(read) <= 8
