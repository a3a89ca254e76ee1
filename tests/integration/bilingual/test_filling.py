"""PO, POT and XLIFF files, filled in by the real command."""

import re
import shutil
import subprocess

import pytest
from commands import assert_refused, natlev, write
from lxml import etree
from support.filling import HEADER, OPEN, units

FINISHED = """
# A translator's note.
#: main.c:7
msgctxt "animal"
msgid "The cat."
msgstr "Die Mieze."
"""


def test_a_po_file(raw_models, kind, tmp_path):
    todo = write(tmp_path / "todo.po", [HEADER + FINISHED + OPEN])
    done = tmp_path / "done.po"
    memory = write(
        tmp_path / "past.po", [HEADER, 'msgctxt "verb"', 'msgid "Open"', 'msgstr "Öffnen"']
    )
    flags = ["--memory", memory, *["--keep-bias", 999] * (kind == "levenshtein")]
    log = natlev("translate", raw_models[kind], "--input", todo, "--output", done, *flags).err
    assert "1 finished from the memory, 4 filled and marked for review, 1 left" in log
    assert done.read_text().startswith(HEADER + FINISHED)
    exact, elsewhere, plain, plural, fuzzy = units(done)[2:]
    assert (exact.target, exact.isfuzzy(), exact.getnotes()) == ("Öffnen", False, "")
    assert all(unit.isfuzzy() for unit in (elsewhere, plain, plural, fuzzy))
    assert elsewhere.getnotes() == "natlev: match 1.00 in past.po"
    assert re.fullmatch(r"Der hund .*%d.*\n", plain.target)
    assert [form.count("%d") for form in plural.target.strings] == [1, 1]
    assert ("Kaiser" in fuzzy.target) == (kind == "levenshtein")
    if shutil.which("msgfmt"):
        subprocess.run(["msgfmt", "--check-format", "-f", "-o", tmp_path / "mo", done], check=True)


def test_the_output_is_whole_or_absent_and_replaces_nothing_unasked(raw_models, tmp_path):
    todo = write(tmp_path / "a.po", [HEADER.replace(": de", ": fr") + OPEN])
    done = tmp_path / "b.po"
    command = ("translate", raw_models["fertility"], "--input", todo, "--output")
    assert_refused(natlev(*command, done, check=False), "in fr, not in de")
    assert [path.name for path in tmp_path.iterdir()] == ["a.po"]
    write(todo, [HEADER + OPEN])
    assert_refused(natlev(*command, todo, check=False), "--overwrite")
    natlev(*command, todo, "--overwrite")
    assert all(unit.target for unit in units(todo))


VERSION_1 = """<xliff xmlns="urn:oasis:names:tc:xliff:document:1.2" version="1.2">
<file source-language="en-US" target-language="de"><body><!-- a comment -->
<trans-unit id="1">
<source>The cat.</source><target state="final">Die &amp; Mieze.</target></trans-unit>
<group translate="no"><trans-unit id="2"><source>The bird.</source></trans-unit></group>
<trans-unit id="3">
<source>The <g id="a">dog</g> sees the cat &amp; me.<ph id="b">{\\b}</ph></source>
<note>Mind this.</note></trans-unit></body></file></xliff>"""
VERSION_2 = """<xliff xmlns="urn:oasis:names:tc:xliff:document:2.0" version="2.0" srcLang="en">
<file id="f"><!-- a comment -->
<unit id="1"><segment><source>The cat.</source><target>Die &amp; Mieze.</target></segment></unit>
<unit id="2" translate="no"><segment><source>The bird.</source></segment></unit>
<unit id="3"><segment><source>The <pc id="a">dog</pc> sees the cat &amp; me.<ph id="b"/></source>
</segment></unit></file></xliff>"""


@pytest.mark.parametrize("text", [VERSION_1, VERSION_2], ids=["1.2", "2"])
def test_an_xliff_file(raw_models, kind, tmp_path, text):
    todo = write(tmp_path / "job.xlf", [text])
    written = natlev("translate", raw_models[kind], "--input", todo).out
    before, after = (etree.fromstring(own.encode()) for own in (text, written))
    sources = [[*map(etree.tostring, tree.iter("{*}source"))] for tree in (before, after)]
    assert [s.strip() for s in sources[0]] == [s.strip() for s in sources[1]]
    finished, filled = after.iter("{*}target")
    assert (finished.text, "a comment" in written) == ("Die & Mieze.", True)
    assert (filled[0].get("id"), filled[0].text) == ("a", "hund")
    assert filled[1].text == ("{\\b}" if text is VERSION_1 else None)
    assert "needs-review" in (filled.get("state") or filled.getparent().get("subState"))
    assert "machine translation" in "".join(note.text for note in after.iter("{*}note"))
