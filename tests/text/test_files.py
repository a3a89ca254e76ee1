"""Files as people save them, and files that are not what a flag asks for."""

import bz2
import gzip
import lzma
import os
import shutil
import sys
import threading

import pytest
from commands import (
    assert_fairseq_refused,
    assert_refused,
    contents,
    lines_of,
    natlev,
    prepare,
    spawn,
    text_of,
    train,
    write,
)
from messy import CLEAN, LINES
from xopen import xopen

from fairseq_natlev import NatlevError, Translator
from fairseq_natlev.formats.vocabulary import Vocabulary
from fairseq_natlev.text import reader
from fairseq_natlev.text.bpe import read_merges


def read(path, content, encoding=None):
    path.write_bytes(content)
    return list(reader.read_lines(path, encoding))


@pytest.mark.parametrize(
    ("content", "encoding", "text"),
    [
        ("学习".encode("gbk"), "gbk", "学习"),  # these bytes are also valid UTF-8
        ("„Grüße“ \u2013 5 €".encode("cp1252"), "cp1252", "„Grüße“ \u2013 5 €"),
        ("schön\nGrüße".encode("latin-1"), "latin-1", "schön\nGrüße"),
    ],
)
def test_a_named_encoding_gives_the_right_text(tmp_path, content, encoding, text):
    assert read(tmp_path / "text", content, encoding) == text.split("\n")


def test_the_error_shows_the_byte(tmp_path):
    with pytest.raises(NatlevError, match=r"line 2: .*0xFC"):
        read(tmp_path / "text", "schön\n".encode() + b"Gr\xfcn\n")


def test_every_compression_whatever_the_name(tmp_path):
    with xopen(tmp_path / "text.zst", "wb", threads=0) as stream:
        stream.write(CLEAN.encode())
    zstd = (tmp_path / "text.zst").read_bytes()
    for content in (lzma.compress(CLEAN.encode()), bz2.compress(CLEAN.encode()), zstd):
        assert read(tmp_path / "text.gz", content) == LINES
        with pytest.raises(NatlevError, match="cut short"):
            read(tmp_path / "text", content[:-8])


def test_blank_lines_at_the_end_of_one_side(tmp_path):
    plain = write(tmp_path / "a", LINES)
    padded = write(tmp_path / "b", [*LINES, "", " "])
    assert reader.read_texts([plain, padded]) == reader.read_texts([padded, plain]) == [LINES] * 2
    with pytest.raises(NatlevError, match=r"a has 3, .*b has 5"):
        reader.read_texts([plain, write(padded, [*LINES, "", "more", ""])])


def test_invisible_characters_go_and_joiners_stay():
    assert reader.clean("be\xadach a\u200b b\u200dc") == "beach a bc"
    assert reader.clean("\u200b \u200d") == ""
    for needed in ("\u0645\u06cc\u200c\u0631\u0648\u0645", "\U0001f469\u200d\U0001f4bb"):
        assert reader.clean(needed) == needed


@pytest.mark.parametrize(
    ("read", "lines", "looks"),
    [
        (read_merges, ["the 9", "cat -5"], "a dictionary"),
        (read_merges, ["<unk>\t0", "\u2581the\t-1.5"], "SentencePiece .vocab"),
        (read_merges, ["#version: 0.2", "\u0120 t", "h e"], "merges.txt"),
        (Vocabulary.read, ["t h 9", "th e</w> 8"], "BPE codes"),
        (Vocabulary.read, ["#version: 0.2", "t h"], "BPE codes"),
        (Vocabulary.read, ["<unk>\t0"], "SentencePiece .vocab"),
    ],
)
def test_another_kind_of_file_is_named(tmp_path, read, lines, looks):
    with pytest.raises(NatlevError, match=f"looks like .*{looks}"):
        read(write(tmp_path / "file", lines))


def test_a_dictionary_that_fairseq_trains_with_also_exports(data, tmp_path):
    copy = shutil.copytree(data, tmp_path / "da:ta")
    first, second, *rest = lines_of(data / "dict.en.txt")
    lines = [f"\ufeff{first}", f"{second.split()[0]} -2", *rest, "<unk> 0 #fairseq:overwrite"]
    for path in copy.glob("dict.*"):
        write(path, lines)
    train(copy, "fertility", tmp_path / "a:b", 1, "--disable-validation")
    natlev(
        "export", copy, "--path", tmp_path / "a:b/checkpoint_last.pt", "--destdir", tmp_path / "c:d"
    )
    symbols = Translator.load(str(tmp_path / "c:d")).folder.vocabularies[1].symbols
    assert (symbols[4], symbols[-1], len(symbols)) == (first.split()[0], "<unk>", len(lines) + 4)


