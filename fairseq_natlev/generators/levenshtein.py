"""The Levenshtein Transformer's decoding (Gu, Wang and Zhao 2019, section 3.3).

Each iteration deletes tokens, inserts placeholders and fills them, always by the likeliest action.
It ends when a sequence comes round again, or after `--max-iter` refinements.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..backends.base import Backend, Encoding, Scorer, States
from ..batches import Floats, Sentences
from ..formats.tables import Tables
from ..options import GENERATOR_OPTIONS, GeneratorOptions
from ..symbols import BOS, EOS
from .base import (
    BestTokens,
    Generator,
    Hypothesis,
    Request,
    TokenStep,
    best_distinct,
    rescore,
    spans,
)
from .boundaries import WordBoundaries

Fill = tuple[int, float, bool]
"""A placeholder's token and log-probability, and whether it stays."""


@dataclass
class Canvas:
    """One sequence under refinement, and the three edits on it."""

    row: int
    """Its request's place in the batch."""
    request: Request
    tokens: list[int]
    """With <s> and </s>."""
    limit: int
    steps: list[TokenStep] | None
    rank: int = 0
    """Its number among its request's canvases."""
    iterations: int = 0
    converged: bool = False
    hit_length_limit: bool = False
    scores: list[float] = field(default_factory=list)
    """Each token's log-probability when it was written."""
    placeholders: list[int] = field(default_factory=list)
    """The places of those that this iteration has inserted."""

    def __post_init__(self) -> None:
        self.scores = self.scores or [0.0] * len(self.tokens)
        self.seen = {tuple(self.tokens)}
        self._record("start", [0] * len(self.tokens))

    def as_read(self) -> list[int]:
        """What the decoder gets."""
        return self.tokens

    def deletion_input(self) -> list[int]:
        return self.as_read()

    def deletions(self, logits: Floats, options: GeneratorOptions) -> list[bool]:
        """Which tokens should go, from logits [tokens, 2]. <s> and </s> always stay."""
        keep, drop = logits[1:-1].T
        return [False, *(drop > keep + options.keep_bias).tolist(), False]

    def gap_scores(self, logits: Floats, options: GeneratorOptions) -> Floats:
        """[gaps, K_max + 1], with the paper's penalty on inserting nothing."""
        logits[:, 0] -= options.eos_penalty
        return logits

    def bans(self) -> list[int]:
        """For each placeholder, the word boundary flags that its token must not have."""
        return [0] * len(self.placeholders)

    def delete(self, wanted: list[bool]) -> None:
        if True in wanted:
            self._record("delete", wanted)
            kept = [not gone for gone in wanted]
            self.tokens = list(itertools.compress(self.tokens, kept))
            self.scores = list(itertools.compress(self.scores, kept))

    def insert(self, counts: Sequence[int], placeholder: int) -> None:
        """Puts `counts[k]` placeholders after token k, up to the length limit."""
        room = max(0, self.limit - (len(self.tokens) - 2))
        self.hit_length_limit = sum(counts) > room
        self.placeholders = []
        for gap, wanted in enumerate(counts):
            if wanted and (count := min(wanted, room - len(self.placeholders))):
                at = gap + 1 + len(self.placeholders)
                self.tokens[at:at] = [placeholder] * count
                self.scores[at:at] = [0.0] * count
                self.placeholders += range(at, at + count)
        if self.placeholders:
            self._record("insert", [token == placeholder for token in self.tokens])

    def fill(self, fills: Sequence[Fill]) -> None:
        is_new = [False] * len(self.tokens)
        is_dropped = [False] * len(self.tokens)
        for place, (token, score, stays) in zip(self.placeholders, fills, strict=True):
            self.tokens[place] = token
            self.scores[place] = score
            is_new[place] = True
            is_dropped[place] = not stays
        self._record("fill", is_new)
        self.delete(is_dropped)

    def end_iteration(self) -> None:
        self.iterations += 1
        self.converged = tuple(self.tokens) in self.seen
        self.seen.add(tuple(self.tokens))

    def hypothesis(self) -> Hypothesis:
        ending = self.iterations, self.converged, self.hit_length_limit
        return Hypothesis(self.tokens[1:-1], self.scores[1:], *ending, self.steps or [])

    def _record(self, action: str, marks: Sequence[int]) -> None:
        if self.steps is not None:
            number = 0 if action == "start" else self.iterations + 1
            self.steps.append(
                TokenStep(number, action, self.tokens[1:-1], [*map(int, marks[1:-1])])
            )


