"""A glossary: finding its terms in a source, and putting their targets into the translation."""

import functools
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..text.languages import WORD_CHARACTER, upper_first
from ..text.reader import clean
from ..text.tokenizer import Range
from .output import Output
from .spans import find_spans

# A file with more of its terms capitalised than this share capitalises them as a habit.
_HABIT = 0.8
_PLAIN_MARKS = str.maketrans("\u2019\u02bc\u2010\u2011", "''--")
# Korean writes a particle right after its noun.
_PARTICLE = "(?:에서|에게|으로|부터|까지|[은는이가을를의에와과로도만])"
_ATOM = re.compile(f"(?:(?!_){WORD_CHARACTER})+|[^\\s_]")
_WORDS = re.compile(f"(?:\\w|{WORD_CHARACTER})(?:[-'\u2019 ]?(?:\\w|{WORD_CHARACTER}))*")
_ELISION = re.compile(r"['\u2019]\w")
_PARTICLES = re.compile(f"{_PARTICLE}{{1,2}}")


class Hit(NamedTuple):
    place: Range
    """In the source."""
    source: str
    targets: tuple[str, ...]
    """Of several, the model picks one or stays free."""


def _atoms(text: str) -> list[re.Match[str]]:
    return list(_ATOM.finditer(text.translate(_PLAIN_MARKS)))


def _suits(source: str, target: str, typed: str) -> bool:
    """Capitals count in IT, and in May where its target has none."""
    if source.isupper() and sum(map(str.isalpha, source)) > 1:
        return typed.isupper()
    return not (source[0].isupper() and target[0].islower()) or typed[0].isupper()


def without_habitual_capitals(pairs: Sequence[Sequence[str]]) -> Sequence[Sequence[str]]:
    """One file's pairs. Where it writes Dog and Cat, the capital does not tell May from may."""
    firsts = [pair[0].strip()[0] for pair in pairs if not pair[0].isupper() and clean(pair[0])]
    if sum(map(str.isupper, firsts)) <= _HABIT * len(firsts):
        return pairs
    return [(source if source.isupper() else source.lower(), target) for source, target in pairs]


class Glossary:
    def __init__(self, entries: Iterable[Sequence[str]]) -> None:
        self._entries: dict[tuple[str, ...], list[tuple[str, str]]] = {}
        self._lengths: dict[str, set[int]] = {}
        for entry in entries:
            source = clean(entry[0])
            target = clean(entry[1])
            if key := tuple(atom[0].casefold() for atom in _atoms(source)):
                self._entries.setdefault(key, []).append((source, target))
                self._lengths.setdefault(key[0], set()).add(len(key))

    def homonyms(self) -> list[str]:
        """The source terms that have several targets."""
        terms = {source: key for key, pairs in self._entries.items() for source, _ in pairs[-1:]}
        return [term for term, key in terms.items() if len(self._targets(key, term)) > 1]

    def _targets(self, key: tuple[str, ...], typed: str) -> tuple[str, ...]:
        pairs = [pair for pair in self._entries.get(key, ()) if _suits(*pair, typed)]
        if typed.isupper():  # WHO is not who
            pairs = [pair for pair in pairs if pair[0].isupper()] or pairs
        return tuple({target.casefold(): target for _, target in reversed(pairs)}.values())[::-1]

    def find(self, source: str) -> list[Hit]:
        """Whole words, but not in code. Of two that overlap, the longer wins."""
        atoms = [piece for atom in _atoms(source) for piece in self._without_particle(atom)]
        words = tuple(word for word, _, _ in atoms)
        found = [
            (start, start + length)
            for start, word in enumerate(words)
            for length in self._lengths.get(word, ())
            if start + length <= len(words) and words[start : start + length] in self._entries
        ]
        parts = find_spans(source) if found else []
        hits = []
        taken = set[int]()
        for start, end in sorted(found, key=lambda span: span[0] - span[1]):
            first = atoms[start][1]
            last = atoms[end - 1][2]
            cuts_a_part = any(p.start < edge < p.end for p in parts for edge in (first, last))
            targets = self._targets(words[start:end], source[first:last])
            if targets and not cuts_a_part and taken.isdisjoint(range(start, end)):
                taken.update(range(start, end))
                hits.append(Hit((first, last), source[first:last], targets))
        return sorted(hits)

    def _without_particle(self, atom: re.Match[str]) -> list[tuple[str, int, int]]:
        word = atom[0].casefold()
        (start, end) = atom.span()
        if word[-1] >= "\uac00" and word not in self._words:
            for size in range(len(word) - 1, 0, -1):
                if word[:size] in self._words and _PARTICLES.fullmatch(word, size):
                    return [(word[:size], start, start + size), (word[size:], start + size, end)]
        return [(word, start, end)]

    @functools.cached_property
    def _words(self) -> set[str]:
        return {word for key in self._entries for word in key}


def apply_terms(hits: Sequence[Hit], output: Output, lowercase: bool) -> bool:
    """Each target takes the place of what the model wrote for its term. True if one was forced."""

    def cased(target: str, start: int) -> str:
        if lowercase:
            return target.lower()
        is_first = not any(map(str.isalnum, output.text[:start]))
        return upper_first(target) if is_first and target.split()[0].islower() else target

    wrong = []
    for hit in sorted(hits, key=lambda hit: -len(hit.targets[0])):
        if written := _written(hit, output):
            place, target = written
            output.replace(place, cased(target, place[0]))
        elif len(hit.targets) == 1:
            wrong.append(hit)
    for hit in sorted(wrong):
        atoms = output.translation_of(hit.place, free=True)
        (target,) = hit.targets
        start, end = (output.atoms[atoms[0]][0], output.atoms[atoms[-1]][1]) if atoms else (0, 0)
        if (words := _WORDS.search(output.text, start, end)) is None:
            output.insert_word(atoms.start, cased(target, start))
            continue
        start, end = words.span()
        # It stays a word of its own, unless the source too has it in a compound.
        around = output.source[max(hit.place[0] - 1, 0) : hit.place[1] + 1].replace(hit.source, "")
        hyphen = () if "-" in around else ("-",)
        start -= output.text.endswith(hyphen, 0, start) and output.is_free((start - 1, start))
        end += bool(_ELISION.match(output.text, end)) or output.text.startswith(hyphen, end)
        output.replace_word((start, end), cased(target, start))
    return bool(wrong)


def _written(hit: Hit, output: Output) -> tuple[Range, str] | None:
    """Where the model has one of the targets already."""
    text = output.text.translate(_PLAIN_MARKS)
    for target in hit.targets:
        plain = re.escape(target.translate(_PLAIN_MARKS))
        whole = f"(?<!{WORD_CHARACTER}){plain}(?={_PARTICLE}{{0,2}}(?!{WORD_CHARACTER}))"
        places = (match.span() for match in re.finditer(whole, text, re.IGNORECASE))
        if place := next(filter(output.is_free, places), None):
            return place, target
    return None
