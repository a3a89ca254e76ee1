"""A filled file differs from its input only where it was filled, and no other file changes."""

import re

import pytest
from commands import write
from lxml import etree
from support.nothing_lost import EMPTY, HEADER, fill, model, targets  # noqa: F401

from fairseq_natlev import NatlevError, Translator
from fairseq_natlev.localization.files.entries import pick_language

XLIFF = """<?xml version='1.0'?>
<xliff version='1.2' xmlns='urn:oasis:names:tc:xliff:document:1.2' xmlns:sdl='urn:sdl'>
<file source-language='en' target-language='de'><body>{}</body></file></xliff>"""
XLIFF_2 = """<xliff version="2.0" xmlns="urn:oasis:names:tc:xliff:document:2.0" srcLang="en">
<file id="f"><unit id="1"><segment>{}</segment></unit></file></xliff>"""


def test_translate_file_spares_its_memory(model, tmp_path):
    memory = write(tmp_path / "past.po", [HEADER, 'msgid "a"', 'msgstr "b"'])
    with pytest.raises(NatlevError, match="is also read"):
        Translator.load(model, memory=memory).translate_file(memory, memory, overwrite=True)


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize(("declared", "codec"), [("UTF-8", "utf-8-sig"), ("latin-1", "utf-8")])
def test_only_the_filled_entry_of_a_po_file_changes(fill, ending, declared, codec):
    before = (
        "#, fuzzy\n" + HEADER.replace("UTF-8", declared) + '\n\n#.odd\nmsgid  "Ice"\nmsgstr "Öl" \n'
    )
    after = '\n#~ msgid "old"\n#~ msgstr "alt"'
    whole, done = (
        text.replace("\n", ending).encode(codec)
        for text in (before + EMPTY + after, before + after)
    )
    assert fill("a.po", done)[0] == done
    written, filled = fill("a.po", whole)
    assert written.startswith(before.replace("\n", ending).encode(codec))
    assert written.endswith(after.replace("\n", ending).encode())
    assert (filled.for_review, written.count(b"\n")) == (1, written.count(ending.encode()))


@pytest.mark.parametrize("space", ["", "\t", "\xa0"])
def test_entries_part_whatever_follows_their_keyword(fill, space):
    entries = "".join(f'msgid{space}"The {noun}."\nmsgstr ""\n' for noun in ("dog", "cat"))
    assert fill("a.po", f"{HEADER}\n{entries}")[1].for_review == 2


def test_what_the_charset_cannot_hold_is_left_and_named(fill):
    content = (HEADER.replace("UTF-8", "latin-1") + EMPTY).encode()
    written, filled = fill("a.po", content, lambda _: "Der Hund œ.")
    assert (written, filled.unsafe[0][0], "UTF-8" in filled.unsafe[0][1]) == (content, 6, True)


def test_a_persons_old_text_stays(fill):
    once, _ = fill("a.po", HEADER + '\n#, fuzzy\nmsgid "The dog."\nmsgstr "Mein\\nWaldi"\n')
    assert b'# natlev: was: "Mein\\nWaldi"' in once
    assert fill("a.po", once)[0] == once
    unit = "<source>The dog.</source><target state='needs-translation'>Waldi</target>"
    assert (
        b"was: Waldi" in fill("a.xlf", XLIFF.format(f"<trans-unit id='1'>{unit}</trans-unit>"))[0]
    )


def test_finished_entries_are_a_memory_whose_text_is_not_quoted(fill):
    entries = (
        '\nmsgctxt "a"\nmsgid "Page 3 of it"\nmsgstr "Blatt 3"\n\nmsgid "Page 4 of it"\nmsgstr ""\n'
    )
    written, _ = fill("a.po", HEADER + entries)
    assert (targets(written)[1], written.count(b"Page 3")) == ("Blatt 4", 1)
    assert b"match 0.75 in a.po" in written


def plural(rule, singular, forms):
    header = HEADER + f'"Plural-Forms: nplurals={len(forms)}; plural={rule};\\n"\n'
    lines = "".join(f'msgstr[{n}] "{form}"\n' for n, form in enumerate(forms))
    return f'{header}\n#, c-format\nmsgid "{singular}"\nmsgid_plural "%d dogs"\n{lines}'


def test_plural_forms_pair_by_the_numbers_that_they_serve(fill, tmp_path):
    theirs = plural("n==0 ? 0 : n==1 ? 1 : 2", "%d dog", ["kein %d", "ein %d", "viele %d"])
    memory = write(tmp_path / "past.po", [theirs])
    written, filled = fill(
        "a.po", plural("n==1 ? 0 : n==0 ? 2 : 1", "%d dog", [""] * 3), memory=memory
    )
    assert (targets(written)[0].strings, filled.exact) == (["ein %d", "viele %d", "kein %d"], 1)
    written, filled = fill("a.po", plural("n>1", "%d dog", [""] * 2), memory=memory)
    assert (targets(written)[0].strings, filled.exact) == (["ein %d", "viele %d"], 0)
    assert "%d" in targets(fill("a.po", plural("n>1", "One dog", [""] * 2))[0])[0].strings[0]


