"""The one reader behind every `natlev` command. docs/input.md lists what it accepts."""

import codecs
import gzip
import io
import itertools
import sys
import unicodedata
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import NatlevError

MAX_LINE_CHARACTERS = 100_000
STDIN = "-"
_CHUNK_BYTES = 1 << 16
# Longest first: UTF-32's mark starts with UTF-16's.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}

Line = str | None
"""A line as written, without its ending. None stands for one over MAX_LINE_CHARACTERS."""


class Copy(NamedTuple):
    """A pipe's content saved in a file. Messages still name the pipe."""

    file: Path
    name: str


Source = str | Path | Copy


class _Unreadable(Exception):
    """The cause, before the line number is known."""


def clean(line: str) -> str:
    """NFC, with every kind of white space as one space and none at the ends."""
    return " ".join(unicodedata.normalize("NFC", line.replace("\ufeff", "")).split())


def name_of(path: Source) -> str:
    if isinstance(path, Copy):
        return path.name
    return "standard input" if path == STDIN else str(path)


def read_blocks(path: Source, encoding: str | None = None) -> Iterator[list[Line]]:
    """The lines of a file or of STDIN, in blocks of as many as have arrived.

    `encoding` is for a file that has no byte order mark and is not UTF-8.
    """
    if encoding is not None:
        try:
            "".encode(encoding)
        except LookupError:
            raise NatlevError(f"--encoding {encoding}: no such text encoding") from None
    splitter, file = _LineSplitter(), path.file if isinstance(path, Copy) else path
    try:
        with ExitStack() as stack:
            stream = sys.stdin.buffer if path == STDIN else stack.enter_context(open(file, "rb"))
            for text in _decode(_chunks(stream), encoding):
                if lines := splitter.feed(text):
                    yield lines
            if lines := splitter.finish():
                yield lines
    except _Unreadable as cause:
        raise NatlevError(f"{name_of(path)}, line {splitter.line_number()}: {cause}") from None
    except OSError as error:
        raise NatlevError(f"{name_of(path)}: {error.strerror}") from None


def read_lines(path: Source, encoding: str | None = None) -> Iterator[Line]:
    return itertools.chain.from_iterable(read_blocks(path, encoding))


def read_whole_lines(path: Source, encoding: str | None = None) -> Iterator[tuple[int, str]]:
    """Numbered lines of a file in which an overlong line can only be damage."""
    for number, line in enumerate(read_lines(path, encoding), 1):
        if line is None:
            raise overlong_error(path, number)
        yield number, line


def overlong_error(path: Source, number: int) -> NatlevError:
    limit = f"{MAX_LINE_CHARACTERS:,} characters"
    return NatlevError(f"{name_of(path)}, line {number}: longer than the limit of {limit}")


def unequal_error(paths: Sequence[Source], counts: Sequence[int]) -> NatlevError:
    sizes = (f"{name_of(path)} has {count}" for path, count in zip(paths, counts, strict=True))
    return NatlevError(f"unequal line counts: {', '.join(sizes)}")


def read_parallel(
    paths: Sequence[Source], encoding: str | None = None
) -> Iterator[tuple[Line, ...]]:
    """The files' lines side by side. Raises at the end if they are not equally many."""
    ended: Any = object()
    readers = [read_lines(path, encoding) for path in paths]
    for done, row in enumerate(itertools.zip_longest(*readers, fillvalue=ended)):
        if ended in row:
            rest = zip(row, readers, strict=True)
            counts = [done + (line is not ended) + sum(1 for _ in lines) for line, lines in rest]
            raise unequal_error(paths, counts)
        yield row


class _Rejoined(io.RawIOBase):
    """A stream with the bytes put back that were read to recognise it."""

    def __init__(self, head: bytes, rest: Any) -> None:
        self.head, self.rest = head, rest

    def read(self, size: int = _CHUNK_BYTES) -> bytes:
        part, self.head = self.head[:size], self.head[size:]
        return part or self.rest.read1(size)


