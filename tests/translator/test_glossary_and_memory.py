import json
import re

import pytest
from commands import assert_refused, natlev, prepare, write
from hypothesis import given
from hypothesis import strategies as st
from rapidfuzz.distance import Levenshtein

from fairseq_natlev import Match, NatlevError, Translator
from fairseq_natlev.formats.data_folder import DataFolder
from fairseq_natlev.localization.bitexts import Entry, read_entries
from fairseq_natlev.localization.glossary import Glossary
from fairseq_natlev.localization.memory import Memory
from fairseq_natlev.localization.output import Output

PAIRS = [("old dog", "Köter, alt"), ("cat", "Mieze")]
TBX = """<martif><text><body>
<termEntry><langSet xml:lang="en-US"><tig><term>old dog</term></tig></langSet>
<langSet xml:lang="de-AT"><tig><term>Hunderl</term></tig></langSet><langSet xml:lang="de">
<tig><term>Töle</term><termNote type="administrativeStatus">deprecatedTerm</termNote></tig>
<tig><term>Köter, alt</term></tig></langSet></termEntry>
<termEntry><langSet xml:lang="de"><tig><term>Mieze</term></tig></langSet>
<langSet xml:lang="en"><tig><term>cat</term></tig></langSet></termEntry></body></text></martif>"""
TMX = """<?xml version="1.0" encoding="UTF-16"?><!DOCTYPE tmx SYSTEM "tmx14.dtd"><tmx><body>
<tu><tuv xml:lang="EN-GB"><seg>old dog</seg></tuv><tuv xml:lang="de_DE">
<seg>Köter, alt</seg></tuv></tu>
<tu><tuv xml:lang="en"><seg>bird</seg></tuv><tuv xml:lang="fr"><seg>oiseau</seg></tuv></tu>
<tu><tuv lang="en"><seg>c<hi>at</hi></seg></tuv><tuv lang="de"><seg>Mieze</seg></tuv></tu>
</body></tmx>"""
PO = """msgid ""
msgstr "Content-Type: text/plain; charset=ISO-8859-1\\nLanguage: de_CH\\n"

msgid "old "
"dog"
msgstr "Köter, alt"

#, fuzzy
msgid "bird"
msgstr "Fisch"

msgid "mouse"
msgstr ""

msgid "cat"
msgstr "Mieze"

#~ msgid "king"
#~ msgstr "Kaiser"
"""
FILES = {
    "a.tsv": "old dog\tKöter, alt\n\ncat\tMieze\tnote\n".encode(),
    "a.csv": 'old dog,"Köter, alt"\r\ncat,Mieze\r\n'.encode("utf-8-sig"),
    "b.csv": "sep=;\nTerms;;\nID;German;English\n1;Köter, alt;old dog\n;;\n2;Mieze;cat\n".encode(),
    "a.txt": "Source\tTarget\r\nold dog\tKöter, alt\r\ncat\tMieze\r\n".encode("utf-16"),
    "a.tbx": TBX.encode(),
    "a.tmx": TMX.encode("utf-16"),
    "a.po": PO.encode("latin-1"),
}


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_pairs(tmp_path, name):
    (tmp_path / name).write_bytes(FILES[name])
    assert [entry[:2] for entry in read_entries(tmp_path / name, ("en", "de"))] == PAIRS


@pytest.mark.parametrize("entity", ['SYSTEM "secret"', '"' + "x" * 99 + '"'])
def test_entities_are_neither_fetched_nor_expanded(tmp_path, entity):
    write(tmp_path / "secret", ["a secret"])
    unit = '<tu><tuv lang="en"><seg>&e;</seg></tuv><tuv lang="de"><seg>a</seg></tuv></tu>'
    path = write(tmp_path / "a.tmx", [f"<!DOCTYPE tmx [<!ENTITY e {entity}>]><tmx>{unit}</tmx>"])
    with pytest.raises(NatlevError, match="line 1: the entity &e; is not expanded"):
        list(read_entries(path, ("en", "de")))