def test_a_translation_for_another_place_does_not_win(fill, tmp_path):
    def unit(name, target=""):
        return f"<trans-unit id='{name}'><source>Close</source>{target}</trans-unit>"

    past = unit("near", "<target>Nah</target>") + unit("shut", "<target>Zu</target>")
    memory = write(tmp_path / "past.xlf", [XLIFF.format(past)])
    written, filled = fill("a.xlf", XLIFF.format(unit("near") + unit("new")), memory=memory)
    assert (b'"translated">Nah<' in written, filled.exact, filled.for_review) == (True, 1, 1)
    pair = "<tu>{}<tuv lang='en'><seg>Close</seg></tuv><tuv lang='de'><seg>{}</seg></tuv></tu>"
    pairs = pair.format("", "Zu") + pair.format("<prop type='file'>a</prop>", "Nah")
    memory = write(tmp_path / "past.tmx", [f"<tmx><body>{pairs}</body></tmx>"])
    assert targets(fill("a.po", 'msgid "Close"\nmsgstr ""\n', memory=memory)[0]) == ["Zu"]


@pytest.mark.parametrize(
    ("theirs", "ours", "is_ours"),
    [("no", "nb", True), ("iw", "he", True), ("sr@latin", "sr-Latn", True),
     ("sr@latin", "sr", False), ("zh_TW.UTF-8", "zh-TW", True), ("zh_TW.UTF-8", "zh", False)],
)  # fmt: skip
def test_language_codes(theirs, ours, is_ours):
    assert (pick_language([theirs], ours) == 0) == is_ours


@pytest.mark.parametrize(
    ("flag", "source", "result"),
    [
        ("java", "It''s {0}.", "L''It''s {0}."),
        ("c", "The sale of %s.", "L'The 10 %% sur of %s."),
        ("no-c", "%change now", "L'% change now"),
    ],
)
def test_a_flag_decides_what_is_text(fill, tmp_path, flag, source, result):
    content = HEADER + f'\n#, {flag}-format\nmsgid "{source}"\nmsgstr ""\n'
    glossary = write(tmp_path / "terms.tsv", ["sale\t10 % sur"])

    def writes(source):
        return "L'" + source.replace("sale", "10 % sur")

    assert targets(fill("a.po", content, writes, glossary=glossary)[0]) == [result]


@pytest.mark.parametrize(
    ("target", "is_finished"),
    [("%<PRIu64> zu %.9s", True), ("%2$s zu %1$<PRIu64>", True), ("%s zu %<PRIu64>", False)],
)
def test_a_match_is_finished_if_it_reads_the_same_arguments(fill, tmp_path, target, is_finished):
    entry = '\n#, c-format\nmsgid "%<PRIu64> to %.20s"\nmsgstr ""\n'
    memory = write(tmp_path / "past.tsv", [f"%<PRIu64> to %.20s\t{target}"])
    assert fill("a.po", HEADER + entry, memory=memory)[1].exact == is_finished


def test_segmented_xliff_is_filled_by_segment_but_not_where_it_is_locked(fill, tmp_path):
    marks = " ".join(f"<mrk mtype='seg' mid='{n}'>{{}}</mrk>" for n in (1, 2, 3))
    source = marks.format("The cat.", "The dog.", "The king.")
    unit = f"<trans-unit><source>All.</source><seg-source>{source}</seg-source>{{}}</trans-unit>"
    locks = "<sdl:seg-defs><sdl:seg id='3' locked='true'/></sdl:seg-defs>"
    units = unit.format("") + unit.format(
        f"<target>{marks.format('Meine.', '', '')}</target>{locks}"
    )
    memory = write(tmp_path / "past.tsv", ["The dog.\tWaldi."])
    written, _ = fill(
        "a.sdlxliff", XLIFF.format(units), lambda _: "Neu.", memory=memory, memory_threshold=1
    )
    found = [[mark.text for mark in own] for own in etree.fromstring(written).iter("{*}target")]
    assert found == [["Neu.", "Waldi.", "Neu."], ["Meine.", "Waldi.", None]]


def test_only_the_filled_units_of_an_xliff_file_change(fill):
    done = (
        "<trans-unit  id='a'><source>&#65;</source><target>&quot;</target></trans-unit>\n<!--<x>-->"
    )
    content = XLIFF.format(done).replace("\n", "\r\n").encode("utf-16")
    assert fill("a.xlf", content)[0] == content
    units = done + "<trans-unit id='b'><source>The\n   dog</source></trans-unit>"
    units += (
        "<trans-unit id='c'><source xml:space='preserve'>The\n   dog</source></trans-unit>" + done
    )
    text = fill("a.xlf", XLIFF.format(units), str.upper)[0].decode()
    assert (text.count(done), text[:150]) == (2, XLIFF[:150])
    assert re.findall(r"<target( xml:space=\S+)? state[^>]*>([^<]*)", text) == [
        ("", "THE DOG"),
        (' xml:space="preserve"', "THE\n   DOG"),
    ]


def test_in_version_2_no_state_means_initial(fill, model):
    copy = XLIFF_2.format("<source>The dog.</source><target>The dog.</target>")
    written, filled = fill("a.xlf", copy)
    assert (filled.for_review, b'trgLang="de"' in written) == (1, True)


def test_what_cannot_be_translated_safely_is_left_and_named(fill):
    sources = ["The <sm id='m' translate='no'/>dog<em startRef='m'/>.", "{n, plural, other {dogs}}"]
    for source in sources:
        content = XLIFF_2.format(f"<source>{source}</source>").encode()
        written, filled = fill("a.xlf", content)
        assert (written, [line for line, _ in filled.unsafe]) == (content, [2])


def test_angulars_link_encloses_its_words(fill):
    source = "The <x id='START_LINK'/>dog<x id='CLOSE_LINK'/> sees the cat."
    written, _ = fill(
        "a.xlf", XLIFF.format(f"<trans-unit id='1'><source>{source}</source></trans-unit>")
    )
    assert etree.fromstring(written).find(".//{*}target")[0].tail == "hund"
