"""Decoding for `--one-pass-edits`: a pass deletes any tokens, and puts one token in any gap.

A word can take several passes. So the last pass only reads, and unfinished edits are undone.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...backends.base import Encoding
from ...batches import Floats, Sentences
from ...evidence import gather_evidence
from ...messages import NatlevError
from ...symbols import BOS, PAD
from ..base import Hypothesis, Request, known, spans, steps_between
from ..boundaries import WordBoundaries, word_starts
from ..levenshtein import Canvas, Heads, LevenshteinGenerator
from .drafts import MarkedCanvas

_NEW = -1


class Proposal(NamedTuple):
    deletion: Floats
    gaps: Floats
    fills: list[int]
    scores: list[float]


class _Editing:
    """A canvas that remembers how it began."""

    def __init__(self, canvas: MarkedCanvas) -> None:
        self.canvas = canvas
        self.tokens = [*canvas.tokens]
        self.scores = [*canvas.scores]
        self.origins = list(range(len(canvas.tokens)))
        """For each token, its place at the start, or _NEW."""

    def may_insert(self, gap: int, token: int) -> bool:
        """Nothing is glued to a protected word."""
        return token != PAD and not self.canvas.words(token) & self.canvas.ban(gap, gap + 1)

    def edit(self, deletes: list[bool], counts: list[int], proposal: Proposal, slot: int) -> None:
        """Both lists are for the tokens as they were read. `slot` is the placeholder."""
        canvas = self.canvas
        kept = [place for place, goes in enumerate(deletes) if not goes]
        canvas.delete(deletes)
        counts = [
            counts[place] * self.may_insert(gap, proposal.fills[place])
            for gap, place in enumerate(kept[:-1])
        ]
        canvas.insert(counts, slot)
        filled = list(itertools.compress(kept, counts))[: len(canvas.placeholders)]
        if filled:
            canvas.fill([(proposal.fills[place], proposal.scores[place], True) for place in filled])
        self.origins = [self.origins[place] for place in kept]
        for place in canvas.placeholders:
            self.origins.insert(place, _NEW)
        canvas.end_iteration()

    def undo_unfinished(self, deletes: list[bool], counts: list[int]) -> None:
        """Each stretch of words that the heads would still change goes back to how it began."""
        canvas = self.canvas
        tokens = list[int]()
        scores = list[float]()
        starts = [
            word_starts([canvas.request.boundary(token, canvas.words) for token in side])
            for side in (self.tokens, canvas.tokens)
        ]
        places = enumerate(self.origins)
        cuts = [
            (old, new) for new, old in places if old != _NEW and starts[0][old] and starts[1][new]
        ]
        for (old, new), (old_end, new_end) in itertools.pairwise(cuts):
            if any(deletes[new : new_end + 1]) or any(counts[new:new_end]):
                tokens += self.tokens[old:old_end]
                scores += self.scores[old:old_end]
            else:
                tokens += canvas.tokens[new:new_end]
                scores += canvas.scores[new:new_end]
        if canvas.steps is not None:
            canvas.steps += steps_between(canvas.iterations + 1, canvas.tokens[1:-1], tokens[1:])
        canvas.tokens[:-1] = tokens
        canvas.scores[:-1] = scores


@dataclass
class OnePassHeads(Heads):
    boundaries: WordBoundaries

    def propose(
        self, encoding: Encoding, rows: list[int], sequences: Sentences, are_own: list[bool]
    ) -> Iterator[Proposal]:
        reading = self.backend.reader_pass(encoding, rows, sequences)
        found = gather_evidence(reading, sequences, are_own, self.boundaries.flags)
        logits = self.backend.edit_logits(found.states, found.evidence, found.windows)
        for part in spans(map(len, sequences)):
            fills = found.fills[part].tolist()
            scores = found.scores[part].tolist()
            yield Proposal(logits[part, :2], logits[part][:-1, 2:], fills, scores)

    def read(
        self, encoding: Encoding, rows: list[int], sequences: Sentences, head: str
    ) -> list[tuple[Floats, Floats]]:
        proposals = self.propose(encoding, rows, sequences, [True] * len(rows))
        return [(proposal.deletion, proposal.gaps) for proposal in proposals]


class OnePassGenerator(LevenshteinGenerator):
    def decode(
        self, requests: Sequence[Request], encoding: Encoding, trace: bool
    ) -> list[list[Hypothesis]]:
        if self.options.from_nothing or any(request.prefix for request in requests):
            raise NatlevError("a one-pass editor needs a whole draft: no prefix or --from-nothing")
        return super().decode(requests, encoding, trace)

    def refine(self, canvases: list[Canvas], encoding: Encoding) -> None:
        heads = OnePassHeads(self.backend, self.boundaries)
        active = [_Editing(canvas) for canvas in canvases if isinstance(canvas, MarkedCanvas)]
        while active:
            rows = [editing.canvas.row for editing in active]
            sequences = [editing.canvas.as_read() for editing in active]
            are_own = [editing.canvas.request.is_own_draft for editing in active]
            proposals = heads.propose(encoding, rows, sequences, are_own)
            active = [e for e, p in zip(active, proposals, strict=True) if self._goes_on(e, p)]

    def _goes_on(self, editing: _Editing, proposal: Proposal) -> bool:
        canvas = editing.canvas
        deletes = self.choose_deletions(canvas, proposal.deletion)
        counts = self.choose_counts(canvas, canvas.gap_scores(proposal.gaps, self.options))
        if not (canvas.converged or canvas.iterations > self.options.max_iter):
            before = [*canvas.tokens]
            editing.edit(deletes, counts, proposal, self.backend.info.target_size)
            if canvas.tokens != before:
                return True
        editing.undo_unfinished(deletes, counts)
        # What is left of a first pass is no worse for the limit, so it needs no review.
        canvas.converged |= canvas.request.is_own_draft or not (any(deletes) or any(counts))
        return False

    def attention(self, request: Request, found: Hypothesis) -> Floats:
        encoding = self.backend.encode([request.source])
        sequence = [BOS, *known(found.tokens, request.unknown_as)]
        weights = self.backend.attention(encoding, sequence, are_copies=False).mean(0)
        return weights[:-1, self.backend.info.source_start : -1]
