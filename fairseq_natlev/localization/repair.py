"""Fitting a match's target to a new source, with no network.

The words that translate a changed stretch of the source go, and the memory's own translation of the
new words takes their place. Numbers, format strings and names are copied.
"""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rapidfuzz.distance import Indel

from ..results import Match
from ..text.languages import is_word_character
from .dialects import same_arguments, unnumbered
from .phrases import LONGEST_PHRASE, Atom, Phrases, atoms, copies

_ELIDED = re.compile(r"(?:^| )(?:[cdjlmnst]|qu)['\u2019]$", re.IGNORECASE)
_GROUPS = re.compile(r"[., ](?=\d{3}\b)")


class Repaired(NamedTuple):
    text: str
    is_complete: bool
    """False if a word that changed could not be found in the target, or not be translated."""
    only_copies: bool
    """Whether all that changed were numbers, format strings and names, each for another."""
    is_safe: bool
    """False if it is unclear where a changed number goes, or if an argument would change."""


class _Repair:
    def __init__(self, match: Match, source: str, phrases: Phrases | None, row: int) -> None:
        self.source = source
        self.phrases = phrases
        self.old, self.new, self.target = map(atoms, (match.source, source, match.target))
        self.copies = copies(self.old, self.target)
        self.links = phrases.links(row) if phrases else self.copies
        self.is_complete = self.only_copies = self.is_safe = True
        # Each of the target's atoms, with the space before it and what is inserted after it.
        ends = [0, *(atom.end for atom in self.target)]
        self.spaces = [match.target[e : a.start] for e, a in zip(ends, self.target, strict=False)]
        self.texts = [atom.text for atom in self.target]
        self.inserted = dict[int, str]()

    def result(self) -> Repaired:
        for old, new in self._changes():
            self._change(old, new)
        parts = [self.inserted.get(-1, "")]
        left_over = ""  # the space before deleted atoms, which a word after them takes
        for place, (atom, text) in enumerate(zip(self.target, self.texts, strict=True)):
            is_word = atom.is_span or is_word_character(atom.text[0])
            space = self.spaces[place] or (left_over if is_word else "")
            if not space and place and self.target[place - 1].is_span and not parts[-1]:
                parts[-2] += text  # as in 2e
                text = ""
            parts += [space + text if text else "", self.inserted.get(place, "")]
            left_over = "" if self.texts[place] else left_over or self.spaces[place]
        text = _joined(parts)
        before, after, written = (
            [atom.text for atom in side if atom.kind == "format"]
            for side in (self.old, self.new, atoms(text))
        )
        if before != after:
            is_numbered = any(unnumbered(argument) != argument for argument in written)
            self.is_safe &= same_arguments(written, after)
            self.is_safe &= len(before) == len(after) or not is_numbered
        return Repaired(text, self.is_complete, self.only_copies, self.is_safe)

    def _changes(self) -> Iterator[tuple[range, range]]:
        """The stretches in which the sources differ. A span stands where one of its kind stood."""
        sides = ([f" {a.kind}" if a.is_span else a.text for a in s] for s in (self.old, self.new))
        old = new = 0
        for block in Indel.editops(*sides).as_matching_blocks():
            if (old, new) != (block.a, block.b):
                yield range(old, block.a), range(new, block.b)
            for old, new in zip(range(block.a, block.a + block.size), itertools.count(block.b)):
                if self.old[old].text != self.new[new].text:
                    yield range(old, old + 1), range(new, new + 1)
            old = block.a + block.size
            new = block.b + block.size

    def _change(self, old: range, new: range) -> None:
        for atom in (self.old[place] for place in old if self.old[place].kind == "number"):
            is_repeated = sum(other.key == atom.key for other in self.old) > 1
            is_copied = any(other.key == atom.key for other in self.target)
            self.is_safe &= not new or (is_copied and not is_repeated)
            # A number that the translator added, such as a conversion, may depend on this one.
            if any(a.kind == "number" and n not in self.copies for n, a in enumerate(self.target)):
                self.is_complete = self.only_copies = False
        if not self._swap(old, new):
            self.only_copies = False
            self._replace(old, new)

    def _swap(self, old: range, new: range) -> bool:
        """What the translator copied, like a number or an option, is swapped in its place."""
        places = {link: place for place, link in self.copies.items() if link in old}
        if not len(old) == len(new) == len(places):
            return False
        pairs = [(self.old[a], self.new[b], places[a]) for a, b in zip(old, new, strict=True)]
        if self.phrases and not all(after.is_name for _, after, _ in pairs):
            return False
        for before, after, place in pairs:
            self.texts[place] = _written_like(self.texts[place], before, after)
            self.only_copies &= before.is_name and after.is_name
        return True

    def _replace(self, old: range, new: range) -> None:
        gone = [place for place, link in self.links.items() if link in old]
        text = self._translated([self.new[place] for place in new])
        for place in gone:
            self.texts[place] = ""
        if not gone and any(is_word_character(self.old[place].text[0]) for place in old):
            self.is_complete = False
        if gone and text:
            self.texts[gone[0]] = text
        elif text and self.phrases is None:
            self.is_complete = False
        elif text:
            before = [(link, place) for place, link in self.links.items() if link < old.start]
            after = max(before)[1] if before else -1
            after = len(self.target) - 1 if old.start == len(self.old) else after
            self.inserted[after] = (
                self.inserted.get(after, "") + self._space(self.new[new[0]]) + text
            )
            if after == -1:
                self.inserted[after] += self._space(self.new[min(new.stop, len(self.new) - 1)])

    def _space(self, atom: Atom) -> str:
        return " " if self.source[atom.start - 1 : atom.start] == " " else ""

    def _translated(self, words: Sequence[Atom]) -> str:
        """Longest phrase first. What the memory lacks is copied."""
        parts = []
        start = 0
        while start < len(words):
            length, text = self._longest_phrase(words[start : start + LONGEST_PHRASE])
            parts.append(self._space(words[start]) + text if text else "")
            start += length
        return _joined(parts)

    def _longest_phrase(self, words: Sequence[Atom]) -> tuple[int, str]:
        first = words[0]
        if self.phrases is not None:
            # The target may spell a span its own way, but never as another span.
            for length in range(len(words), 1 if first.is_span else 0, -1):
                if text := self.phrases.translation(words[:length], but_for=self.source):
                    return length, text
        if first.is_name or not first.text.isalpha():
            return 1, first.text
        self.is_complete = False
        return 1, first.text if self.phrases else ""


def repair(match: Match, source: str, phrases: Phrases | None, row: int) -> Repaired:
    """`row` is the match's place in `phrases`. Without those, only copied words can change."""
    return _Repair(match, source, phrases, row).result()


def _written_like(old: str, before: Atom, after: Atom) -> str:
    """The new atom in the target's way: with its separators, or its argument's number."""
    new = after.text
    if after.kind == "number":
        # The comma of 2,500 is not that of 2,5.
        if _GROUPS.findall(new) != _GROUPS.findall(before.text):
            return new
        separators = (re.findall("[., ]", text) for text in (before.text, old))
        return new.translate({ord(a): b for a, b in zip(*separators, strict=False)})
    number, dollar, _ = old.partition("$")
    is_numbered = dollar and number[:1] == new[:1] == "%" and number[1:].isdecimal()
    return f"{number}${new[1:]}" if is_numbered and "$" not in new else new


def _joined(parts: Sequence[str]) -> str:
    text = ""
    for part in filter(None, parts):
        part = part.lstrip() if _ELIDED.search(text[-4:]) else part
        touches = text and is_word_character(text[-1]) and is_word_character(part[0])
        text += f" {part}" if touches else part
    return " ".join(text.split())
