"""More sources for a teacher to translate, made from the corpus's own.

"a dog runs in the snow" and "two men sit in a boat" share "in", and give "a dog runs in a boat".
A student that sees only the corpus learns its translations by heart. With these it must learn how
the teacher translates.
"""

import itertools
import random
from collections import defaultdict
from collections.abc import Iterable, Iterator

from ..messages import NatlevError

_LINES_READ = 500_000
_MOST_FAILURES_IN_A_ROW = 10_000


def spliced(lines: Iterable[str], count: int) -> Iterator[str]:
    """So many new lines, each the start of one line and the end of another, joined at a word.

    Raises NatlevError if the lines have too few words in common.
    """
    sentences = [line.split() for line in itertools.islice(lines, _LINES_READ)]
    longest = max(map(len, sentences))
    places = _places_by_word(sentences)
    seen = {hash(" ".join(words)) for words in sentences}
    chance = random.Random(1)
    made = 0
    failures = 0
    while made < count:
        words = _splice(sentences, places, chance)
        line = " ".join(words)
        if hash(line) not in seen and 0 < len(words) <= longest:
            seen.add(hash(line))
            made += 1
            failures = 0
            yield line
            continue
        failures += 1
        if failures > _MOST_FAILURES_IN_A_ROW:
            raise NatlevError(
                f"the sources share too few words to splice {count} new ones, and gave {made}; "
                "lower corpus.splices"
            )


def _places_by_word(sentences: list[list[str]]) -> dict[str, list[tuple[int, int]]]:
    places = defaultdict(list)
    for number, words in enumerate(sentences):
        for position, word in enumerate(words):
            places[word].append((number, position))
    return places


def _splice(
    sentences: list[list[str]], places: dict[str, list[tuple[int, int]]], chance: random.Random
) -> list[str]:
    """Empty if the first sentence has no word between its first and its last."""
    first = chance.choice(sentences)
    if len(first) < 3:
        return []
    cut = chance.randrange(1, len(first) - 1)
    number, position = chance.choice(places[first[cut]])
    return first[:cut] + sentences[number][position:]
