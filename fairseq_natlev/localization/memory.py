"""A translation memory: finding a line's nearest pair, and fitting its target to that line."""

import itertools
import math
import re
from array import array
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from rapidfuzz import process
from rapidfuzz.distance import Levenshtein

from ..results import Match
from ..text.languages import UNSPACED
from ..text.spans import find_spans
from .bitexts import read_entries

_WORD = re.compile(f"[{UNSPACED}]|[^\\s{UNSPACED}]+")
# A word in more than this share of the sources is counted with one addition of whole rows.
_FREQUENT = 1 / 40
_FIRST_ROUND = 32
_MOST_COUNTED = 255
_EDGES = "\"'`()[]\u2018\u2019\u201c\u201d,.:;!?"


def _words(line: str) -> list[str]:
    return line.split() if line.isascii() else _WORD.findall(line)


class Memory:
    """Finds what a full scan would. The words that two sources share bound their score, so only
    the few with the highest bounds need their edit distance."""

    def __init__(self, pairs: Iterable[Sequence[str]]) -> None:
        self._targets = {pair[0]: pair[1] for pair in pairs}  # a later translation wins
        self._sources = list(self._targets)
        self._ids: dict[str, int] = {}
        words, lengths = array("i"), array("i")
        for source in self._sources:
            own = [self._ids.setdefault(word, len(self._ids)) for word in _words(source)]
            words.extend(own)
            lengths.append(len(own))
        self._words, self._lengths = np.asarray(words), np.asarray(lengths)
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

    @classmethod
    def read(
        cls, path: str | Path, languages: Sequence[str], encoding: str | None = None
    ) -> "Memory":
        return cls(entry[:2] for entry in read_entries(path, languages, encoding))

    def _holding(self, word: int) -> np.ndarray:
        return self._holders[self._first_holder[word] : self._first_holder[word + 1]]

    def nearest(self, source: str, threshold: float, other: bool = False) -> Match | None:
        """The best match that reaches the threshold. With `other`, never the source itself."""
        if source in self._targets and not other:
            return Match(source, self._targets[source], 1.0)
        query = [self._ids.get(word, -1) for word in _words(source)]
        if not 0 < len(query) <= _MOST_COUNTED:
            return None
        shared = self._shared_words(query)
        rows = np.flatnonzero(shared >= max(1, math.ceil(threshold * len(query) - 1e-9)))
        lengths = self._lengths[rows]
        bounds = np.minimum(shared[rows], lengths) / np.maximum(lengths, len(query))
        best, best_score, size = None, threshold - 1e-9, _FIRST_ROUND
        while (hopeful := np.flatnonzero(bounds > best_score)).size:
            if len(hopeful) > size:
                hopeful = np.sort(hopeful[np.argpartition(-bounds[hopeful], size)[:size]])
            bounds[hopeful], size = -1, 4 * size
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
        return Match(self._sources[best], self._targets[self._sources[best]], round(best_score, 4))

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


def draft_from(match: Match, source: str) -> str:
    """The match's target, in which the old source's spans and names have become the new one's."""
    draft = _with_new_names(match.target, _words(match.source), _words(source))
    old, new = ([span[0] for span in find_spans(text)] for text in (match.source, source))
    changed: dict[str, list[str]] = {}
    for _, start, end, new_start, new_end in Levenshtein.opcodes(old, new).as_list():
        for before, after in itertools.zip_longest(old[start:end], new[new_start:new_end]):
            if before is not None:
                changed.setdefault(before, []).append(after or "")
    parts, cursor = [], 0
    for span in find_spans(draft):
        # The target may write a number or a format string its own way: 2,5 or %1$s.
        same = next((text for text in changed if _plain(text) == _plain(span[0])), None)
        text = span[0]
        if same is not None:
            text = changed[same].pop(0) if changed[same] else ""
        if text == same and span.lastgroup == "number":
            text = span[0]
        parts += [draft[cursor : span.start()], text]
        cursor = span.end()
    return " ".join(("".join(parts) + draft[cursor:]).split())


def _plain(span: str) -> str:
    return re.sub(r"(?<=%)\d+\$|(?<=\d)[., ](?=\d)", "", span)


def _with_new_names(target: str, old: list[str], new: list[str]) -> str:
    """A word that the translator left as it was, like an option or a file name, is swapped."""
    swaps = {}
    for kind, start, end, new_start, new_end in Levenshtein.opcodes(old, new).as_list():
        if kind == "replace":
            for before, after in zip(old[start:end], new[new_start:new_end], strict=True):
                before, after = before.strip(_EDGES), after.strip(_EDGES)
                has_spans = any(find_spans(f"{before} {after}")) and not before[:1].isalpha()
                if _is_name(before) and after and not has_spans and old.count(before) < 2:
                    swaps[before] = after
    if not swaps:
        return target
    names = "|".join(map(re.escape, sorted(swaps, key=len, reverse=True)))
    return re.sub(f"(?<![\\w-])(?:{names})(?![\\w-])", lambda name: swaps[name[0]], target)


def _is_name(word: str) -> bool:
    return any(map(str.isalpha, word)) and not (word.isalpha() and word.islower())
