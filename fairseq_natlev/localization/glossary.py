"""A glossary: finding its terms in a source, and putting their targets into the translation."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from ..errors import NatlevError
from ..text.languages import ATOM, WORD_CHARACTER, upper_first
from ..text.tokenizer import Range
from .bitexts import Entry, read_entries
from .output import Output

# A word that begins like the replaced one and attends so much to the term translates it again.
_REPEAT, _STEM = 0.3, 4


class Hit(NamedTuple):
    place: Range
    """In the source."""
    target: str


def _key(text: str) -> tuple[str, ...]:
    return tuple(ATOM.findall(text.casefold()))


class Glossary:
    def __init__(self, entries: Iterable[Entry], name: str = "the glossary") -> None:
        self._entries: dict[tuple[str, ...], Entry] = {}
        self._lengths: dict[str, set[int]] = {}
        for entry in entries:
            key = _key(entry.source)
            first = self._entries.setdefault(key, entry)
            if _key(first.target) != _key(entry.target):
                raise NatlevError(
                    f"{name}, lines {first.line} and {entry.line}: {entry.source!r} is both "
                    f"{first.target!r} and {entry.target!r}; keep one"
                )
            self._lengths.setdefault(key[0], set()).add(len(key))

    @classmethod
    def read(
        cls, path: str | Path, languages: Sequence[str], encoding: str | None = None
    ) -> "Glossary":
        return cls(read_entries(path, languages, encoding), str(path))

    def find(self, source: str) -> list[Hit]:
        """Whole words in any case. Of two that overlap, the longer wins."""
        if self._lengths.keys().isdisjoint(_key(source)):
            return []
        atoms = list(ATOM.finditer(source))
        words = tuple(atom[0].casefold() for atom in atoms)
        found = [
            (start, start + length)
            for start, word in enumerate(words)
            for length in self._lengths.get(word, ())
            if start + length <= len(words) and words[start : start + length] in self._entries
        ]
        hits, taken = [], set[int]()
        for start, end in sorted(found, key=lambda span: span[0] - span[1]):
            if taken.isdisjoint(range(start, end)):
                taken.update(range(start, end))
                place = (atoms[start].start(), atoms[end - 1].end())
                hits.append(Hit(place, self._entries[words[start:end]].target))
        return sorted(hits)


def apply_terms(hits: Sequence[Hit], output: Output, lowercase: bool) -> None:
    """Each target takes the place of whatever the model wrote for its source term."""

    def cased(target: str, start: int) -> str:
        if lowercase:
            return target.lower()
        is_first = not any(map(str.isalnum, output.text[:start]))
        return upper_first(target) if is_first and target.split()[0].islower() else target

    wrong, replaced = [], []
    for hit in sorted(hits, key=lambda hit: -len(hit.target)):
        whole = f"(?<!{WORD_CHARACTER}){re.escape(hit.target)}(?!{WORD_CHARACTER})"
        places = (match.span() for match in re.finditer(whole, output.text, re.IGNORECASE))
        if place := next(filter(output.is_free, places), None):
            output.replace(place, cased(hit.target, place[0]))
            replaced.append((hit, ""))
        else:
            wrong.append(hit)
    for hit in sorted(wrong):
        atoms = output.translation_of(hit.place, free=True)
        place = (output.atoms[atoms[0]][0], output.atoms[atoms[-1]][1]) if atoms else (0, 0)
        if any(map(str.isalnum, output.text[slice(*place)])):
            output.replace_word(place, cased(hit.target, place[0]))
            replaced.append((hit, output.text[slice(*place)]))
        else:
            output.insert_word(atoms.start, cased(hit.target, place[0]))
    for hit, old in replaced:
        _remove_repeats(hit, old, output)


def _remove_repeats(hit: Hit, old: str, output: Output) -> None:
    words = f"{old} {hit.target}".lower().split()
    stems = {word[:_STEM] for word in words if len(word) >= _STEM}
    for number, atom in enumerate(output.atoms):
        is_alike = output.text[slice(*atom)][:_STEM].lower() in stems and output.is_free(atom)
        if is_alike and output.attention(hit.place)[number] > _REPEAT:
            output.remove(atom)
