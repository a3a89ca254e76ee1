"""A sentence's translation as text, with edits that are guided by its links to the source."""

import re
from collections.abc import Callable
from functools import cached_property

import numpy as np

from ..batches import Floats
from ..text.languages import ATOM, is_unspaced, is_word_character
from ..text.tokenizer import Range
from ..translator.plain import Links

# An atom translates a stretch of the source if its attention there is this near the highest. A
# word's neighbours attend to it a good deal too, so for one word little but the peak counts.
_NEAR_FOR_A_WORD = 0.95
_NEAR_FOR_A_PHRASE = 0.65
# Articles and prepositions borrow the attention of the word that they go with.
_FULL_WORD = 4
_ELISION = re.compile(r"\w['\u2019]\w")
_GLUES_BEFORE = re.compile(r"[-./:+%$#@\\]$")
_GLUES_AFTER = re.compile(r"[^\w\s]\w|[-/%(]")


def even_links(text: str, source: str) -> Links:
    """For a text that no model wrote: each character translates the one as far into the source."""
    weights = np.zeros((len(text), len(source)), np.float32)
    weights[np.arange(len(text)), np.arange(len(text)) * len(source) // max(len(text), 1)] = 1
    return Links(weights, *([(n, n + 1) for n in range(len(side))] for side in (text, source)))


def _overlaps(ranges: list[Range], others: list[Range]) -> Floats:
    """[ranges, others]: 1 where they share a character. An empty range counts as the next one."""
    ours, theirs = (np.array(side, int).reshape(-1, 2) for side in (ranges, others))
    ends = np.maximum(theirs[:, 1], theirs[:, 0] + 1)
    return ((ours[:, :1] < ends) & (theirs[:, 0] < ours[:, 1:])).astype(np.float32)


class Output:
    """*Atoms* are its words and its other characters. Gap g lies just before atom g."""

    def __init__(self, source: str, text: str, links: Callable[[], Links]) -> None:
        self.source = source
        self.text = text
        self._get_links = links
        self.atoms = [match.span() for match in ATOM.finditer(text)]
        self._claimed = np.zeros(len(text) + 1, bool)
        self._inside = np.zeros(len(text) + 1, bool)
        self._edits: list[tuple[int, int, int, str]] = []

    @cached_property
    def _links(self) -> tuple[Floats, list[Range]]:
        """They cost a pass, which a sentence whose spans all came out right never makes."""
        weights, output_offsets, source_offsets = self._get_links()
        shares = _overlaps(self.atoms, output_offsets)
        return shares @ weights / np.maximum(shares.sum(1, keepdims=True), 1), source_offsets

    def attention(self, source: Range) -> Floats:
        """For each atom, the share of its attention that goes to this stretch of the source."""
        if not self.atoms:
            return np.zeros(0, np.float32)
        weights, source_offsets = self._links
        return weights @ _overlaps([source], source_offsets)[0]

    def atoms_in(self, place: Range) -> list[int]:
        return np.flatnonzero(_overlaps([place], self.atoms)[0]).tolist()

    def translation_of(self, source: Range, first: int = 0, free: bool = False) -> range:
        """The atoms from `first` on that translate the stretch. Never empty while there are any."""
        attention = self.attention(source)
        near = _NEAR_FOR_A_PHRASE
        # Where the target has no spaces, one word is several atoms.
        if len(ATOM.findall(self.source, *source)) == 1 and not any(map(is_unspaced, self.text)):
            lengths = np.array([min(end - start, _FULL_WORD) for start, end in self.atoms])
            attention = attention * np.sqrt(lengths / _FULL_WORD)
            near = _NEAR_FOR_A_WORD
        gains = (attention - near * attention[first:].max(initial=0)).tolist()
        best = range(first, first)
        best_gain = -np.inf
        start = first
        gain = 0.0
        for atom in range(first, len(gains)):
            if gain <= 0:
                start = atom
                gain = 0.0
            gain += gains[atom]
            if free and not self.is_free(self.atoms[atom]):
                gain = -np.inf
            if gain > best_gain:
                best = range(start, atom + 1)
                best_gain = gain
        return best

    def gap_for(self, place: Range, first: int = 0, is_read: bool = True) -> int:
        """The gap from `first` on for a stretch of the source, by the words on either side."""
        earlier = list(ATOM.finditer(self.source, max(0, place[0] - 60), place[0]))
        later = ATOM.search(self.source, place[1])
        if not earlier or later is None:
            return len(self.atoms) if earlier else first
        before = earlier[-1].span()
        itself = place if is_read else (0, 0)
        after = later.span()
        left = np.append(0, self.attention(before) + self.attention(itself) / 2)
        right = np.append(self.attention(after) + self.attention(itself) / 2, 0)
        scores = left + right
        scores[[not self.is_open(gap) for gap in range(len(scores))]] = -1
        return first + int(scores[first:].argmax())

    def gap(self, number: int) -> Range:
        start = self.atoms[number - 1][1] if number else 0
        return start, self.atoms[number][0] if number < len(self.atoms) else len(self.text)

    def is_open(self, gap: int) -> bool:
        """Whether the gap lies outside every claimed stretch, and not before an elision's mark."""
        start = self.gap(gap)[0]
        return not (self._inside[start] or (start and _ELISION.match(self.text, start - 1)))

    def is_free(self, place: Range) -> bool:
        return not self._claimed[slice(*place)].any()

    def claim(self, place: Range) -> None:
        """No later edit touches this stretch."""
        self._claimed[slice(*place)] = True
        self._inside[place[0] + 1 : place[1]] = True

    def replace(self, place: Range, text: str) -> None:
        """An empty stretch makes it an insertion. Those at one place keep their order."""
        self.claim(place)
        self._edits.append((*place, len(self._edits), text))

    def replace_word(self, place: Range, text: str, is_a_name: bool = False) -> None:
        """It stays a word of its own, also where it takes the place of an apostrophe.

        A name such as $count or a path would also take in a hyphen, a stop or a slash and a word.
        """
        start, end = place
        before = self.text[max(start - 2, 0) : start]
        after = self.text[end : end + 2]
        touches = [is_word_character(before[-1:]), is_word_character(after[:1])]
        if is_a_name:
            touches[0] = touches[0] or _GLUES_BEFORE.search(before)
            touches[1] = touches[1] or _GLUES_AFTER.match(after)
        self.replace(place, " " * bool(touches[0]) + text + " " * bool(touches[1]))

    def remove(self, place: Range) -> None:
        """With the space before it, unless a word follows at once."""
        start, end = place
        takes_space = self.text[start - 1 : start] == " " and not self.text[end : end + 1].isalnum()
        self.replace((start - takes_space, end), "")

    def insert_word(self, gap: int, text: str) -> None:
        start, end = self.gap(gap)
        is_before_word = self.text[end : end + 1].isalnum()
        self.replace((start, start), f" {text}{' ' * is_before_word}")

    def render(self) -> str:
        if all(self.text[start:end] == text for start, end, _, text in self._edits):
            return self.text
        parts = []
        cursor = 0
        for start, end, _, text in sorted(self._edits):
            parts += [self.text[cursor:start], text]
            cursor = max(cursor, end)
        return " ".join(("".join(parts) + self.text[cursor:]).split())