def test_word_links_are_spread_over_subwords(tmp_path):
    write(tmp_path / "train.en", ["ab c"] * 4)
    write(tmp_path / "train.de", ["x yzw"] * 4)
    prepare(tmp_path, tmp_path / "data", "--bpe-codes", write(tmp_path / "codes", ["q r</w> 1"]))
    links = write(tmp_path / "links", ["1-0 0-1"] * 4 + [""])
    result = natlev("align", tmp_path / "data", "--links", links, "--write-links", tmp_path / "out")
    assert "links words" in result.err
    assert lines_of(tmp_path / "out") == ["2-0 0-1 0-2 1-3"] * 4
    assert contents(tmp_path / "data")["fertilities/train.fertility.bin"][:6] == b"\2\0\1\0\1\0"


def test_warnings_for_a_glossary_as_terms_and_a_draft_without_a_source(raw_models, tmp_path):
    model = raw_models["levenshtein"]
    terms = write(tmp_path / "terms", ["dog\thund", "cat\tkatze"])
    assert "--glossary" in natlev("translate", model, "--terms", terms, stdin="A cat.\nA dog.").err
    assert_refused(
        natlev("translate", model, "--terms", terms, stdin="A.", check=False), "--glossary"
    )
    result = natlev("translate", model, "--drafts", terms, stdin="A cat.\n\n")
    assert "line 2: the source is empty" in result.err
    assert "--glossary" not in result.err


def test_two_fifos_from_one_writer(raw_models, tmp_path):
    names = (tmp_path / "input", tmp_path / "drafts")
    lines = ["", " " * 40_000] * 3
    for name in names:
        os.mkfifo(name)

    def feed():
        with names[1].open("w") as second, names[0].open("w") as first:
            for line in lines:
                print(line, file=second, flush=True)
                print(line, file=first, flush=True)

    threading.Thread(target=feed, daemon=True).start()
    result = natlev(
        "translate", raw_models["levenshtein"], "--input", names[0], "--drafts", names[1]
    )
    assert result.out == text_of([""] * 6)


def test_an_open_quote_in_a_large_csv_is_one_line(raw_models, tmp_path):
    terms = write(tmp_path / "terms.csv", ["dog,Hund", '"cat,Katze', *["mouse,Maus"] * 20_000])
    result = natlev("translate", raw_models["fertility"], "--glossary", terms, check=False)
    assert_refused(result, "terms.csv", "2", "quote")


def test_a_lone_surrogate_is_refused(raw_models):
    with pytest.raises(NatlevError, match="surrogate"):
        Translator.load(raw_models["fertility"]).translate(["The \ud800 dog."])


def test_a_tmx_full_of_other_elements_needs_little_memory(raw_models, tmp_path):
    unit = '<tu><tuv xml:lang="en"><seg>A.</seg></tuv><tuv xml:lang="de"><seg>B.</seg></tuv></tu>'
    content = "<tmx><body>" + '<x a="1"/>' * 1_500_000 + f"{unit}</body></tmx>"
    (tmp_path / "memory.tmx.gz").write_bytes(gzip.compress(content.encode(), 1))
    command = (
        "natlev",
        "translate",
        raw_models["levenshtein"],
        "--memory",
        tmp_path / "memory.tmx.gz",
    )
    measured = """import os, sys
child = os.spawnvp(os.P_NOWAIT, "natlev", sys.argv[1:])
print(os.wait4(child, 0)[2].ru_maxrss)"""
    text, kilobytes = spawn(sys.executable, "-c", measured, *command, input="A.\n").lines
    assert text == "B."
    assert int(kilobytes) < 300_000


def test_raw_datasets_ask_for_their_languages(data, corpus, tmp_path):
    for path in [*data.glob("dict.*"), *corpus.glob("train.*")]:
        shutil.copy(path, tmp_path / path.name.replace("train.", "train.en-de."))
    result = train(
        tmp_path, "levenshtein", tmp_path / "out", 1, "--dataset-impl", "raw", check=False
    )
    assert_fairseq_refused(result, "-s", "-t")
