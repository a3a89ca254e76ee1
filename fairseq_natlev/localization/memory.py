"""A translation memory: finding a line's nearest pair."""

import functools
import math
import re
from array import array
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from rapidfuzz import process
from rapidfuzz.distance import Levenshtein

from ..results import Match
from ..text.languages import UNSPACED
from ..text.reader import clean
from .files.entries import Entry
from .phrases import Phrases
from .repair import Repaired, repair
from .splitting import with_outer_space
from .tags import retagged, untagged, without_tags

_WORD = re.compile(f"[{UNSPACED}]|[^\\s{UNSPACED}]+")
# A word in more than this share of the sources is counted with one addition of whole rows.
_FREQUENT = 1 / 40
_FIRST_ROUND = 32
_MOST_COUNTED = 255
# Fewer pairs give links that are mostly wrong. More are aligned in parts, each when it is needed.
_FEWEST_TO_ALIGN = 200
_MOST_TO_ALIGN = 50_000


def _words(line: str) -> list[str]:
    return line.split() if line.isascii() else _WORD.findall(line)


class Memory:
    """Finds what a full scan would. The words that two sources share bound their score, so only
    the few with the highest bounds need their edit distance."""

    def __init__(self, pairs: Iterable[Sequence[Any]]) -> None:
        """Each pair is an `Entry`, or a source and a target."""
        self._rows: dict[str, int] = {}
        self._entries: list[Entry] = []
        self._groups: dict[int, dict[str, list[Entry]]] = {}
        """The entries of each source that has several, by their context or place."""
        self._disputed = set[int]()
        for pair in pairs:
            entry = Entry(*pair)
            key = untagged(pair[0])
            row = self._rows.setdefault(pair[0] if key == pair[0] else key, len(self._entries))
            if row == len(self._entries):
                self._entries.append(entry)
                continue
            first = self._entries[row]
            groups = self._groups.setdefault(row, {first.context or first.place: [first]})
            groups.setdefault(entry.context or entry.place, []).append(entry)
            if entry.target != first.target:
                self._disputed.add(row)
            if entry.date >= first.date:
                self._entries[row] = entry
        self._sources = list(self._rows)
        self._phrases = functools.lru_cache(8)(self._align)
        self._ids: dict[str, int] = {}
        words = array("i")
        lengths = array("i")
        for source in self._sources:
            ids = [self._ids.setdefault(word, len(self._ids)) for word in _words(source)]
            words.extend(ids)
            lengths.append(len(ids))
        self._words = np.asarray(words)
        self._lengths = np.asarray(lengths)
        self._starts = np.append(0, self._lengths.cumsum())
        order = self._words.argsort(kind="stable")
        self._holders = np.arange(len(lengths), dtype=np.int32).repeat(self._lengths)[order]
        counts = np.bincount(self._words, minlength=len(self._ids))
        self._first_holder = np.append(0, counts.cumsum())
        self._frequent = {
            word: np.bincount(self._holding(word), minlength=len(lengths))
            .clip(max=255)
            .astype("u1")
            for word in np.flatnonzero(counts > _FREQUENT * len(lengths)).tolist()
        }

    def _holding(self, word: int) -> np.ndarray:
        return self._holders[self._first_holder[word] : self._first_holder[word + 1]]

    def exact(
        self, source: str, context: str = "", plural: str = "", place: str = ""
    ) -> Entry | None:
        """The best entry with these words, whatever its spaces and tags."""
        if (row := self._rows.get(untagged(source))) is None:
            return None
        entry = self._best(row, source, context or place, plural)
        return entry if self._sources[row] or entry.source == source else None

    def is_disputed(self, source: str) -> bool:
        """Whether its exact matches differ."""
        return self._rows.get(untagged(source)) in self._disputed

    def _best(self, row: int, source: str = "", where: str = "", plural: str = "") -> Entry:
        """The same text, then the same context or else none, then the newest, then the last."""

        def rank(entry: Entry) -> tuple[bool, bool, bool, str]:
            has_the_plural = "".join(entry.plural[:1]) == plural
            is_from_here = (entry.context or entry.place) == where
            return entry.source == source, is_from_here, has_the_plural, entry.date

        groups = self._groups.get(row, {})
        entries = [*groups.get("", ()), *groups.get(where, ())]
        return max(reversed(entries), key=rank, default=self._entries[row])

    def verbatim(self, entry: Entry | Match, source: str) -> str | None:
        """An exact match's target, with the source's outer spaces and tags. None if they differ."""
        if entry.source == source:
            return entry.target
        target = retagged(entry.source, entry.target, source)
        if target is None or entry.source.strip().count("\n") != source.strip().count("\n"):
            if untagged(source) != clean(source) or "\n" in source.strip():
                return None
            target = re.sub(r"[ \r\n]+", " ", without_tags(entry.target))
        return with_outer_space(target, source) if target else None

    def nearest(self, source: str, threshold: float, other: bool = False) -> Match | None:
        """The best match that reaches the threshold. With `other`, never the source itself."""
        if not other and (entry := self.exact(source)):
            return Match(entry.source, entry.target, 1.0, entry.origin)
        source = untagged(source)
        query = [self._ids.get(word, -1) for word in _words(source)]
        if not 0 < len(query) <= _MOST_COUNTED:
            return None
        shared = self._shared_words(query)
        rows = np.flatnonzero(shared >= max(1, math.ceil(threshold * len(query) - 1e-9)))
        lengths = self._lengths[rows]
        bounds = np.minimum(shared[rows], lengths) / np.maximum(lengths, len(query))
        best = None
        best_score = threshold - 1e-9
        size = _FIRST_ROUND
        while (hopeful := np.flatnonzero(bounds > best_score)).size:
            if len(hopeful) > size:
                hopeful = np.sort(hopeful[np.argpartition(-bounds[hopeful], size)[:size]])
            bounds[hopeful] = -1
            size = 4 * size
            candidates = {
                row: self._words[self._starts[row] : self._starts[row + 1]].tolist()
                for row in rows[hopeful].tolist()
                if self._sources[row] != source
            }
            found = process.extractOne(query, candidates, scorer=Levenshtein.normalized_similarity)
            if found and found[1] > best_score + 1e-12:
                _, best_score, best = found
        if best is None:
            return None
        entry = self._best(best)
        return Match(entry.source, entry.target, round(best_score, 4), entry.origin)

    def repaired(self, match: Match, source: str) -> Repaired:
        """The target of one of its matches, fitted to the new source. Tags are left out."""
        row = self._rows[untagged(match.source)]
        source = untagged(source)
        match = Match(*self._pair(row), match.score)
        if len(self._sources) < _FEWEST_TO_ALIGN:
            return repair(match, source, None, 0)
        parts = math.ceil(len(self._sources) / _MOST_TO_ALIGN)
        size = math.ceil(len(self._sources) / parts)
        part, row = divmod(row, size)
        return repair(match, source, self._phrases(part * size, size), row)

    def _align(self, start: int, size: int) -> Phrases:
        return Phrases(list(map(self._pair, range(len(self._sources))[start : start + size])))

    def _pair(self, row: int) -> tuple[str, str]:
        return self._sources[row], untagged(self._best(row).target)

    def _shared_words(self, query: list[int]) -> np.ndarray:
        """For each source, at least as many words as it shares with the query."""
        shared = np.zeros(len(self._sources), np.uint8)
        for word in set(query) - {-1}:
            count = np.uint8(query.count(word))
            if word in self._frequent:
                shared += np.minimum(self._frequent[word], count)
            else:
                shared[self._holding(word)] += count
        return shared
