import gzip
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st
from messy import LINES, REFUSED, SAME

from fairseq_natlev import NatlevError
from fairseq_natlev.text import reader

INVISIBLE = "\xad\u200b\u200c\u200d\u200e\u200f\u2060\ufeff"


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("reader") / "text"

    def read(content, encoding=None):
        path.write_bytes(content)
        return [line and reader.clean(line) for line in reader.read_lines(path, encoding)]

    return read


@pytest.mark.parametrize("chunk", [4, 5, 1 << 16])
@pytest.mark.parametrize("name", SAME)
def test_same_as_the_clean_file(read, name, chunk, monkeypatch):
    monkeypatch.setattr(reader, "_CHUNK_BYTES", 1 << 16 if "gzip" in name else chunk)
    assert read(SAME[name]) == LINES


@pytest.mark.parametrize("encoding", REFUSED)
def test_other_encodings_are_refused_until_named(read, encoding):
    with pytest.raises(NatlevError, match=r"line \d.*--encoding"):
        read(REFUSED[encoding])
    assert read(REFUSED[encoding], encoding) == LINES


def test_a_named_encoding_is_obeyed_exactly(read):
    assert read("世界".encode("utf-16-le"), "utf-16-le") == ["世界"]
    assert read("Ã©".encode("latin-1"), "latin-1") == ["Ã©"]
    assert read("é".encode("utf-8-sig"), "utf-8") == ["é"]


def test_errors_name_the_line(read):
    with pytest.raises(NatlevError, match="line 20001: not utf-16"):
        read("word\n".encode("utf-16") + "word\n".encode("utf-16-le") * 19_999 + b"\0\xdc" * 9)
    with pytest.raises(NatlevError, match="line 50001"):
        read(b"word\n" * 50_000 + b"caf\xe9\n")
    with pytest.raises(NatlevError, match="gzip data is cut"):
        read(gzip.compress(b"word\n" * 99)[:-9])
    with pytest.raises(NatlevError, match="no such text encoding"):
        read(b"word\n", "klingon")


def test_a_last_byte_that_could_start_utf8(read):
    assert read("café".encode("latin-1"), "latin-1") == ["café"]


def test_large_file_with_cr_endings(read):
    assert read(b"some words\r" * 30_000) == ["some words"] * 30_000


def test_overlong_lines_keep_their_place(read):
    limit = reader.MAX_LINE_CHARACTERS
    content = b"x" * 5 * limit + b"\na\n" + b"y" * limit + b"\r\n" + b"z" * (limit + 1)
    assert read(content) == [None, "a", "y" * limit, None]


@given(st.lists(st.text(st.characters(exclude_characters=f"\0\n{INVISIBLE}", codec="utf-8"))))
def test_any_text_keeps_its_lines_and_words(read, lines):
    content = "".join(f" {line}\n" for line in lines)
    expected = [unicodedata.normalize("NFC", line).split() for line in lines]
    for encoded in (content.encode(), content.encode("utf-16"), gzip.compress(content.encode())):
        assert [line.split() for line in read(encoded)] == expected


@given(
    st.sampled_from([b"", b"\x1f\x8b", b"\xff\xfe", b"\xef\xbb\xbf"]),
    st.binary(),
    st.sampled_from([None, "latin-1", "utf-16", "shift-jis"]),
)
def test_any_bytes_give_lines_or_a_clear_error(read, start, rest, encoding):
    try:
        assert all("\n" not in line and "\0" not in line for line in read(start + rest, encoding))
    except NatlevError as error:
        assert ", line " in str(error)
