"""Matches: finding them, repairing them, and what each kind of model makes of them."""

import json
import re

from commands import lines_of, natlev, prepare, write

from fairseq_natlev import Translator
from fairseq_natlev.formats.data_folder import DataFolder
from fairseq_natlev.localization.memory import Memory


def test_exact_near_and_no_matches(raw_models, tmp_path):
    pairs = ["The dog sees the cat at 12.\tDer Köter <sieht> die Mieze um 12."]
    lines = ["The dog sees the cat at 12.", "The dog sees the cat at 2048.", "Mice can hear."]
    flags = ("--memory", write(tmp_path / "m.tsv", pairs), "--json", "--html", tmp_path / "page")
    result = natlev(
        "translate", raw_models["levenshtein"], *flags, "--keep-bias", 99, stdin="\n".join(lines)
    )
    exact, near, fresh = map(json.loads, result.lines)
    assert (exact["text"], exact["match"]["score"], exact["iterations"]) == (
        pairs[0].split("\t")[1],
        1,
        0,
    )
    assert re.findall(r"\d+", near["text"]) == ["2048"]
    assert "Köter" in near["text"]
    assert (near["match"]["score"], near["steps"][0]["action"], fresh["match"]) == (
        0.8571,
        "start",
        None,
    )
    assert "match 0.86" in (tmp_path / "page").read_text()
    assert "<sieht>" not in (tmp_path / "page").read_text()


def test_memory_drafts_are_the_nearest_other_pairs(tmp_path):
    write(tmp_path / "train.en", ["a b c", "a b d", "x y z"])
    write(tmp_path / "train.de", ["A B C", "A B D", "X Y Z"])
    write(tmp_path / "valid.en", ["x y w"])
    write(tmp_path / "valid.de", ["X Y W"])
    prepare(tmp_path, tmp_path / "data", "--bpe", "none", "--memory-drafts")
    folder = DataFolder(tmp_path / "data")
    drafts = [folder.read(s, "memory")[0].block(0, 9).sentences() for s in ("train", "valid")]
    texts = [[folder.as_text([t for t in ids if t]) for ids in split] for split in drafts]
    assert texts == [["A B D", "A B C", ""], ["X Y Z"]]


def test_a_training_draft_marks_what_the_repair_changed(tmp_path):
    write(tmp_path / "train.en", ["take 7 now", "x"])
    write(tmp_path / "train.de", ["nimm 7 jetzt", "8"])
    write(tmp_path / "valid.en", ["take 8 now"])
    write(tmp_path / "valid.de", ["nimm 8 jetzt"])
    prepare(tmp_path, tmp_path / "data", "--bpe", "none", "--memory-drafts")
    folder = DataFolder(tmp_path / "data")
    (draft,) = folder.read("valid", "memory")[0].block(0, 1).sentences()
    assert [folder.vocabularies[1].symbols[t] for t in draft] == "nimm <s> 8 <s> jetzt".split()


def test_a_larger_memory_translates_the_changed_words_itself(corpus):
    sides = (lines_of(corpus / f"train.{side}") for side in ("en", "de"))
    memory = Memory(
        [*zip(*sides, strict=True), ("the dog sees the cat .", "der hund sieht die katze .")]
    )
    source = "the dog finds the cat ."
    repaired = memory.repaired(memory.nearest("the dog sees the cat .", 1), source)
    assert (repaired.text, repaired.is_complete) == ("der hund findet die katze .", True)


def test_an_exact_match_is_verbatim_and_two_memories_are_both_used(raw_models, kind, tmp_path):
    first = write(tmp_path / "a.po", ['msgid " Name:\\t%s\\n"', 'msgstr " Name\xa0:\\t%s\\n"'])
    second = write(tmp_path / "b.tsv", ["The dog.\tDer Köter."])
    translator = Translator.load(raw_models[kind], memory=[first, second])
    assert translator.translate([" Name:\t%s\n", "The dog.\n"]) == [
        " Name\xa0:\t%s\n",
        "Der Köter.\n",
    ]
    flags = ("--memory", first, "--memory", second)
    found = natlev("translate", raw_models[kind], *flags, stdin="Name: %s\nThe dog.")
    assert found.lines == ["Name\xa0: %s", "Der Köter."]
