"""LevT's first guess: from a fertility pass, at a scaled length, or as several candidates."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...backends.base import Encoding
from ...batches import Floats
from ..base import Generator, Hypothesis, Request
from ..boundaries import WordBoundaries
from ..levenshtein import Canvas, Counter, Start


@dataclass
class FirstPassStart:
    """A `Start` in which a fertility pass drafts each request that has no draft or prefix."""

    start: Start
    first_pass: Generator
    target_limit: int

    def __call__(
        self, requests: Sequence[Request], encoding: Encoding, trace: bool
    ) -> list[Canvas]:
        if not all(request.draft or request.prefix for request in requests):
            drafts = (ranked[0] for ranked in self.first_pass.decode(requests, encoding, False))
            requests = list(map(self._drafted, requests, drafts))
        return self.start(requests, encoding, trace)

    def _drafted(self, request: Request, found: Hypothesis) -> Request:
        if request.draft or request.prefix:
            return request
        draft = found.tokens[: self.target_limit - sum(map(len, request.terms))]
        return replace(
            request,
            draft=draft,
            draft_scores=found.token_scores[: len(draft)],
            whole_words=self.first_pass.backend.info.edits_words,
            is_own_draft=True,
        )


@dataclass
class CandidateStart:
    """A `Start` with `count` copies of each canvas, for `CandidateCounts` to tell apart."""

    start: Start
    count: int
    boundaries: WordBoundaries

    def __call__(
        self, requests: Sequence[Request], encoding: Encoding, trace: bool
    ) -> list[Canvas]:
        canvases = []
        for canvas in self.start(requests, encoding, trace):
            canvases.append(canvas)
            for rank in range(1, self.count):
                candidate = copy.deepcopy(canvas, {id(self.boundaries): self.boundaries})
                candidate.rank = rank
                canvases.append(candidate)
        return canvases


@dataclass
class CandidateCounts:
    """A `Counter`. At first, candidate n takes the n-th cheapest change of one of the best counts.

    From the empty sequence these are simply the likeliest lengths.
    """

    count: Counter

    def __call__(self, canvas: Canvas, scores: Floats) -> list[int]:
        counts = self.count(canvas, scores)
        if canvas.rank and canvas.iterations == 0:
            with np.errstate(invalid="ignore"):  # a sealed gap's best score is infinite
                costs = scores.max(1, keepdims=True) - scores
            costs[range(len(counts)), counts] = np.inf
            cheapest = int(costs.argsort(None, "stable")[min(canvas.rank, costs.size) - 1])
            if costs.flat[cheapest] < np.inf:
                gap, count = divmod(cheapest, scores.shape[1])
                counts[gap] = count
        return counts


@dataclass
class ScaledFirstLength:
    """A `Counter` for `--first-length-scale`."""

    count: Counter
    scale: float

    def __call__(self, canvas: Canvas, scores: Floats) -> list[int]:
        counts = self.count(canvas, scores)
        is_empty = len(canvas.tokens) == 2
        return [math.floor(counts[0] * self.scale + 0.5)] if is_empty else counts
