"""The one reader behind every `natlev` command. docs/input.md lists what it accepts."""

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

from ..messages import NatlevError

MAX_LINE_CHARACTERS = 100_000
STDIN = "-"
_CHUNK_BYTES = 1 << 16
_MARKED_CODECS = ("utf-8-sig", "utf-16", "utf-32")
# No text holds a NUL or half a surrogate pair. Bytes that do not decode become the latter.
LONE_SURROGATE = re.compile("[\ud800-\udfff]")
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")
# Soft hyphens and zero-width spaces. Joiners and direction marks only do something outside Latin.
_INVISIBLE = re.compile("[\xad\u200b\u2060\ufeff]|(?<![^ -\u024f])[\u200c-\u200f]+(?![^ -\u024f])")

Line = str | None
"""A line as written, without its ending. None stands for one over MAX_LINE_CHARACTERS."""


class Copy(NamedTuple):
    """A pipe's content saved in a file. Messages still name the pipe."""

    file: Path
    name: str


Source = str | Path | Copy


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


def marked_codec(start: bytes) -> str | None:
    """The codec that a byte order mark names. It keeps the mark, so text encodes as it came."""
    codecs = ("utf-8", "utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")
    return next((codec for codec in codecs if start.startswith("\ufeff".encode(codec))), None)


def read_lines(path: Source, encoding: str | None = None) -> Iterator[Line]:
    """Each line as soon as it has arrived, in `encoding`, or else UTF-8 or a byte order mark's."""
    try:
        "".encode(encoding or "utf-8")
    except LookupError:
        raise NatlevError(f"--encoding {encoding}: no such text encoding") from None
    number = 1
    with open_bytes(path) as stream:
        try:
            marked = json.detect_encoding(stream.peek(4))
            codec = encoding or (marked if marked in _MARKED_CODECS else "utf-8")
            for line in _split(io.TextIOWrapper(stream, codec, "surrogateescape", newline="\n")):
                yield line and line.removeprefix("\ufeff")
                number += 1
            return
        except UnicodeDecodeError as error:  # a wide encoding's bad bytes cannot be escaped
            number += error.object[: error.start].decode(error.encoding, "ignore").count("\n")
            cause = _not_text(codec, f"byte 0x{error.object[error.start]:02X}")
        except UnicodeError as error:
            cause = _not_text(codec, str(error))
        except NatlevError as error:
            cause = str(error)
        except Exception as error:  # each decompressor has errors of its own
            damage = "the xz, bz2, zstd or gzip data is cut short or damaged"
            cause = getattr(error, "strerror", None) or damage
        raise NatlevError(f"{name_of(path)}, line {number}: {cause}")


def _not_text(codec: str, detail: str) -> str:
    return (
        f"not {codec} text ({detail}); if it is text, name its encoding with --encoding (such as "
        "latin-1, gbk or utf-16-le)"
    )


def _split(text: io.TextIOWrapper) -> Iterator[Line]:
    """Lines end with LF or CRLF, or with CR in a file that has no LF. Another CR is a space."""
    chunks = iter(functools.partial(text.readline, MAX_LINE_CHARACTERS + 2), "")
    first = next(chunks, "")
    ending = "\r" if "\r" in first[:-1] and not first.endswith("\n") else "\n"
    pending = ""
    overlong = False
    for chunk in itertools.chain([first], chunks):
        *complete, pending = (pending + chunk).split(ending)
        for line in complete:
            yield _checked(line, overlong, text.encoding)
            overlong = False
        if len(pending) > MAX_LINE_CHARACTERS + 1:
            _checked(pending, True, text.encoding)
            pending = ""
            overlong = True
    if pending or overlong:
        yield _checked(pending, overlong, text.encoding)


def _checked(line: str, overlong: bool, codec: str) -> Line:
    if bad := _NOT_TEXT.search(line):
        raise NatlevError(_not_text(codec, f"byte 0x{ord(bad[0]) % 256:02X}"))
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