Start = Callable[[Sequence[Request], Encoding, bool], list[Canvas]]
"""Gives y^0 for each request, or several of them. The last argument asks for a trace."""
Counter = Callable[[Canvas, Floats], list[int]]
"""Gives the number of placeholders for each gap."""
Filler = Callable[[States, Sequence[Canvas]], list[Fill]]
"""Gives the token for each placeholder."""


@dataclass
class Heads:
    """The deletion head and the placeholder head."""

    backend: Backend

    def read(
        self, encoding: Encoding, rows: list[int], sequences: Sentences, head: str
    ) -> list[tuple[Floats, Floats]]:
        """One pass through the layers of `head`: each sequence's deletion logits and gap logits."""
        if not sequences:
            return []
        deletion, gap = self.backend.edit_pass(encoding, rows, sequences, head)
        return [(deletion[p], gap[p.start : p.stop - 1]) for p in spans(map(len, sequences))]


@dataclass
class GivenSequences:
    """The paper's `Start`: the empty sequence for translation, and a draft for post-editing."""

    options: GeneratorOptions
    target_limit: int

    def __call__(self, requests: Sequence[Request], _: Encoding, trace: bool) -> list[Canvas]:
        canvases = []
        for row, request in enumerate(requests):
            tokens = [BOS, *request.draft, EOS]
            limit = self.options.length_limit(len(request.source), self.target_limit)
            canvases.append(Canvas(row, request, tokens, limit, [] if trace else None))
        return canvases


def likeliest_counts(canvas: Canvas, scores: Floats) -> list[int]:
    """The paper's `Counter`."""
    return scores.argmax(1).tolist()


@dataclass
class LikeliestFills:
    """The paper's `Filler`: each takes its likeliest token, whatever the others take."""

    best_tokens: BestTokens

    def __call__(self, states: States, canvases: Sequence[Canvas]) -> list[Fill]:
        bans = bans_of(canvases)
        best = self.best_tokens(states, len(bans), bans if bans.any() else None)
        tokens = best.classes[:, 0].tolist()
        scores = best.scores[:, 0].tolist()
        return list(zip(tokens, scores, itertools.repeat(True)))


class Parts(NamedTuple):
    start: Start
    count_placeholders: Counter
    fill: Filler


