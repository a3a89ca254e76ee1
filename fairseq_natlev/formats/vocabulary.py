"""fairseq's dictionary file, without the seconds that importing fairseq takes."""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from ..messages import NatlevError
from ..symbols import CONTROL_SYMBOLS, UNK
from ..text.reader import read_whole_lines

_OVERWRITE = " #fairseq:overwrite"
_SIZE_MULTIPLE = 8  # as in fairseq-preprocess: it suits tensor cores


def fingerprint(symbols: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(symbols).encode()).hexdigest()[:16]


def fingerprints(symbols: Sequence[str]) -> set[str]:
    """Ours, and that of the same file as fairseq reads it if it has a byte order mark."""
    first = len(CONTROL_SYMBOLS)
    plain = symbols[first].removeprefix("\ufeff")
    return {
        fingerprint([*symbols[:first], mark + plain, *symbols[first + 1 :]])
        for mark in ("", "\ufeff")
    }


class Vocabulary:
    """A token may have several rows, as `#fairseq:overwrite` allows. Text gets the last one."""

    def __init__(self, counts: Mapping[str, int] | Iterable[tuple[str, int]]) -> None:
        self.rows = list(counts.items() if isinstance(counts, Mapping) else counts)
        self.counts = dict(self.rows)
        self.symbols = [*CONTROL_SYMBOLS, *(symbol for symbol, _ in self.rows)]
        self.ids = {s: index for index, (s, _) in enumerate(self.rows, len(CONTROL_SYMBOLS))}

    def __len__(self) -> int:
        return len(self.symbols)

    @classmethod
    def from_counts(cls, counts: Mapping[str, int]) -> "Vocabulary":
        ordered = dict(sorted(counts.items(), key=lambda entry: (-entry[1], entry[0])))
        filler = 0
        while (len(ordered) + len(CONTROL_SYMBOLS)) % _SIZE_MULTIPLE:
            ordered.setdefault(f"madeupword{filler:04d}", 0)
            filler += 1
        return cls(ordered)

    @classmethod
    def read(cls, path: str | Path) -> "Vocabulary":
        rows = []
        seen = set(CONTROL_SYMBOLS)
        for number, line in read_whole_lines(path):
            if not (line := line.rstrip()):
                continue
            symbol, _, count = line.removesuffix(_OVERWRITE).rpartition(" ")
            if not symbol or not count.removeprefix("-").isdecimal() or len(count) > 20:
                cause = _looks_like(line) or "expected a token and its count"
                raise NatlevError(f"{path}, line {number}: {cause}")
            if symbol in seen and not line.endswith(_OVERWRITE):
                raise NatlevError(f"{path}, line {number}: {symbol!r} is there twice")
            seen.add(symbol)
            rows.append((symbol, int(count)))
        if not rows:
            raise NatlevError(f"{path}: the dictionary is empty")
        if all(" " in symbol for symbol, _ in rows):
            raise NatlevError(f"{path}: looks like BPE codes, not like a dictionary")
        return cls(rows)

    def write(self, path: Path) -> None:
        lines = []
        seen = set(CONTROL_SYMBOLS)
        for symbol, count in self.rows:
            lines.append(f"{symbol} {count}{_OVERWRITE * (symbol in seen)}\n")
            seen.add(symbol)
        path.write_text("".join(lines), "utf-8")

    def frequencies(self) -> list[int]:
        """A positive weight for each id."""
        return [1] * len(CONTROL_SYMBOLS) + [1 + max(count, 0) for _, count in self.rows]

    @property
    def is_lowercase(self) -> bool:
        """Whether it has letters that could be capitals, and none is."""
        letters = "".join(s for s, _ in self.rows if not s.startswith(("<0x", "madeupword")))
        return letters == letters.lower() != letters.upper()

    def encode(self, tokens: Iterable[str]) -> list[int]:
        return [self.ids.get(token, UNK) for token in tokens]


def _looks_like(line: str) -> str | None:
    if line.startswith("#version"):
        return "looks like BPE codes, not like a dictionary"
    if re.fullmatch(r"\S+\t[-\d.e]+", line):
        return "looks like a SentencePiece .vocab; a dictionary has a space before each count"
    return None
