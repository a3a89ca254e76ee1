"""The teacher verifies a student's text: speculative decoding (Xia et al. 2023).

A pass feeds the teacher the next few tokens of the draft. It keeps each that is within a margin of
its own best, and writes its best in place of the first that is not.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
from rapidfuzz.distance import Levenshtein

from ...backends.base import States, Teacher
from ...batches import Floats, by_length
from ...loops import ends_in_a_repeat, looping_tokens
from ...symbols import EOS, UNK
from ..base import Generator, Hypothesis, Request, Wrapper, steps_between
from .doubt import Doubt

# A teacher's pass reads one token of each line, so it pools the doubtful lines of several batches.
_POOLED_BATCHES = 8
TEACHERS_BATCHES = 3


class Verifying(Wrapper):
    """Any generator's doubtful lines, or all its lines, become the teacher's."""

    verifier: Teacher

    def __init__(self, student: Generator, teacher: Teacher) -> None:
        super().__init__(student)
        self.verifier = teacher
        self._doubt = Doubt(student)

    @property
    def tokens_at_once(self) -> int:
        return _POOLED_BATCHES * self.inner.tokens_at_once

    def attention(self, request: Request, found: Hypothesis) -> Floats:
        if not found.verified:
            return self.inner.attention(request, found)
        weights = self.verifier.attention(request.source, found.tokens)
        return weights[:, -1 - len(request.source) : -1]

    def encode_and_decode(self, requests: Sequence[Request], trace: bool) -> list[list[Hypothesis]]:
        teacher = self.verifier
        options = self.options
        backend = self.backend
        is_new = list(map(self._doubt.before_decoding, requests))
        allowed = [row for row, request in enumerate(requests) if _can_verify(teacher, request)]
        certain = {row for row in allowed if is_new[row] or options.verify == "always"}
        # A draft is of no use where the teacher writes its own text, one token in each pass.
        wants_drafts = trace or options.verify_margin or teacher.lookahead(len(requests)) > 1
        drafted = [row for row in range(len(requests)) if wants_drafts or row not in certain]
        ranked = [[Hypothesis([], [0.0], 0)] for _ in requests]
        states = dict[int, States]()
        for rows in _batches(requests, drafted, backend.tokens_at_once):
            encoding = backend.encode([requests[row].source for row in rows])
            drafts = self.inner.decode([requests[row] for row in rows], encoding, trace)
            for number, row in enumerate(rows):
                ranked[row] = drafts[number]
                states[row] = backend.encoder_states(encoding, number)
                best = ranked[row][0]
                best.is_doubtful = is_new[row] or self._doubt.after_decoding(requests[row], best)

        doubted = [row for row in allowed if row in certain or ranked[row][0].is_doubtful]
        for rows in _batches(requests, doubted, TEACHERS_BATCHES * backend.tokens_at_once):
            sources = [requests[row].source for row in rows]
            limits = [options.length_limit(len(source), teacher.limits[1]) for source in sources]
            encoded = [states.get(row) for row in rows]
            texts = [ranked[row][0] for row in rows]
            found = verify(teacher, sources, encoded, texts, limits, options.verify_margin, trace)
            for row, hypothesis in zip(rows, found, strict=True):
                ranked[row] = [hypothesis]
        return ranked


def _batches(requests: Sequence[Request], rows: list[int], tokens: int) -> list[list[int]]:
    lengths = [max(len(requests[row].source), len(requests[row].draft)) + 1 for row in rows]
    return [[rows[n] for n in batch] for batch in by_length(lengths, tokens, len(rows))]


def _can_verify(teacher: Teacher, request: Request) -> bool:
    """The teacher knows nothing of a user's draft or terms, and would write over them."""
    is_given = request.terms or request.prefix or request.has_a_users_draft
    return not is_given and len(request.source) <= teacher.limits[0]