class LevenshteinGenerator(Generator):
    """Without `parts` it decodes as the paper does.

    Each of the three edits makes at most one decoder pass and one trip to the host.
    """

    reads = GENERATOR_OPTIONS  # each says in its declaration which model it needs

    def __init__(
        self,
        backend: Backend,
        options: GeneratorOptions,
        boundaries: WordBoundaries,
        teacher: Scorer | None,
        tables: Tables,
        parts: Parts | None = None,
    ) -> None:
        super().__init__(backend, options, boundaries, teacher, tables)
        self.heads = Heads(backend)
        start = GivenSequences(options, self.target_limit)
        self.parts = parts or Parts(start, likeliest_counts, LikeliestFills(self.best_tokens))

    def decode(
        self, requests: Sequence[Request], encoding: Encoding, trace: bool
    ) -> list[list[Hypothesis]]:
        canvases = self.parts.start(requests, encoding, trace)
        self.refine(canvases, encoding)
        rows = [canvas.row for canvas in canvases]
        found = [canvas.hypothesis() for canvas in canvases]
        if self.teacher is not None:
            rescore(self.teacher.read([request.source for request in requests]), rows, found)
        candidates: list[list[Hypothesis]] = [[] for _ in requests]
        for row, hypothesis in zip(rows, found, strict=True):
            candidates[row].append(hypothesis)
        return [best_distinct(own, self.options.nbest) for own in candidates]

    def refine(self, canvases: list[Canvas], encoding: Encoding) -> None:
        """Hook: the iterations."""
        active = canvases
        for _ in range(self.options.max_iter + 1):
            gap_logits = self._delete(active, encoding)
            self._insert(active, gap_logits, encoding)
            self._fill([canvas for canvas in active if canvas.placeholders], encoding)
            for canvas in active:
                canvas.end_iteration()
            active = [c for c in active if self.options.force_max_iter or not c.converged]
            if not active:
                break

    def choose_deletions(self, canvas: Canvas, logits: Floats) -> list[bool]:
        """Hook: which tokens go, from logits [tokens, 2]."""
        return canvas.deletions(logits, self.options)

    def choose_counts(self, canvas: Canvas, scores: Floats) -> list[int]:
        """Hook: the placeholders for each gap, from scores [gaps, K_max + 1]."""
        return self.parts.count_placeholders(canvas, scores)

    def choose_tokens(self, states: States, canvases: Sequence[Canvas]) -> list[Fill]:
        """Hook: the token for each placeholder."""
        return self.parts.fill(states, canvases)

    def _delete(self, active: list[Canvas], encoding: Encoding) -> dict[int, Floats]:
        """Returns, by the `id` of a canvas, the gap logits that need no pass of their own."""
        canvases = [canvas for canvas in active if len(canvas.tokens) > 2]
        inputs = [canvas.deletion_input() for canvas in canvases]
        read = self.heads.read(encoding, [canvas.row for canvas in canvases], inputs, "deletion")
        layers = self.backend.info.layers
        reusable = {}
        for canvas, sequence, (logits, gap_logits) in zip(canvases, inputs, read, strict=True):
            canvas.delete(self.choose_deletions(canvas, logits))
            if len(canvas.tokens) == len(sequence) and layers["deletion"] == layers["placeholder"]:
                reusable[id(canvas)] = gap_logits
        return reusable

    def _insert(self, active: list[Canvas], logits: dict[int, Floats], encoding: Encoding) -> None:
        unread = [canvas for canvas in active if id(canvas) not in logits]
        rows = [canvas.row for canvas in unread]
        sequences = [canvas.as_read() for canvas in unread]
        read = self.heads.read(encoding, rows, sequences, "placeholder")
        for canvas, (_, gap_logits) in zip(unread, read, strict=True):
            logits[id(canvas)] = gap_logits
        for canvas in active:
            scores = canvas.gap_scores(logits[id(canvas)], self.options)
            canvas.insert(self.choose_counts(canvas, scores), self.backend.info.target_size)

    def _fill(self, canvases: list[Canvas], encoding: Encoding) -> None:
        if not canvases:
            return
        rows = [canvas.row for canvas in canvases]
        sequences = [canvas.as_read() for canvas in canvases]
        states = self.backend.fill_pass(encoding, rows, sequences, packed_placeholders(canvases))
        fills = iter(self.choose_tokens(states, canvases))
        for canvas in canvases:
            canvas.fill(list(itertools.islice(fills, len(canvas.placeholders))))


def bans_of(canvases: Sequence[Canvas]) -> NDArray[np.uint8]:
    """For each placeholder."""
    return np.array([ban for canvas in canvases for ban in canvas.bans()], np.uint8)


def packed_placeholders(canvases: Sequence[Canvas]) -> list[int]:
    """Their places when the canvases' tokens stand end to end."""
    pairs = zip(canvases, spans(len(canvas.tokens) for canvas in canvases), strict=True)
    return [part.start + place for canvas, part in pairs for place in canvas.placeholders]
