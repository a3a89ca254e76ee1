"""LevT's first guess: from a fertility pass, at a scaled length, or as several candidates."""

import copy
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...backends.base import Encoding
from ...batches import Floats
from ..base import Generator, Hypothesis, Request, best_distinct, rescore, spans
from ..levenshtein import Canvas, Refinement


class FirstGuess(Refinement):
    first_pass_class: type[Generator]

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        options, info, self.first_pass = self.options, self.backend.info, None
        if info.has_fertility_pass and not options.from_nothing:
            options = replace(
                options, eos_penalty=options.first_pass_penalty, collapse_repeats=True
            )
            parts = self.backend, options, self.boundaries, None, self.tables
            self.first_pass = self.first_pass_class(*parts)

    def decode(
        self, requests: Sequence[Request], encoding: Encoding, trace: bool
    ) -> list[list[Hypothesis]]:
        count = self.options.candidates
        found = [ranked[0] for ranked in super().decode(requests, encoding, trace)]
        if self.teacher is not None:
            scored = self.teacher.read([request.source for request in requests])
            rescore(scored, [number // count for number in range(len(found))], found)
        parts = spans([count] * len(requests))
        return [best_distinct(found[part], self.options.nbest) for part in parts]

    def initial_sequences(
        self, requests: Sequence[Request], encoding: Encoding, trace: bool
    ) -> list[Canvas]:
        if self.first_pass is not None and not all(r.draft or r.prefix for r in requests):
            drafts = self.first_pass.decode(requests, encoding, False)
            requests = [self._drafted(r, d[0]) for r, d in zip(requests, drafts, strict=True)]
        canvases = []
        for canvas in super().initial_sequences(requests, encoding, trace):
            canvases.append(canvas)
            for rank in range(1, self.options.candidates):
                canvases.append(copy.deepcopy(canvas, {id(self.boundaries): self.boundaries}))
                canvases[-1].rank = rank
        return canvases

    def _drafted(self, request: Request, found: Hypothesis) -> Request:
        if request.draft or request.prefix:
            return request
        draft = found.tokens[: self.target_limit - sum(map(len, request.terms))]
        request = replace(request, draft=draft, draft_scores=found.token_scores[: len(draft)])
        return replace(request, whole_words=self.backend.info.edits_words, is_own_draft=True)

    def choose_counts(self, canvas: Canvas, scores: Floats) -> list[int]:
        """At first, candidate n takes the n-th cheapest change of one of the best counts.

        From the empty sequence these are simply the likeliest lengths.
        """
        counts = super().choose_counts(canvas, scores)
        if canvas.rank and canvas.iterations == 0:
            with np.errstate(invalid="ignore"):  # a sealed gap's best score is infinite
                costs = scores.max(1, keepdims=True) - scores
            costs[range(len(counts)), counts] = np.inf
            cheapest = int(costs.argsort(None, "stable")[min(canvas.rank, costs.size) - 1])
            if costs.flat[cheapest] < np.inf:
                gap, count = divmod(cheapest, scores.shape[1])
                counts[gap] = count
        if len(canvas.tokens) == 2:
            return [math.floor(counts[0] * self.options.first_length_scale + 0.5)]
        return counts