@dataclass
class _Line:
    source: Sequence[int]
    draft: list[int]
    limit: int
    unknown: frozenset[int]
    """The letters that are <unk> to the teacher."""
    tokens: list[int] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)
    place: int = 0
    """Where the draft goes on after `tokens`."""
    passes: int = 0
    is_done: bool = False
    is_cut: bool = False

    def guesses(self, count: int) -> list[int]:
        return [*self.draft[self.place : self.place + count], *[EOS] * count][:count]

    def take(self, verdicts: Iterable[tuple[int, int, float, float]], margin: float) -> None:
        """One pass's guesses, each with the teacher's best token and the scores of both."""
        self.passes += 1
        for guess, best, best_score, guess_score in verdicts:
            best = UNK if best in self.unknown else best
            # A student that stops early must not end the line, so </s> gets no margin.
            is_close = guess != EOS and margin > 0 and best_score - guess_score < margin
            if guess != best and not is_close:
                self._write(best, best_score, was_guessed=False)
                return
            self._write(guess, guess_score, was_guessed=True)
            if self.is_done:
                return

    def _write(self, token: int, score: float, was_guessed: bool) -> None:
        self.scores.append(score)
        if token == EOS:
            self.is_done = True
            self.is_cut = ends_in_a_repeat(self.tokens, self.source)
            return
        self.tokens.append(token)
        self.place = self.place + 1 if was_guessed else self._find_place()
        if surplus := looping_tokens(self.tokens, self.source):
            del self.tokens[-surplus:], self.scores[-surplus:]
        elif len(self.tokens) < self.limit:
            return
        self.scores.append(0.0)
        self.is_done = self.is_cut = True

    def _find_place(self) -> int:
        """After the start of the draft that is most like the text so far."""

        def rank(end: int) -> tuple[int, bool, int]:
            start = self.draft[:end]
            return Levenshtein.distance(self.tokens, start), start[-1:] != self.tokens[-1:], -end

        return min(range(len(self.draft) + 1), key=rank)


def verify(
    teacher: Teacher,
    sources: Sequence[Sequence[int]],
    states: Sequence[States | None],
    drafts: Sequence[Hypothesis],
    limits: Sequence[int],
    margin: float,
    trace: bool,
) -> list[Hypothesis]:
    """A draft may be empty. At margin 0 it only saves passes: the text is the teacher's own."""
    unknown = teacher.unknown_tokens
    lines = [
        _Line(source, [UNK if t in unknown else t for t in draft.tokens], limit, unknown)
        for source, draft, limit in zip(sources, drafts, limits, strict=True)
    ]
    cache = teacher.begin(sources, states)
    active = lines
    while active:
        width = teacher.lookahead(len(active)) if any(line.draft for line in active) else 1
        width = min(width, *(teacher.limits[1] + 1 - len(line.tokens) for line in active))
        guesses = np.array([line.guesses(width) for line in active])
        last = [line.tokens[-1] if line.tokens else teacher.start_token for line in active]
        inputs = np.column_stack([last, guesses[:, :-1]])
        found = cache.step(inputs, np.array([len(line.tokens) for line in active]), guesses)
        for line, *columns in zip(active, guesses.tolist(), *found, strict=True):
            line.take(zip(*columns, strict=True), margin)
        rows = list(range(len(active)))
        for row in reversed([row for row, line in enumerate(active) if line.is_done]):
            rows[row] = rows[-1]  # so the fewest rows of the cache move
            rows.pop()
        if len(rows) < len(active):
            active = [active[row] for row in rows]
            cache.keep(rows)
    return [_result(line, draft, trace) for line, draft in zip(lines, drafts, strict=True)]


def _result(line: _Line, draft: Hypothesis, trace: bool) -> Hypothesis:
    found = Hypothesis(line.tokens, line.scores, draft.iterations + line.passes, verified=True)
    found.hit_length_limit = line.is_cut
    if trace:
        found.steps = draft.steps + steps_between(draft.iterations + 1, draft.tokens, line.tokens)
    return found
