"""The one reader behind every `natlev` command. docs/input.md lists what it accepts."""

import codecs
import functools
import io
import itertools
import json
import os
import re
import sys
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from xopen import xopen

from ..errors import NatlevError

MAX_LINE_CHARACTERS = 100_000
STDIN = "-"
_CHUNK_BYTES = 1 << 16
_MARKED_CODECS = ("utf-8-sig", "utf-16", "utf-32")
# Soft hyphens and zero-width spaces. Joiners and direction marks only do something outside Latin.
_INVISIBLE = re.compile("[\xad\u200b\u2060\ufeff]|(?<![^ -\u024f])[\u200c-\u200f]+(?![^ -\u024f])")

Line = str | None
"""A line as written, without its ending. None stands for one over MAX_LINE_CHARACTERS."""


class Copy(NamedTuple):
    """A pipe's content saved in a file. Messages still name the pipe."""

    file: Path
    name: str


Source = str | Path | Copy


def _mark_bad_byte(error: Any) -> tuple[str, int]:
    """No text holds a NUL, so one can flag the byte until its line's number is known."""
    return f"\0{error.object[error.start]:02X}", error.end


codecs.register_error("natlev-mark", _mark_bad_byte)


def clean(line: str) -> str:
    """NFC, without invisible characters, and with single spaces between words only."""
    if not line.isascii():
        line = unicodedata.normalize("NFC", _INVISIBLE.sub("", line))
    return " ".join(line.split())


def name_of(path: Source) -> str:
    if isinstance(path, Copy):
        return path.name
    return "standard input" if path == STDIN else str(path)


@contextmanager
def open_bytes(path: Source) -> Iterator[Any]:
    """A file or STDIN, decompressed. xopen gets no name, so it goes by the content."""
    file = path.file if isinstance(path, Copy) else path
    try:
        handle = os.dup(sys.stdin.fileno()) if path == STDIN else os.open(file, os.O_RDONLY)
        with open(handle, "rb", _CHUNK_BYTES) as raw, xopen(raw, "rb", threads=0) as stream:
            yield stream
    except OSError as error:
        raise NatlevError(f"{name_of(path)}: {error.strerror}") from None


def read_lines(path: Source, encoding: str | None = None) -> Iterator[Line]:
    """Each line as soon as it has arrived. A byte order mark overrules `encoding`."""
    try:
        "".encode(encoding or "utf-8")
    except LookupError:
        raise NatlevError(f"--encoding {encoding}: no such text encoding") from None
    number = 1
    with open_bytes(path) as stream:
        try:
            for line in _decoded(stream, codecs.lookup(encoding or "utf-8").name):
                yield line
                number += 1
        except Exception as error:  # each decompressor has errors of its own
            cause = getattr(error, "strerror", None)
            cause = cause or "the xz, bz2, zstd or gzip data is cut short or damaged"
            cause = str(error) if isinstance(error, NatlevError) else cause
            raise NatlevError(f"{name_of(path)}, line {number}: {cause}") from None


def _decoded(stream: Any, codec: str) -> Iterator[Line]:
    head = stream.peek(_CHUNK_BYTES)
    if json.detect_encoding(head) in _MARKED_CODECS:
        codec = json.detect_encoding(head)
    elif codec.startswith(("utf-16", "utf-32")):
        # One --encoding serves all of a command's files, and a wide line ending holds a NUL.
        codec = ("-".join([*codec.split("-"), "le"][:3])) if b"\0" in head else "utf-8"
    lines = _split(io.TextIOWrapper(stream, codec, "natlev-mark", newline="\n"))
    if codec not in ("iso8859-1", "iso8859-15", "cp1252"):
        return lines
    import ftfy

    # It restores UTF-8 and Windows punctuation, but would take UTF-8's U+0085 for an ellipsis.
    return (line and ftfy.fix_encoding(line.replace("\xc2\x85", " ")) for line in lines)


def _split(text: io.TextIOWrapper) -> Iterator[Line]:
    """Lines end with LF or CRLF, or with CR in a file that has no LF. Another CR is a space."""
    chunks = iter(functools.partial(text.readline, MAX_LINE_CHARACTERS + 2), "")
    first = next(chunks, "")
    ending = "\r" if "\r" in first[:-1] and not first.endswith("\n") else "\n"
    pending, overlong = "", False
    for chunk in itertools.chain([first], chunks):
        *complete, pending = (pending + chunk).split(ending)
        for line in complete:
            yield _checked(line, overlong, text.encoding)
            overlong = False
        if len(pending) > MAX_LINE_CHARACTERS + 1:
            _checked(pending, True, text.encoding)
            pending, overlong = "", True
    if pending or overlong:
        yield _checked(pending, overlong, text.encoding)


def _checked(line: str, overlong: bool, codec: str) -> Line:
    if "\0" in line:
        bad = re.search("\0([89A-F][0-9A-F])", line)
        raise NatlevError(
            f"not {codec} text (byte 0x{bad[1] if bad else '00'}); if it is text, name its "
            "encoding with --encoding (such as latin-1, gbk or utf-16-le)"
        )
    if "\n" in line:
        raise NatlevError("an LF in a file whose lines end with CR; use one line ending")
    line = line.removesuffix("\r")
    return None if overlong or len(line) > MAX_LINE_CHARACTERS else line.replace("\r", " ")


def read_whole_lines(path: Source, encoding: str | None = None) -> Iterator[tuple[int, str]]:
    """Numbered lines of a file in which an overlong line can only be damage."""
    for number, line in enumerate(read_lines(path, encoding), 1):
        if line is None:
            raise overlong_error(path, number)
        yield number, line


def overlong_error(path: Source, number: int) -> NatlevError:
    limit = f"{MAX_LINE_CHARACTERS:,} characters"
    return NatlevError(f"{name_of(path)}, line {number}: longer than the limit of {limit}")


def count_to_last_text(lines: Iterator[Line]) -> int:
    """How many lines there are, leaving out blank ones at the end."""
    return max((n for n, line in enumerate(lines, 1) if line is None or clean(line)), default=0)


def read_parallel(
    paths: Sequence[Source], encoding: str | Sequence[str | None] | None = None
) -> Iterator[tuple[Line, ...]]:
    """The files' lines side by side. Raises at the end if one has text that another lacks."""
    ended: Any = object()
    encodings = [encoding] * len(paths) if isinstance(encoding, str | None) else encoding
    readers = list(map(read_lines, paths, encodings))
    for done, row in enumerate(itertools.zip_longest(*readers, fillvalue=ended)):
        if ended not in row:
            yield row
            continue
        counts = [
            done + (line is not ended and count_to_last_text(itertools.chain([line], rest)))
            for line, rest in zip(row, readers, strict=True)
        ]
        if max(counts) > done:
            sizes = (f"{name_of(p)} has {count}" for p, count in zip(paths, counts, strict=True))
            raise NatlevError(f"unequal line counts: {', '.join(sizes)}")
        return


def read_texts(paths: Sequence[Source], encoding: str | None = None) -> list[list[str]]:
    """Small parallel files, such as a valid set, as a list of cleaned lines for each."""
    texts: list[list[str]] = [[] for _ in paths]
    for number, row in enumerate(read_parallel(paths, encoding), 1):
        for path, text, line in zip(paths, texts, row, strict=True):
            if line is None:
                raise overlong_error(path, number)
            text.append(clean(line))
    return texts
