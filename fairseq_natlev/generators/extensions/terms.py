"""Terms that the translation must have (Susanto, Chollampatt and Tan 2020)."""

import itertools
from dataclasses import dataclass

import numpy as np

from ...backends.base import Encoding
from ...batches import log_softmax
from ...symbols import EOS
from ...text.tokenizer import Range
from ..base import TOKENS_PER_PASS, Request, known
from ..boundaries import WordBoundaries, word_starts
from ..levenshtein import Heads
from .drafts import DRAFT_GAP, ENDS_WORD, LOCKED, SEALED, STARTS_WORD

# Tokens that are read to place one term, which keeps a long draft's cost linear.
_TOKENS_PER_TERM = 3000


@dataclass
class Terms:
    heads: Heads
    boundaries: WordBoundaries
    are_soft: bool

    def add(
        self, request: Request, tokens: list[int], marks: list[int], row: int, encoding: Encoding
    ) -> None:
        """Terms that the draft holds stay where they are. The others go between words, in order.

        A model's own draft has some other word for each, so there they take a word's place.
        """
        terms = [list(term) for term in request.terms if term]
        if not terms or EOS in request.prefix:
            return
        cursor = 1 + len(request.prefix)
        shift = 0
        is_start = word_starts([request.boundary(token, self.boundaries) for token in tokens])
        found = _locate(terms, tokens, cursor, is_start)
        for index, term in enumerate(terms):
            if index in found:
                start = found[index] + shift
            else:
                end = next((found[i] + shift for i in sorted(found) if i > index), len(tokens) - 1)
                places = [place for place in range(cursor, end + 1) if is_start[place]] or [end]
                free = [word for word in itertools.pairwise(places) if not marks[word[0]] & LOCKED]
                ranges = free if request.is_own_draft and free else [(p, p) for p in places]
                read = (known(side, request.unknown_as) for side in (tokens, term))
                start, stop = self._best_range(ranges, row, encoding, *read)
                tokens[start:stop] = term
                is_start[start:stop] = [True] * len(term)
                marks[start : stop + 1] = [0] * len(term) + [marks[stop] & ~DRAFT_GAP]
                shift += len(term) - (stop - start)
            cursor = start + len(term)
            if not self.are_soft:
                marks[start] |= LOCKED | STARTS_WORD
                marks[start + 1 : cursor] = [LOCKED | SEALED] * (len(term) - 1)
                marks[cursor - 1] |= ENDS_WORD

    def _best_range(
        self, ranges: list[Range], row: int, encoding: Encoding, tokens: list[int], term: list[int]
    ) -> Range:
        """The range, perhaps empty, in whose place the deletion head best likes a term."""
        if len(ranges) == 1:
            return ranges[0]
        affordable = max(2, _TOKENS_PER_TERM // len(tokens))
        if len(ranges) > affordable:
            (heads,) = self.heads.read(encoding, [row], [tokens], "placeholder")
            is_kept, is_complete = (log_softmax(logits)[:, 0] for logits in heads)
            trust = [is_kept[a] if a < b else is_complete[a - 1] for a, b in ranges]
            ranges = [ranges[index] for index in np.argsort(trust, kind="stable")[:affordable]]
        sequences = [tokens[:start] + term + tokens[stop:] for start, stop in ranges]
        scores: list[float] = []
        size = max(1, TOKENS_PER_PASS // len(sequences[0]))
        for start in range(0, len(sequences), size):
            part = sequences[start : start + size]
            read = self.heads.read(encoding, [row] * len(part), part, "deletion")
            scores += [float(log_softmax(logits)[1:-1, 0].sum()) for logits, _ in read]
        return ranges[scores.index(max(scores))]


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