def _chunks(stream: Any) -> Iterator[bytes]:
    head = stream.read1(_CHUNK_BYTES)
    while len(head) < 4 and b"\n" not in head and (more := stream.read1(_CHUNK_BYTES)):
        head += more
    rejoined = _Rejoined(head, stream)
    read = gzip.GzipFile(fileobj=rejoined).read1 if head[:2] == b"\x1f\x8b" else rejoined.read
    try:
        while chunk := read(_CHUNK_BYTES):
            yield chunk
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise _Unreadable("the gzip data is cut short or damaged") from None


def _choose_encoding(chunk: bytes, is_first: bool, fallback: str | None) -> str | None:
    """None while the file has shown only plain ASCII, which settles nothing."""
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if is_first and chunk.startswith(mark):
            return encoding
    if fallback is None:
        return "utf-8"
    if b"\0" in chunk or (b"\x1b" in chunk and chunk.isascii()):  # UTF-16, UTF-32 or ISO 2022
        return fallback
    if chunk.isascii():
        return None
    # One --encoding serves all of a command's files, and must not garble those in UTF-8.
    try:
        text = codecs.getincrementaldecoder("utf-8")().decode(chunk)
    except UnicodeDecodeError:
        return fallback
    return None if text.isascii() else "utf-8"


def _decode(chunks: Iterator[bytes], fallback: str | None) -> Iterator[str]:
    encoding, decoder, held = None, None, b""
    for index, arrived in enumerate(itertools.chain(chunks, [b""])):
        chunk, held = held + arrived, b""
        if decoder is None:
            encoding = _choose_encoding(chunk, index == 0, fallback)
            if encoding is None and (arrived or not chunk):
                plain = chunk.decode("ascii", "ignore")
                held = chunk[len(plain) :]  # the start of a character that may be UTF-8
                yield plain
                continue
            encoding = encoding or fallback
            decoder = codecs.getincrementaldecoder(str(encoding))()
        readable = True
        try:
            text = decoder.decode(chunk, final=not arrived)
        except UnicodeDecodeError as error:
            text, readable = error.object[: error.start].decode(error.encoding, "replace"), False
        except UnicodeError:
            text, readable = "", False
        before_null, null, _ = text.partition("\0")
        yield before_null
        if null or not readable:
            raise _Unreadable(
                f"not {encoding} text; if it is text, name its encoding with --encoding "
                "(such as latin-1 or utf-16-le)"
            )


class _LineSplitter:
    """Lines end with LF or CRLF, or with CR in a file that has no LF. Another CR is a space."""

    def __init__(self) -> None:
        self.ending: str | None = None
        self.pending = ""
        self.overlong = False
        self.count = 0

    def line_number(self) -> int:
        return self.count + 1 + (self.pending.count("\r") if self.ending is None else 0)

    def feed(self, text: str) -> list[Line]:
        if self.ending == "\r" and "\n" in text:
            self.count += text.partition("\n")[0].count("\r")
            raise _Unreadable("an LF in a file whose lines end with CR; use one line ending")
        self.pending += text
        if self.ending is None and "\n" in text:
            self.ending = "\n"
        elif self.ending is None and len(self.pending) > MAX_LINE_CHARACTERS:
            self.ending = "\r" if "\r" in self.pending[:-1] else None
        *complete, self.pending = self.pending.split(self.ending or "\n")
        lines = [self._end_line(line) for line in complete]
        if len(self.pending) > MAX_LINE_CHARACTERS + 1:
            self.pending, self.overlong = self.pending[-1:], True
        return lines

    def finish(self) -> list[Line]:
        self.ending = self.ending or "\r"
        lines = self.feed("")
        return [*lines, self._end_line(self.pending)] if self.pending or self.overlong else lines

    def _end_line(self, line: str) -> Line:
        line = line.removesuffix("\r")
        overlong, self.overlong = self.overlong or len(line) > MAX_LINE_CHARACTERS, False
        self.count += 1
        return None if overlong else line.replace("\r", " ")
