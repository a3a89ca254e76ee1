"""The one reader of translators' files."""

import pytest
from commands import write
from hypothesis import given
from hypothesis import strategies as st
from support.reading import FILES, PAIRS, PO

from fairseq_natlev import NatlevError
from fairseq_natlev.localization.files.entries import Reading
from fairseq_natlev.localization.files.reading import read_entries


def read(path, target="de", **settings):
    return list(read_entries(Reading(path, ("en", target), **settings)))


def pairs(tmp_path, name, text, target="de", **settings):
    return [entry[:2] for entry in read(write(tmp_path / name, [text]), target, **settings)]


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_pairs(tmp_path, name):
    (tmp_path / name).write_bytes(FILES[name])
    assert [entry[:2] for entry in read(tmp_path / name)] == PAIRS


@pytest.mark.parametrize("entity", ['SYSTEM "secret"', '"' + "x" * 99 + '"'])
def test_entities_are_neither_fetched_nor_expanded(tmp_path, entity):
    write(tmp_path / "secret", ["a secret"])
    unit = '<tu><tuv lang="en"><seg>&e;</seg></tuv><tuv lang="de"><seg>a</seg></tuv></tu>'
    path = write(tmp_path / "a.tmx", [f"<!DOCTYPE tmx [<!ENTITY e {entity}>]><tmx>{unit}</tmx>"])
    with pytest.raises(NatlevError, match="line 1: the entity &e; is not expanded"):
        read(path)


@given(st.sampled_from(list(FILES)), st.integers(0, 400), st.binary(max_size=3))
def test_a_damaged_file_gives_pairs_or_names_itself(tmp_path_factory, name, place, noise):
    path = tmp_path_factory.getbasetemp() / name
    path.write_bytes(FILES[name][:place] + noise + FILES[name][place + 2 :])
    try:
        assert all(entry.source and entry.target for entry in read(path))
    except NatlevError as error:
        assert name in str(error)


@pytest.mark.parametrize(
    "table",
    [
        "Source,English,German\nIATE,cat,Mieze",
        "ID,Source text,Target text\n1,cat,Mieze",
        "No,English,German\n1,cat,Mieze",
        "Term (EN),Part of speech,Term (DE)\ncat,noun,Mieze",
        "cat,Mieze,EN,DE\ncat,chat,EN,FR",
        "Deutsch;Englisch\nMieze;cat",
        "en,de,pos,description\ncat,Mieze,noun,",
        "id,sourceLang,targetLang,sourceString,targetString\n7,en,de_DE,cat,Mieze\n8,en,fr,cat,chat",
        '"English"\t"German"\n"cat"\t"Mieze"',
        "cat\tMieze\tan animal",
    ],
)
def test_the_right_columns_are_read(tmp_path, table):
    assert pairs(tmp_path, "a.csv", table) == [("cat", "Mieze")]


def test_a_heading_that_is_also_a_language_code(tmp_path):
    assert pairs(tmp_path, "a.csv", "ID,English,Indonesian\n1,cat,kucing", "id") == [
        ("cat", "kucing")
    ]


@pytest.mark.parametrize(
    ("name", "table", "expected"),
    [
        ("a.csv", '"We agree; they do not.","Ja; nein."', ("We agree; they do not.", "Ja; nein.")),
        ("a.csv", "Yes; no.,Ja; nein.", ("Yes; no.", "Ja; nein.")),
        ("a.csv", "Yes, please;Ja, bitte", ("Yes, please", "Ja, bitte")),
        ("a.txt", '"one\ntwo"\t"eins\n""zwei"""', ("one\ntwo", 'eins\n"zwei"')),
        ("a.tsv", '"a\tb"\tc', ("a\tb", "c")),
        ("a.tsv", '"a\tb"', ('"a', 'b"')),
        ("a.tsv", '"Go," he said.\t"Geh', ('"Go," he said.', '"Geh')),
    ],
)
def test_cells_are_as_a_spreadsheet_shows_them(tmp_path, name, table, expected):
    assert pairs(tmp_path, name, table) == [expected]


@pytest.mark.parametrize(
    ("withdrawn", "good"),
    [
        ('<termNote type="Status">Deprecated</termNote>', ""),
        ('<termNote type="administrativeStatus">notRecommended</termNote>', ""),
        ("<administrativeStatus>deprecatedTerm-admn-sts</administrativeStatus>", ""),
        ("", '<termNote type="status">preferred</termNote><termNote>Not deprecated.</termNote>'),
    ],
)
def test_the_preferred_term_wins(tmp_path, withdrawn, good):
    terms = f"<tig><term>Töle</term>{withdrawn}</tig><tig><term>Hund</term>{good}</tig>"
    sides = f'<langSet lang="en"><term>dog</term></langSet><langSet lang="de">{terms}</langSet>'
    assert pairs(tmp_path, "a.tbx", f"<m><termEntry>{sides}</termEntry></m>") == [("dog", "Hund")]


def tmx(*sides):
    units = "".join(f'<tuv lang="{language}"><seg>{text}</seg></tuv>' for language, text in sides)
    return f"<tmx><tu>{units}</tu></tmx>"


def test_inline_elements_are_codes(tmp_path):
    bold = r'<bpt i="1">{\b </bpt>%s<ept i="1">}</ept>'
    note = r"<ph>{\footnote <sub>Siehe oben.</sub>}</ph>"
    unit = tmx(
        ("en", f"A {bold % 'dog'} <ph>{{n}}</ph>"), ("de", f"{bold % 'Hund'}{note} <ph>{{n}}</ph>")
    )
    assert pairs(tmp_path, "a.tmx", unit) == [("A <g1>dog</g1> {n}", "<g1>Hund</g1> {n}")]


def test_a_region_gets_its_own_script(tmp_path):
    unit = tmx(("en", "software"), ("zh-Hans-CN", "软件"), ("zh-Hant", "軟體"))
    found = [pairs(tmp_path, "a.tmx", unit, code)[0][1] for code in ("zh-TW", "zh", "zho")]
    assert found == ["軟體", "软件", "软件"]


@pytest.mark.parametrize(
    ("rule", "forms", "expected"),
    [("1; plural=0", "a", "aa"), ("3; plural=n==0 ? 0 : n==1 ? 1 : 2", "abc", "bc")],
)
def test_plurals_pair_by_their_rule(tmp_path, rule, forms, expected):
    text = f'msgid ""\nmsgstr "Plural-Forms: nplurals={rule};\\n"\n\n'
    text += 'msgid "one"\nmsgid_plural "many"\n'
    text += "".join(f'msgstr[{number}] "{form}"\n' for number, form in enumerate(forms))
    assert pairs(tmp_path, "a.po", text) == list(zip(("one", "many"), expected, strict=True))


def test_the_named_encoding_wins_over_the_header(tmp_path):
    text = PO.replace("ISO-8859-1", "KOI8-R")
    assert pairs(tmp_path, "a.po", text, encoding="utf-8") == PAIRS


def test_every_escape_of_a_po_file(tmp_path):
    text = 'msgid "a"\n' + r'msgstr "\a \303\251 \x41 \\n \"\n"'
    assert pairs(tmp_path, "a.po", text) == [("a", '\a é A \\n "\n')]
