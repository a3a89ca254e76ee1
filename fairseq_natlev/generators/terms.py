"""The sequence that refinement starts from: a prefix, a draft and terms, with their marks."""

import itertools
from collections.abc import Callable

from ..symbols import BOS, EOS
from .base import Request
from .boundaries import word_starts
from .canvas import DRAFT_GAP, ENDS_WORD, JOINED, LOCKED, SEALED, STARTS_WORD

Span = tuple[int, int]
Choose = Callable[[list[int], list[int], list[Span]], Span]
"""From a sequence, a term and the spans that it may replace, perhaps empty ones, to the best."""


def starting_point(
    request: Request, boundary: Callable[[int], int], soft: bool, choose: Choose
) -> tuple[list[int], list[int] | None]:
    """Tokens with <s> and </s>, and their marks.

    Terms that the draft holds stay where they are. The others go between words, in their order.
    A model's own draft has some other word for each, so there they take a word's place.
    """
    if not (request.draft or request.terms or request.prefix):
        return [BOS, EOS], None
    prefix, draft = list(request.prefix), list(request.draft)
    if prefix[-1:] == [EOS]:
        return [BOS, *prefix], [0] + [LOCKED | SEALED] * len(prefix)
    draft_marks = _draft_marks(request, boundary)
    if draft[: len(prefix)] == prefix:
        draft, draft_marks = draft[len(prefix) :], draft_marks[len(prefix) :]
    tokens = [BOS, *prefix, *draft, EOS]
    marks = [0, *[LOCKED | SEALED] * len(prefix), *draft_marks, DRAFT_GAP if draft else 0]
    marks[1 + len(prefix)] &= ~JOINED

    terms = [list(term) for term in request.terms if term]
    if not terms:
        return tokens, marks
    cursor, shift = 1 + len(prefix), 0
    is_start = word_starts([*map(boundary, tokens)])
    found = _locate(terms, tokens, cursor, is_start)
    for index, term in enumerate(terms):
        if index in found:
            start = found[index] + shift
        else:
            end = next((found[i] + shift for i in sorted(found) if i > index), len(tokens) - 1)
            places = [place for place in range(cursor, end + 1) if is_start[place]] or [end]
            words = [word for word in itertools.pairwise(places) if not marks[word[0]] & LOCKED]
            spans = words if request.is_own_draft and words else [(p, p) for p in places]
            start, stop = choose(tokens, term, spans) if len(spans) > 1 else spans[0]
            tokens[start:stop], is_start[start:stop] = term, [True] * len(term)
            marks[start : stop + 1] = [0] * len(term) + [marks[stop] & ~DRAFT_GAP]
            shift += len(term) - (stop - start)
        cursor = start + len(term)
        if not soft:
            marks[start] |= LOCKED | STARTS_WORD
            marks[start + 1 : cursor] = [LOCKED | SEALED] * (len(term) - 1)
            marks[cursor - 1] |= ENDS_WORD
    return tokens, marks


def _draft_marks(request: Request, boundary: Callable[[int], int]) -> list[int]:
    if not request.whole_words:
        return [DRAFT_GAP] * len(request.draft)
    is_start = [*word_starts([*map(boundary, request.draft)]), True]
    marks, first = [], 0
    for place in range(len(request.draft)):
        first = place if is_start[place] else first
        marks.append(DRAFT_GAP | STARTS_WORD if is_start[place] else JOINED | SEALED)
        marks[place] |= ENDS_WORD if is_start[place + 1] else 0
        marks[first] |= LOCKED if place in request.locked else 0
    return marks


def _locate(
    terms: list[list[int]], tokens: list[int], first: int, is_start: list[bool]
) -> dict[int, int]:
    """Where as many terms as possible stand in `tokens` as whole words, in their order."""
    # For each number of terms found so far, the way to find them that ends earliest.
    best: dict[int, tuple[int, dict[int, int]]] = {0: (first, {})}
    for index, term in enumerate(terms):
        starts = [
            start
            for start in range(first, len(tokens) - len(term))
            if tokens[start : start + len(term)] == term
            and is_start[start]
            and is_start[start + len(term)]
        ]
        for count, (free_from, found) in list(best.items()):
            start = next((start for start in starts if start >= free_from), None)
            if start is not None and start + len(term) < best.get(count + 1, (len(tokens),))[0]:
                best[count + 1] = (start + len(term), found | {index: start})
    return best[max(best)][1]
