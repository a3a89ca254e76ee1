"""PO, POT and XLIFF files, filled in by the real command."""

import re

import pytest
from commands import write
from support.filling import HEADER, OPEN, units

from fairseq_natlev import Review, Translator


def test_a_template_gets_its_header_and_filling_twice_doubles_no_comment(raw_models, tmp_path):
    header = HEADER.replace("UTF-8", "CHARSET").replace(": de", ": ").replace("2;", "INTEGER;")
    template = write(tmp_path / "a.pot", [header + OPEN])
    done = tmp_path / "de.po"
    translator = Translator.load(raw_models["fertility"])
    assert translator.translate_file(template, done).for_review == 5
    once = done.read_text()
    assert all(part in once for part in ("charset=UTF-8", "Language: de", "nplurals=2"))
    translator.translate_file(done, done, overwrite=True)
    assert done.read_text() == once


@pytest.mark.parametrize(("flag", "formats"), [("c", ["%2$d", "%1$s"]), ("python", ["%s", "%d"])])
def test_swapped_arguments_get_numbers_only_where_the_dialect_has_them(
    raw_models, tmp_path, monkeypatch, flag, formats
):
    translator = Translator.load(raw_models["fertility"])
    monkeypatch.setattr(translator.plain.codec, "decode", lambda *_: "Die 18 von 17.")
    todo = write(
        tmp_path / "a.po", [HEADER, f"#, {flag}-format", 'msgid "%s has %d."', 'msgstr ""']
    )
    translator.translate_file(todo, tmp_path / "done.po")
    unit = units(tmp_path / "done.po")[1]
    assert re.findall(r"%[\d$]*\w", unit.target) == formats
    assert (Review.NUMBERED if flag == "c" else Review.GUESSED) in unit.getnotes()
