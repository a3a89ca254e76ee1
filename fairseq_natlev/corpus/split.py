"""One split on its way through `prepare`'s three passes, kept on disk between them."""

import itertools
import json
import zlib
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from ..formats.binarized import BinarizedWriter
from ..formats.data_folder import DataFolder
from ..formats.destinations import own_file
from ..formats.manifests import SplitFacts
from ..messages import NatlevError, note, progress
from ..symbols import CHANGE_MARK, CONTROL_SYMBOLS, UNK
from ..text.reader import clean, overlong_error, read_parallel
from ..text.tokenizer import Tokenizer

# A weaker match teaches only to delete everything.
_LEAST_SCORE = 0.3
# A small memory repairs nothing, so one training draft in so many is the match as it is.
_UNREPAIRED = 5


class MemoryDrafts:
    def __init__(self, train: Sequence[Path], encodings: Sequence[str | None]) -> None:
        from ..localization.memory import Memory

        pairs = ([clean(line or "") for line in row] for row in read_parallel(train, encodings))
        self._memory = Memory(filter(all, pairs))

    def draft(self, source: str, is_training: bool) -> tuple[str, str]:
        """What `--memory` would start from, and its match's target. No pair matches itself."""
        match = self._memory.nearest(source, _LEAST_SCORE, other=is_training)
        if match is None:
            return "", ""
        if is_training and zlib.crc32(source.encode()) % _UNREPAIRED == 0:
            return match.target, match.target
        return self._memory.repaired(match, source).text, match.target


_MARK = CONTROL_SYMBOLS[CHANGE_MARK]  # no tokenizer gives this token


class Row(NamedTuple):
    number: int
    """The line's, from 0."""
    source: str
    """As it was given."""
    sides: list[list[str]]
    """The source, and perhaps the target and a draft with its match, as words or as tokens."""


class Split:
    """Only training drops pairs."""

    def __init__(self, name: str, scratch: Path, max_length: int, max_pairs: int | None) -> None:
        self.name = name
        self.max_length = max_length
        self.is_training = name == "train"
        self.max_pairs = max_pairs if self.is_training else None
        self.words = scratch / "words"
        self.tokens = scratch / "tokens"
        self.size = self.sides = 0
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
        takes_last: bool,
    ) -> None:
        def rows() -> Iterator[Row]:
            pairs = enumerate(read_parallel(paths, encodings[: len(paths)]))
            given = deque(pairs, self.max_pairs) if takes_last else pairs
            for number, read in progress(
                f"reading {self.name}", itertools.islice(given, self.max_pairs)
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
                    lines += drafts.draft(lines[0], self.is_training)
                words = [tokenizers[side > 0].tokenize(line) for side, line in enumerate(lines)]
                yield Row(number, lines[0], words)

        self._store(rows(), self.words)
        if self.size == 0:
            raise NatlevError(f"{paths[0]}: holds no usable sentence pair")

    def sentences(self) -> Iterator[str]:
        rows = self._load(self.words, "learning")
        return (" ".join(side) for row in rows for side in row.sides[:2])

    def segment(self, tokenizers: Sequence[Tokenizer]) -> None:
        def rows() -> Iterator[Row]:
            for row in self._load(self.words, "segmenting"):
                tokens = [
                    tokenizers[side > 0].segment(words) for side, words in enumerate(row.sides)
                ]
                if len(tokens) == 4:
                    for place in reversed(tokenizers[1].changes(tokens[2], tokens.pop())):
                        tokens[2].insert(place, _MARK)
                if self.is_training and max(map(len, tokens)) > self.max_length:
                    self.dropped[row.number] = "overlong"
                else:
                    yield row._replace(sides=tokens)

        self._store(rows(), self.tokens)
        if self.size == 0:
            raise NatlevError(f"every pair is over --max-length {self.max_length}")

    def binarize(self, folder: DataFolder, languages: list[str]) -> SplitFacts:
        size = max(map(len, folder.vocabularies))
        tokens = 0
        unknown = 0
        unknown_in_drafts = {}
        with ExitStack() as stack:
            prefixes = (folder.prefix(self.name, language) for language in languages[: self.sides])
            writers = [stack.enter_context(BinarizedWriter(prefix, size)) for prefix in prefixes]
            respelled = stack.enter_context(own_file(folder.respelled_sources_path(self.name)))
            for place, row in enumerate(self._load(self.tokens, "binarising")):
                for side, writer in enumerate(writers):
                    ids = folder.vocabularies[side > 0].encode(row.sides[side])
                    if side == 2:
                        both = zip(row.sides[side], ids, strict=True)
                        ids = [CHANGE_MARK if token == _MARK else i for token, i in both]
                    if side == 2 and UNK in ids and not self.is_training:
                        both = zip(row.sides[side], ids, strict=True)
                        unknown_in_drafts[place] = [token for token, i in both if i == UNK]
                    writer.add(ids)
                    tokens = tokens + len(ids)
                    unknown = unknown + ids.count(UNK)
                    if side == 0 and folder.as_text(ids, side) != row.source:
                        print(json.dumps([place, row.source], ensure_ascii=False), file=respelled)
        if folder.respelled_sources_path(self.name).stat().st_size == 0:
            folder.respelled_sources_path(self.name).unlink()
        if unknown_in_drafts:
            folder.unknown_drafts_path(self.name).write_text(json.dumps(unknown_in_drafts))
        dropped = Counter(self.dropped.values())
        drops = "".join(f"; dropped {count} {reason}" for reason, count in dropped.items())
        what = "pairs" if self.sides > 1 else "sources without targets, for `natlev distill`"
        note(
            f"{self.name}: {self.size} {what}, {unknown / max(tokens, 1):.2%} unknown tokens{drops}"
        )
        if self.dropped:
            folder.dropped_path.write_text(json.dumps(sorted(self.dropped)))
        if not self.is_training:
            pairs = enumerate(zip(self.references, folder.references(self.name), strict=True))
            if differing := {number: raw for number, (raw, spelled) in pairs if raw != spelled}:
                folder.respelled_path(self.name).write_text(json.dumps(differing))
        is_cut = self.size + len(self.dropped) == self.max_pairs
        return SplitFacts(self.size, dict(dropped), tokens, unknown, not self.is_training, is_cut)

    def _store(self, rows: Iterator[Row], path: Path) -> None:
        size = 0
        counts = [Counter[str](), Counter[str]()]
        with path.open("w", encoding="utf-8") as stream:
            for number, source, sides in rows:
                print(number, source, *map(" ".join, sides), sep="\t", file=stream)
                for count, side in zip(counts, sides, strict=False):
                    count.update(side)
                size = size + 1
                self.sides = len(sides)
        self.size = size
        self.counts = counts

    def _load(self, path: Path, doing: str) -> Iterator[Row]:
        with path.open(encoding="utf-8") as stream:
            for line in progress(f"{doing} {self.name}", stream, self.size):
                number, source, *sides = line.split("\t")
                yield Row(int(number), source, [side.split() for side in sides])
