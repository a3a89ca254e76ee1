"""What a memory's own pairs say of words: which translates which, and how a phrase is put."""

import functools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..backends import native
from ..text.languages import ATOM, WORD_CHARACTER, upper_first
from .spans import CURRENCY, find_spans

LONGEST_PHRASE = 5
_OCCURRENCES_READ = 40
# An elided word, like l' in French, has its apostrophe.
_ATOM = re.compile(f"{WORD_CHARACTER}{{1,2}}['\u2019](?={WORD_CHARACTER}{{2}})|{ATOM.pattern}")
_CURRENCY = re.compile(CURRENCY)
_DECORATION = re.compile(r"(?<=%)\d+\$|(?<=\d)[., ](?=\d{3}(?!\d))")


def span_key(text: str) -> str:
    """A target may write a number or a format string its own way: 2,5 or %1$s."""
    return re.sub(r"(?<=\d),(?=\d)", ".", _DECORATION.sub("", text))


class Atom(NamedTuple):
    """A protected span, a word or a mark, at its place in a text."""

    text: str
    start: int
    end: int
    kind: str = ""
    """A span's."""

    @property
    def is_span(self) -> bool:
        return bool(self.kind)

    @property
    def key(self) -> str:
        return span_key(self.text) if self.is_span else self.text.lower()

    @property
    def is_name(self) -> bool:
        """Whether a translator would copy it."""
        if self.is_span or _CURRENCY.fullmatch(self.text):
            return True
        return len(self.text) > 1 and not self.text[1:].islower()


def atoms(text: str) -> list[Atom]:
    found = []
    cursor = 0
    for span in [*find_spans(text), None]:
        stop = len(text) if span is None else span.start
        found += [Atom(word[0], *word.span()) for word in _ATOM.finditer(text, cursor, stop)]
        if span is not None:
            found.append(Atom(span.text, span.start, span.end, span.kind))
            cursor = span.end
    return found


def copies(source: Sequence[Atom], target: Sequence[Atom]) -> dict[int, int]:
    """By place in the target: the source's atom that it repeats. Equal ones pair off in order."""
    places: dict[str, list[int]] = {}
    for place, atom in enumerate(source):
        if atom.is_name or len(atom.text) > 2:
            places.setdefault(atom.key, []).append(place)
    found = {n: places[atom.key].pop(0) for n, atom in enumerate(target) if places.get(atom.key)}
    # One number that is left on each side is one value, as in 3 pm and 15 h.
    ours = [n for n, atom in enumerate(target) if atom.kind == "number" and n not in found]
    theirs = [n for left in places.values() for n in left if source[n].kind == "number"]
    return found | ({ours[0]: theirs[0]} if len(ours) == len(theirs) == 1 else {})


class Phrases:
    """Aligns the pairs at once, and counts a phrase's translations when it is asked for."""

    def __init__(self, pairs: Sequence[tuple[str, str]]) -> None:
        self._pairs = pairs
        self._ids = dict[str, int]()
        self._sources, self._source_starts = self._numbered(source for source, _ in pairs)
        targets, self._target_starts = self._numbered(target for _, target in pairs)
        self._links = np.zeros_like(targets)
        sides = np.diff(self._source_starts), self._sources, np.diff(self._target_starts), targets
        native.library().natlev_align(len(pairs), *map(native.address, (*sides, self._links)))
        self._linked = functools.lru_cache(1 << 14)(self._link)
        self._places = self._sources.argsort(kind="stable")
        self._first_place = np.append(0, np.bincount(self._sources, None, len(self._ids)).cumsum())

    def _numbered(self, texts: Iterable[str]) -> tuple[np.ndarray, np.ndarray]:
        ids = list[int]()
        starts = [0]
        for text in texts:
            ids += [self._ids.setdefault(atom.key, len(self._ids)) for atom in atoms(text)]
            starts.append(len(ids))
        return np.array(ids, np.int32), np.array(starts, np.int32)

    def links(self, row: int) -> dict[int, int]:
        """For each atom of a pair's target, the place of the source's that it translates."""
        return self._linked(row)[2]

    def _link(self, row: int) -> tuple[list[Atom], list[Atom], dict[int, int]]:
        source, target = map(atoms, self._pairs[row])
        linked = self._links[self._target_starts[row] : self._target_starts[row + 1]]
        return source, target, dict(enumerate(linked.tolist())) | copies(source, target)

    def translation(self, phrase: Sequence[Atom], but_for: str) -> str | None:
        """The most frequent one, in the pairs whose source is not `but_for`."""
        counts = Counter[str]()
        for row, start in self._occurrences([self._ids.get(atom.key, -1) for atom in phrase]):
            if self._pairs[row][0] != but_for and (text := self._extracted(row, start, phrase)):
                counts[text] += 1
        return max(counts, key=counts.__getitem__, default=None)

    def _occurrences(self, ids: list[int]) -> Iterator[tuple[int, int]]:
        """Some of the pairs that hold the phrase, each with its place there."""
        if -1 in ids:
            return
        ranges = [self._places[self._first_place[i] : self._first_place[i + 1]] for i in ids]
        rarest = min(range(len(ids)), key=lambda offset: len(ranges[offset]))
        starts = ranges[rarest] - rarest
        starts = starts[(starts >= 0) & (starts + len(ids) <= len(self._sources))]
        for offset, word in enumerate(ids):
            starts = starts[self._sources[starts + offset] == word]
        starts = starts[:: 1 + len(starts) // _OCCURRENCES_READ]
        rows = self._source_starts.searchsorted(starts, "right") - 1
        for row, start in zip(rows.tolist(), starts.tolist(), strict=True):
            if start + len(ids) <= self._source_starts[row + 1]:
                yield row, start - int(self._source_starts[row])

    def _extracted(self, row: int, start: int, phrase: Sequence[Atom]) -> str | None:
        """The stretch that translates the phrase and nothing else, in the phrase's case."""
        source, target, links = self._linked(row)
        places = [place for place, link in links.items() if start <= link < start + len(phrase)]
        if not places or len(places) != places[-1] + 1 - places[0]:
            return None
        stretch = target[places[0] : places[-1] + 1]
        if [a.key for a in stretch if a.is_span] != [a.key for a in phrase if a.is_span]:
            return None
        text = self._pairs[row][1][stretch[0].start : stretch[-1].end]
        theirs = source[start].text
        ours = phrase[0].text
        if ours.isupper() != theirs.isupper():
            return text.upper() if ours.isupper() else text.lower()
        if ours.istitle():
            return upper_first(text)
        return text[0].lower() + text[1:] if stretch[0].text.istitle() else text
