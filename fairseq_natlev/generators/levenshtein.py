"""The Levenshtein Transformer's decoding (Gu, Wang and Zhao 2019, section 3.3).

Each iteration deletes tokens, inserts placeholders and fills them, always by the likeliest action.
It ends when a sequence comes round again, or after `--max-iter` refinements.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

from ..backends.base import Choices, Encoding, States
from ..batches import Floats, Sentences
from ..symbols import BOS, EOS
from .base import Generator, Hypothesis, Request, TokenStep, spans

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

    def delete(self, wanted: list[bool]) -> None:
        if True in wanted:
            self._record("delete", wanted)
            kept = [not gone for gone in wanted]
            self.tokens = list(itertools.compress(self.tokens, kept))
            self.scores = list(itertools.compress(self.scores, kept))

    def insert(self, counts: Sequence[int], placeholder: int) -> None:
        """Puts `counts[k]` placeholders after token k, up to the length limit."""
        room = max(0, self.limit - (len(self.tokens) - 2))
        self.hit_length_limit, self.placeholders = sum(counts) > room, []
        for gap, wanted in enumerate(counts):
            if wanted and (count := min(wanted, room - len(self.placeholders))):
                at = gap + 1 + len(self.placeholders)
                self.tokens[at:at] = [placeholder] * count
                self.scores[at:at] = [0.0] * count
                self.placeholders += range(at, at + count)
        if self.placeholders:
            self._record("insert", [token == placeholder for token in self.tokens])

    def fill(self, fills: Sequence[Fill]) -> None:
        is_new, is_dropped = [False] * len(self.tokens), [False] * len(self.tokens)
        for place, (token, score, stays) in zip(self.placeholders, fills, strict=True):
            self.tokens[place], self.scores[place] = token, score
            is_new[place], is_dropped[place] = True, not stays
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


class Refinement(Generator):
    """Each of the three edits makes at most one decoder pass and one trip to the host."""

    def decode(
        self, requests: Sequence[Request], encoding: Encoding, trace: bool
    ) -> list[list[Hypothesis]]:
        canvases = self.initial_sequences(requests, encoding, trace)
        self.refine(canvases, encoding)
        return [[canvas.hypothesis()] for canvas in canvases]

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

    def initial_sequences(
        self, requests: Sequence[Request], encoding: Encoding, trace: bool
    ) -> list[Canvas]:
        """Hook: y^0. Translation starts from the empty sequence, and post-editing from a draft."""
        return [
            Canvas(row, r, [BOS, *r.draft, EOS], self.length_limit(r), [] if trace else None)
            for row, r in enumerate(requests)
        ]

    def deletion_input(self, canvas: Canvas) -> list[int]:
        """Hook: what the deletion head reads."""
        return canvas.as_read()

    def choose_deletions(self, canvas: Canvas, logits: Floats) -> list[bool]:
        """Hook: from [tokens, 2]. <s> and </s> always stay."""
        return [False, *(logits[1:-1, 1] > logits[1:-1, 0]).tolist(), False]

    def gap_scores(self, canvas: Canvas, logits: Floats) -> Floats:
        """Hook: [gaps, K_max + 1], with the paper's penalty on inserting nothing."""
        logits[:, 0] -= self.options.eos_penalty
        return logits

    def choose_counts(self, canvas: Canvas, scores: Floats) -> list[int]:
        """Hook: the placeholders for each gap."""
        return scores.argmax(1).tolist()

    def slot_choices(self, states: States, canvases: Sequence[Canvas]) -> Choices:
        """Hook: the likeliest tokens for each placeholder."""
        return self.best_tokens(states, sum(len(canvas.placeholders) for canvas in canvases))

    def choose_tokens(self, states: States, canvases: Sequence[Canvas]) -> list[Fill]:
        """Hook: each placeholder takes its likeliest token, whatever the others take."""
        tokens, scores = (side[:, 0].tolist() for side in self.slot_choices(states, canvases))
        return list(zip(tokens, scores, itertools.repeat(True)))

    def read(
        self, encoding: Encoding, rows: list[int], sequences: Sentences, head: str
    ) -> list[tuple[Floats, Floats]]:
        """One pass through the layers of `head`: each sequence's deletion logits and gap logits."""
        if not sequences:
            return []
        deletion, gap = self.backend.edit_pass(encoding, rows, sequences, head)
        return [(deletion[p], gap[p.start : p.stop - 1]) for p in spans(map(len, sequences))]

    def _delete(self, active: list[Canvas], encoding: Encoding) -> dict[int, Floats]:
        """Returns, by the `id` of a canvas, the gap logits that need no pass of their own."""
        canvases = [canvas for canvas in active if len(canvas.tokens) > 2]
        inputs = list(map(self.deletion_input, canvases))
        read = self.read(encoding, [canvas.row for canvas in canvases], inputs, "deletion")
        layers, reusable = self.backend.info.layers, {}
        for canvas, sequence, (logits, gap_logits) in zip(canvases, inputs, read, strict=True):
            canvas.delete(self.choose_deletions(canvas, logits))
            if len(canvas.tokens) == len(sequence) and layers["deletion"] == layers["placeholder"]:
                reusable[id(canvas)] = gap_logits
        return reusable

    def _insert(self, active: list[Canvas], logits: dict[int, Floats], encoding: Encoding) -> None:
        unread = [canvas for canvas in active if id(canvas) not in logits]
        rows, sequences = [c.row for c in unread], [c.as_read() for c in unread]
        read = self.read(encoding, rows, sequences, "placeholder")
        for canvas, (_, gap_logits) in zip(unread, read, strict=True):
            logits[id(canvas)] = gap_logits
        for canvas in active:
            counts = self.choose_counts(canvas, self.gap_scores(canvas, logits[id(canvas)]))
            canvas.insert(counts, self.backend.info.target_size)

    def _fill(self, canvases: list[Canvas], encoding: Encoding) -> None:
        if not canvases:
            return
        rows, sequences = [c.row for c in canvases], [c.as_read() for c in canvases]
        states = self.backend.fill_pass(encoding, rows, sequences, packed_placeholders(canvases))
        fills = iter(self.choose_tokens(states, canvases))
        for canvas in canvases:
            canvas.fill(list(itertools.islice(fills, len(canvas.placeholders))))


def packed_placeholders(canvases: Sequence[Canvas]) -> list[int]:
    """Their places when the canvases' tokens stand end to end."""
    pairs = zip(canvases, spans(len(canvas.tokens) for canvas in canvases), strict=True)
    return [part.start + place for canvas, part in pairs for place in canvas.placeholders]
