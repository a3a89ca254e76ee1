"""Files as people save them, and files that are not what a flag asks for."""

import bz2
import lzma

import pytest
from commands import (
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


def test_a_lone_surrogate_is_refused(raw_models):
    with pytest.raises(NatlevError, match="surrogate"):
        Translator.load(raw_models["fertility"]).translate(["The \ud800 dog."])
