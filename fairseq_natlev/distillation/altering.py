"""Sources that a tidy corpus lacks, made from that corpus.

New words change a line's meaning, so they come before the teacher. A new style comes after it.
"""

import itertools
import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterable

_WORD = re.compile(r"(?<![\w'\u2019-])[^\W\d_]{4,}(?![\w'\u2019-])")
_NUMBER = re.compile(r"\d+")
_FINAL_STOP = re.compile(r"\w\.$")
_LINES_READ = 200_000
# The commonest words carry the grammar, so they are never swapped.
_COMMON_WORDS = 300
_MOST_USES_OF_A_RARE_WORD = 2
_SWAPPED_WORDS = 0.4
_CONTRACTED = 0.5
_WITHOUT_A_STOP = 0.2
_IN_TITLE_CASE = 0.05
_CONTRACTIONS = {
    r"\b([Cc]an) ?not\b": r"\1't",
    r"\bwill not\b": "won't",
    r"\b([Dd]o|does|did|is|are|was|were|has|have|had|would|could|should) not\b": r"\1n't",
    r"\bI am(?= \w)": "I'm",
    r"\b([Ww]e|[Yy]ou|[Tt]hey) are(?= \w)": r"\1're",
    r"\b([Ii]t|[Tt]hat|[Tt]here|[Hh]e|[Ss]he|[Ww]hat) is(?= \w)": r"\1's",
    r"\b(I|[Ww]e|[Yy]ou|[Tt]hey) will(?= \w)": r"\1'll",
    r"\bLet us\b": "Let's",
}


class NewWords:
    """Words that the corpus hardly uses: its own rare ones, and those of a teacher's vocabulary."""

    def __init__(self, lines: Iterable[str], vocabulary: Iterable[str]) -> None:
        first_lines = itertools.islice(lines, _LINES_READ)
        counts = Counter(word for line in first_lines for word in _WORD.findall(line))
        self.common = {word.lower() for word, _ in counts.most_common(_COMMON_WORDS)}
        # A vocabulary may hold several languages. Ours is told by its runs of three letters.
        usual = {run for word, count in counts.items() if count > 1 for run in _runs(word)}
        offered = (word for word in vocabulary if _WORD.fullmatch(word) and _runs(word) <= usual)
        rare = [w for w in {*counts, *offered} if counts[w] <= _MOST_USES_OF_A_RARE_WORD]
        rare.sort()
        random.Random(1).shuffle(rare)
        self.by_form = defaultdict[tuple[bool, str], list[str]](list)
        for word in rare:
            if word.islower() or not counts[word.lower()]:
                self.by_form[_form(word)].append(word)

    def in_place_of(self, word: str) -> str:
        """Each new word is given out once, so that it stays too rare to count as known."""
        left = self.by_form[_form(word)]
        return left.pop() if left and word.lower() not in self.common else word


def _runs(word: str) -> set[str]:
    framed = f" {word.lower()} "
    return {framed[start : start + 3] for start in range(len(framed) - 2)}


def _form(word: str) -> tuple[bool, str]:
    """A name stands for a name. Other words with one ending are mostly one part of speech."""
    return (False, word[-2:]) if word.islower() else (True, "")


def with_new_words(line: str, words: NewWords, chance: random.Random) -> str:
    def word(match: re.Match[str]) -> str:
        is_swapped = match.start() > 0 and chance.random() < _SWAPPED_WORDS
        return words.in_place_of(match[0]) if is_swapped else match[0]

    def number(match: re.Match[str]) -> str:
        return str(chance.randrange(1, 10 ** len(match[0][:9])))

    return _NUMBER.sub(number, _WORD.sub(word, line))


def restyled(source: str, target: str, chance: random.Random) -> tuple[str, str]:
    """The same pair, perhaps with English contractions, with no final stop, or as a heading."""
    if chance.random() < _CONTRACTED:
        for pattern, short in _CONTRACTIONS.items():
            source = re.sub(pattern, short, source)
    draw = chance.random()
    if draw < _WITHOUT_A_STOP and all(_FINAL_STOP.search(text) for text in (source, target)):
        source = source[:-1]
        target = target[:-1]
    if draw < _IN_TITLE_CASE:
        source = " ".join(word[0].upper() + word[1:] for word in source.split())
    return source, target
