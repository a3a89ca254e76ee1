"""One split on its way through `prepare`'s three passes, kept on disk between them."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ..errors import NatlevError
from ..progress import note, progress
from ..store.binarized import BinarizedWriter
from ..store.folder import Folder
from ..store.vocabulary import Vocabulary
from ..symbols import UNK
from ..text.reader import clean, overlong_error, read_parallel
from ..text.tokenizer import Tokenizer
from .memory_drafts import MemoryDrafts

Row = tuple[int, list[list[str]]]
"""A line's number from 0, and its source, target and perhaps draft, as words or tokens."""


class Split:
    """Only training drops pairs."""

    def __init__(self, name: str, scratch: Path, max_length: int) -> None:
        self.name, self.max_length, self.is_training = name, max_length, name == "train"
        self.words, self.tokens = scratch / "words", scratch / "tokens"
        self.size = 0
        self.counts: list[Counter[str]] = []
        """Of the source and the target. Drafts do not change the dictionary."""
        self.dropped: dict[int, str] = {}
        self.references: list[str] = []

    def tokenize(
        self,
        paths: list[Path],
        encodings: Sequence[str | None],
        tokenizers: Sequence[Tokenizer],
        drafts: MemoryDrafts | None,
    ) -> None:
        def rows() -> Iterator[Row]:
            for number, read in enumerate(
                progress(f"reading {self.name}", read_parallel(paths, encodings))
            ):
                if None in read and not self.is_training:
                    raise overlong_error(paths[read.index(None)], number + 1)
                lines = [clean(line or "") for line in read]
                if self.is_training and (None in read or not all(lines[:2])):
                    self.dropped[number] = "overlong" if None in read else "empty"
                    continue
                if not self.is_training:
                    self.references.append(lines[1])
                if drafts is not None:
                    lines.append(drafts.draft(lines[0], self.is_training))
                yield (
                    number,
                    [tokenizers[side > 0].tokenize(line) for side, line in enumerate(lines)],
                )

        self._store(rows(), self.words)
        if self.size == 0:
            raise NatlevError(f"{paths[0]}: holds no usable sentence pair")

    def sentences(self) -> Iterator[str]:
        return (" ".join(side) for _, row in self._load(self.words, "learning") for side in row[:2])

    def segment(self, tokenizers: Sequence[Tokenizer]) -> None:
        def rows() -> Iterator[Row]:
            for number, sides in self._load(self.words, "segmenting"):
                row = [tokenizers[side > 0].segment(words) for side, words in enumerate(sides)]
                if self.is_training and max(map(len, row)) > self.max_length:
                    self.dropped[number] = "overlong"
                else:
                    yield number, row

        self._store(rows(), self.tokens)
        if self.size == 0:
            raise NatlevError(f"every pair is over --max-length {self.max_length}")

    def binarize(
        self,
        path: Path,
        record: dict[str, Any],
        languages: list[str],
        vocabularies: Sequence[Vocabulary],
    ) -> dict[str, Any]:
        """Returns the split's entry in the record."""
        folder, size = Folder(path, *languages[:2]), max(map(len, vocabularies))
        folder.record = record
        tokens = unknown = 0
        with ExitStack() as stack:
            prefixes = (folder.prefix(self.name, language) for language in languages)
            writers = [stack.enter_context(BinarizedWriter(prefix, size)) for prefix in prefixes]
            for _, row in self._load(self.tokens, "binarising"):
                for side, writer in enumerate(writers):
                    ids = vocabularies[side > 0].encode(row[side])
                    writer.add(ids)
                    tokens, unknown = tokens + len(ids), unknown + ids.count(UNK)
        dropped = Counter(self.dropped.values())
        drops = "".join(f"; dropped {count} {reason}" for reason, count in dropped.items())
        note(
            f"{self.name}: {self.size} pairs, {unknown / max(tokens, 1):.2%} unknown tokens{drops}"
        )
        facts = {"pairs": self.size, "tokens": tokens, "unknown": unknown, "dropped": dropped}
        if self.dropped:
            folder.dropped_path.write_text(json.dumps(sorted(self.dropped)))
        if self.is_training:
            return facts
        pairs = enumerate(zip(self.references, folder.references(self.name), strict=True))
        if respelled := {number: raw for number, (raw, spelled) in pairs if raw != spelled}:
            folder.respelled_path(self.name).write_text(json.dumps(respelled))
        return facts | {"exact_references": True}

    def _store(self, rows: Iterator[Row], path: Path) -> None:
        size, counts = 0, [Counter[str](), Counter[str]()]
        with path.open("w", encoding="utf-8") as stream:
            for number, row in rows:
                print(number, *map(" ".join, row), sep="\t", file=stream)
                for count, side in zip(counts, row, strict=False):
                    count.update(side)
                size += 1
        self.size, self.counts = size, counts

    def _load(self, path: Path, doing: str) -> Iterator[Row]:
        with path.open(encoding="utf-8") as stream:
            for line in progress(f"{doing} {self.name}", stream, self.size):
                number, *sides = line.split("\t")
                yield int(number), [side.split() for side in sides]
