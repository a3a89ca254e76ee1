"""What both generators do."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..backends.base import (
    Backend,
    Choices,
    Encoding,
    Floats,
    Restrictions,
    ScoredSources,
    Scorer,
    States,
    Teacher,
)
from ..formats.tables import Tables
from ..options import DecodingOptions
from ..symbols import FIRST_WORD, UNK
from .boundaries import WordBoundaries
from .doubt import KnownText
from .hypotheses import Hypothesis, Request
from .ngram_search import OPTION_MARGIN, PIECES_PER_POSITION, NgramSearch
from .routing import decode

# Target tokens in one pass over candidates. It bounds memory for any number of them.
TOKENS_PER_PASS = 4096
_POOLED_BATCHES = 8


def known(tokens: Sequence[int], unknown: int = UNK) -> list[int]:
    return [unknown if token < 0 else token for token in tokens]


def rescore(scored: ScoredSources, rows: Sequence[int], hypotheses: Sequence[Hypothesis]) -> None:
    """Replace the hypotheses' scores by the teacher's."""
    size = max(1, TOKENS_PER_PASS // max(len(h.token_scores) for h in hypotheses))
    for start in range(0, len(rows), size):
        part = hypotheses[start : start + size]
        scores = scored.token_scores(rows[start : start + size], [known(h.tokens) for h in part])
        for hypothesis, token_scores in zip(part, scores, strict=True):
            hypothesis.token_scores = token_scores


def best_distinct(hypotheses: Sequence[Hypothesis], count: int) -> list[Hypothesis]:
    distinct: dict[tuple[int, ...], Hypothesis] = {}
    for hypothesis in sorted(hypotheses, key=lambda hypothesis: -hypothesis.score):
        distinct.setdefault(tuple(hypothesis.tokens), hypothesis)
    return list(distinct.values())[:count]


class Generator:
    carried: Teacher | None = None
    """The teacher that the model carries."""

    def __init__(
        self,
        backend: Backend,
        options: DecodingOptions,
        boundaries: WordBoundaries,
        teacher: Scorer | None,
        tables: Tables,
    ) -> None:
        self.backend, self.options, self.boundaries, self.teacher = (
            backend,
            options,
            boundaries,
            teacher,
        )
        self.ngram_search = NgramSearch(tables, options) if options.search else None
        self.known_text = KnownText(tables) if "known_words" in tables else None
        self._count = (
            min(PIECES_PER_POSITION, backend.info.target_size - FIRST_WORD) if options.search else 1
        )
        self._restrictions = Restrictions(options.unkpen, margin=OPTION_MARGIN)
        limits = [(backend.info.source_limit, backend.info.target_limit)]
        limits += [teacher.limits] if teacher else []
        self.source_limit, self.target_limit = map(min, zip(*limits, strict=True))

    @property
    def models(self) -> Sequence[Any]:
        """The torch back end's networks."""
        return self.backend.models

    def fits(self, request: Request) -> bool:
        given = len(request.draft) + len(request.prefix) + sum(map(len, request.terms))
        return len(request.source) <= self.source_limit and given <= self.target_limit

    def generate(self, requests: Sequence[Request], trace: bool = False) -> list[list[Hypothesis]]:
        """Ranked hypotheses for each request; an empty one if it is empty or does not fit."""
        usable = [bool(request.source) and self.fits(request) for request in requests]
        chosen = [request for request, wanted in zip(requests, usable, strict=True) if wanted]
        results = iter(decode(self, chosen, trace) if chosen else [])
        return [next(results) if wanted else [Hypothesis([], [0.0], 0)] for wanted in usable]

    def attention(self, request: Request, found: Hypothesis) -> Floats:
        """[tokens, source]: how much each output token reads each source token."""
        if found.verified and self.carried is not None:
            weights = self.carried.attention(request.source, found.tokens)
            weights = weights[:, -1 - len(request.source) : -1]
        else:
            weights = self._attention(self.backend.encode([request.source]), request, found)
            weights = weights[:, self.backend.info.source_start : -1]
        return weights / np.maximum(weights.sum(1, keepdims=True), 1e-9)

    def _attention(self, encoding: Encoding, request: Request, found: Hypothesis) -> Floats:
        """Averaged over the layers, and with every token that the encoder reads."""
        raise NotImplementedError

    def search(
        self, requests: Sequence[Request], encoding: Encoding, trace: bool
    ) -> list[list[Hypothesis]]:
        """The model's own ranked hypotheses for each request."""
        raise NotImplementedError

    @property
    def tokens_at_once(self) -> int:
        """For a call of `generate`. The teacher pools the doubtful lines of several batches."""
        return self.backend.tokens_at_once * (_POOLED_BATCHES if self.verifier else 1)

    @property
    def verifier(self) -> Teacher | None:
        """The carried teacher, if it may verify. One that ranks candidates has had its say."""
        is_off = self.options.verify == "never" or self.options.ranks_candidates
        return self.carried if self.carried and self.carried.can_verify and not is_off else None

    def _length_limit(self, request: Request) -> int:
        return self.options.length_limit(len(request.source), self.target_limit)

    def _best_words(
        self, states: States, positions: int, bans: NDArray[np.uint8] | None = None
    ) -> Choices:
        """The likeliest tokens for the states: one each, or enough for the search."""
        backend, parts = self.backend, []
        for start in range(0, positions, backend.rows_at_once):
            block, limits = slice(start, start + backend.rows_at_once), self._restrictions
            if bans is not None:
                limits = limits._replace(
                    bans=bans[block], boundaries=self.boundaries.flags[FIRST_WORD:]
                )
            parts.append(backend.top_k(backend.word_logits(states, block), self._count, limits))
        return as_tokens(Choices.joined(parts))


def as_tokens(choices: Choices) -> Choices:
    return Choices(choices.classes + np.int32(FIRST_WORD), choices.scores)
