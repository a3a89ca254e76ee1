"""fairseq's dictionary file, without the seconds that importing fairseq takes."""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path

from ..errors import NatlevError
from ..symbols import CONTROL_SYMBOLS, UNK
from ..text.reader import read_whole_lines

_SIZE_MULTIPLE = 8  # as in fairseq-preprocess: it suits tensor cores


def fingerprint(symbols: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(symbols).encode()).hexdigest()[:16]


class Vocabulary:
    def __init__(self, counts: Mapping[str, int]) -> None:
        self.counts = dict(counts)
        self.symbols = [*CONTROL_SYMBOLS, *counts]
        self.ids = {symbol: index for index, symbol in enumerate(counts, len(CONTROL_SYMBOLS))}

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
        counts: dict[str, int] = {}
        for number, line in read_whole_lines(path):
            if not line.strip():
                continue
            symbol, _, count = line.rstrip().rpartition(" ")
            if not symbol or not count.isdecimal() or len(count) > 20:
                raise NatlevError(f"{path}, line {number}: expected a token and its count")
            if symbol in counts or symbol in CONTROL_SYMBOLS:
                raise NatlevError(f"{path}, line {number}: {symbol!r} is there twice")
            counts[symbol] = int(count)
        if not counts:
            raise NatlevError(f"{path}: the dictionary is empty")
        return cls(counts)

    def write(self, path: Path) -> None:
        path.write_text("".join(f"{s} {count}\n" for s, count in self.counts.items()), "utf-8")

    def encode(self, tokens: Iterable[str]) -> list[int]:
        return [self.ids.get(token, UNK) for token in tokens]
