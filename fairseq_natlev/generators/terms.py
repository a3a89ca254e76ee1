"""The sequence that refinement starts from: a prefix, a draft and terms, with their marks."""

from collections.abc import Callable

from ..symbols import BOS, EOS
from .base import Request
from .canvas import DRAFT_GAP, LOCKED, SEALED, STARTS_TERM


def starting_point(
    request: Request,
    continues: Callable[[int], bool],
    soft: bool,
    choose: Callable[[list[list[int]]], int],
) -> tuple[list[int], list[int] | None]:
    """Tokens with <s> and </s>, and their marks.

    Terms that the draft holds stay where they are. For each of the others, `choose` gets every
    sequence that puts it at a word boundary in the right order, and picks one.
    """
    if not (request.draft or request.terms or request.prefix):
        return [BOS, EOS], None
    prefix, draft = list(request.prefix), list(request.draft)
    if prefix[-1:] == [EOS]:
        return [BOS, *prefix], [0] + [LOCKED | SEALED] * len(prefix)
    if draft[: len(prefix)] == prefix:
        draft = draft[len(prefix) :]
    tokens = [BOS, *prefix, *draft, EOS]
    marks = [0] + [LOCKED | SEALED] * len(prefix) + [DRAFT_GAP if draft else 0] * (len(draft) + 1)

    terms = [list(term) for term in request.terms if term]
    cursor = 1 + len(prefix)
    found = _locate(terms, tokens, cursor, continues)
    shift = 0
    for index, term in enumerate(terms):
        if index in found:
            start = found[index] + shift
        else:
            end = next((found[i] + shift for i in sorted(found) if i > index), len(tokens) - 1)
            places = [p for p in range(cursor, end + 1) if not continues(tokens[p - 1])] or [end]
            options = [tokens[:place] + term + tokens[place:] for place in places]
            start = places[choose(options) if len(places) > 1 else 0]
            tokens[start:start] = term
            marks[start : start + 1] = [0] * len(term) + [marks[start] & ~DRAFT_GAP]
            shift += len(term)
        cursor = start + len(term)
        if not soft:
            marks[start] |= LOCKED | STARTS_TERM
            marks[start + 1 : cursor] = [LOCKED | SEALED] * (len(term) - 1)
    return tokens, marks


def _locate(
    terms: list[list[int]], tokens: list[int], first: int, continues: Callable[[int], bool]
) -> dict[int, int]:
    """Where as many terms as possible stand in `tokens` as whole words, in their order."""
    # For each number of terms found so far, the way to find them that ends earliest.
    best: dict[int, tuple[int, dict[int, int]]] = {0: (first, {})}
    for index, term in enumerate(terms):
        starts = [
            start
            for start in range(first, len(tokens) - len(term))
            if tokens[start : start + len(term)] == term and not continues(tokens[start - 1])
        ]
        for count, (free_from, found) in list(best.items()):
            start = next((start for start in starts if start >= free_from), None)
            if start is not None and start + len(term) < best.get(count + 1, (len(tokens),))[0]:
                best[count + 1] = (start + len(term), found | {index: start})
    return best[max(best)][1]
