"""Word links in Pharaoh format: `i-j` links source token i to target token j, from 0."""

import bisect
import itertools
import re
from collections.abc import Sequence

_LINK = re.compile(r"([0-9]{1,9})[-?p]([0-9]{1,9})")  # ? and p mark possible links


def parse_links(line: str, source_length: int, target_length: int) -> list[int]:
    """One source position for each target token. Raises ValueError with the cause.

    Of several links a token takes the one nearest the diagonal. A token with none takes its
    nearest linked neighbour's, the left one on a tie, and a sentence with none the diagonal.
    """
    options: dict[int, list[int]] = {}
    for text in line.split():
        match = _LINK.fullmatch(text)
        if match is None:
            raise ValueError(f"{text[:40]!r} is not a link like 3-4")
        source, target = int(match[1]), int(match[2])
        if source >= source_length or target >= target_length:
            lengths = f"{source_length} source and {target_length} target tokens"
            raise ValueError(f"link {text} is outside a pair of {lengths}")
        options.setdefault(target, []).append(source)
    if source_length == 0:
        return [-1] * target_length

    def diagonal(target: int) -> int:
        return (2 * target + 1) * source_length // (2 * target_length)

    if not options:
        return [diagonal(target) for target in range(target_length)]
    linked = sorted(options)
    chosen = {j: min(options[j], key=lambda i: (abs(i - diagonal(j)), i)) for j in linked}

    def nearest(target: int) -> int:
        after = bisect.bisect_left(linked, target)
        return min(linked[max(after - 1, 0) : after + 1], key=lambda j: abs(j - target))

    return [chosen[j if j in chosen else nearest(j)] for j in range(target_length)]


def format_links(sources: Sequence[int]) -> str:
    return " ".join([f"{source}-{target}" for target, source in enumerate(sources) if source >= 0])


def are_word_links(lines: Sequence[tuple[Sequence[Sequence[int]], str]]) -> bool:
    """Each line comes with its two sides' word lengths.

    Links between subwords would reach past the number of words in most pairs with a cut word.
    """
    with_cut_words = 0
    for (source, target), line in lines:
        links = [(int(i), int(j)) for i, j in _LINK.findall(line)]
        if any(i >= len(source) or j >= len(target) for i, j in links):
            return False
        with_cut_words += bool(links) and max([*source, *target]) > 1
    return with_cut_words >= 3


def spread_links(line: str, source: Sequence[int], target: Sequence[int]) -> list[int]:
    """Like `parse_links` for words of the given lengths, with a position for each subword."""
    if not source:
        return [-1] * sum(target)
    starts = list(itertools.accumulate(source, initial=0))
    return [
        starts[word] + piece * source[word] // length
        for word, length in zip(parse_links(line, len(source), len(target)), target, strict=True)
        for piece in range(length)
    ]