@given(st.sampled_from(list(FILES)), st.integers(0, 400), st.binary(max_size=3))
def test_a_damaged_file_gives_pairs_or_names_itself(tmp_path_factory, name, place, noise):
    path = tmp_path_factory.getbasetemp() / name
    path.write_bytes(FILES[name][:place] + noise + FILES[name][place + 2 :])
    try:
        assert all(entry.source and entry.target for entry in read_entries(path, ("en", "de")))
    except NatlevError as error:
        assert name in str(error)


def test_terms_are_whole_words_longest_first_in_any_case():
    glossary = Glossary(
        Entry(s, t, 0)
        for s, t in [("dog", "A"), ("dog food bowl", "B"), ("hot dog", "C"), ("学习", "D")]
    )
    assert [hit.target for hit in glossary.find("Dogs, a hot DOG food bowl, dog; 我学习了")] == [
        "B",
        "A",
        "D",
    ]


def test_conflicting_entries_are_refused_with_their_lines(raw_models, tmp_path):
    path = write(tmp_path / "terms.tsv", ["dog\tHund", "cat\tKatze", "dog\thund", "Dog\tKöter"])
    result = natlev("translate", raw_models["fertility"], "--glossary", path, check=False)
    assert_refused(result, "lines 1 and 4")


@pytest.mark.parametrize("backend", ["onnx", "torch"])
def test_a_term_replaces_the_models_own_word(raw_models, kind, backend, tmp_path):
    path = write(tmp_path / "terms.tsv", ["dog\tKöter", "the king\tseine Majestät"])
    translator = Translator.load(raw_models[kind], backend=backend, glossary=path)
    lines = ["The cat sees the dog.", "The king sees the cat.", "The cat sees the bird."]
    assert translator.translate(lines) == [
        "Die katze sieht den Köter.",
        "Seine Majestät sieht die katze.",
        "Die katze sieht den vogel.",
    ]


def test_a_lower_cased_model_gets_lower_cased_terms(exported, tmp_path):
    translator = Translator.load(
        exported("fertility"), glossary=write(tmp_path / "t", ["Dog\tKöter"])
    )
    assert "köter" in translator.translate(["the cat sees the dog ."])[0].split()


sentences = st.lists(st.sampled_from("abcdefg"), min_size=1, max_size=7).map(" ".join)


@given(
    st.lists(sentences, min_size=1, max_size=150),
    sentences,
    st.sampled_from([0.1, 0.5, 0.8]),
    st.booleans(),
)
def test_the_lookup_finds_what_a_full_scan_does(sources, query, threshold, other):
    match = Memory((source, source.upper()) for source in sources).nearest(query, threshold, other)
    scores = [
        Levenshtein.normalized_similarity(query.split(), s.split())
        for s in sources
        if not other or s != query
    ]
    best = max(scores, default=0)
    assert (match.score if match else None) == (
        pytest.approx(best, abs=1e-4) if best >= threshold - 1e-9 else None
    )
    assert match is None or match.target == match.source.upper()


def test_a_match_takes_the_new_sources_spans_and_names():
    match = Match("set --foo to 2.5 in %s after 7", "met --foo à 2,5 dans %s après 7", 0.6)
    assert (
        draft_from(match, "set --bar to 2.5 in %d after 90") == "met --bar à 2,5 dans %d après 90"
    )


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
    assert_refused(
        natlev("translate", raw_models["fertility"], *flags[:2], check=False), "Levenshtein"
    )


def test_memory_drafts_are_the_nearest_other_pairs(tmp_path):
    write(tmp_path / "train.en", ["a b c", "a b d", "x y z"])
    write(tmp_path / "train.de", ["A B C", "A B D", "X Y Z"])
    write(tmp_path / "valid.en", ["x y w"])
    write(tmp_path / "valid.de", ["X Y W"])
    prepare(tmp_path, tmp_path / "data", "--bpe", "none", "--memory-drafts")
    folder = DataFolder(tmp_path / "data")
    drafts = [
        [*map(folder.as_text, folder.read(s, "memory")[0].block(0, 9).sentences())]
        for s in ("train", "valid")
    ]
    assert drafts == [["A B D", "A B C", ""], ["X Y Z"]]


def test_a_term_is_never_glued_to_a_neighbour():
    output = Output("", "cas d'ESB", None)
    output.replace_word((4, 6), "cachés")
    assert output.render() == "cas cachés ESB"
