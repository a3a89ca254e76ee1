"""The teacher verifies a student's text: speculative decoding (Xia et al. 2023).

A pass feeds the teacher the next few tokens of the draft. It keeps each that is within a margin of
its own best, and writes its best in place of the first that is not. The student then drafts again
from there, by searching the slots that it has already scored.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from rapidfuzz.distance import Levenshtein

from ...backends.base import States, Teacher, Verdict
from ...batches import Floats, by_length
from ...loops import ends_in_a_repeat, looping_tokens
from ...symbols import EOS, UNK
from ..base import Generator, Hypothesis, Request, Resume, Wrapper, steps_between
from .doubt import Doubt

# Few lines of a batch may be doubtful, so the teacher pools those of several.
_POOLED_BATCHES = 8
# On a CPU so few lines are faster one by one with drafts than together without.
_ONE_BY_ONE = 3
# The chance that the teacher keeps a token is about the first, plus the second times the student's.
_KEPT_ANYWAY = 0.58
_KEPT_IF_SURE = 0.4
_USUAL_SCORE = -0.7


class Verifying(Wrapper):
    """Any generator's lines, or only its doubtful ones, become the teacher's."""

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
        rows = range(len(requests))
        allowed = [row for row in rows if _can_verify(teacher, requests[row])]
        certain = set(allowed)
        if options.verify == "doubtful":
            certain = {row for row in allowed if self._doubt.before_decoding(requests[row])}
        # A draft is of no use where the teacher writes one token in each pass.
        reads_ahead = teacher.lookahead(1 if len(rows) <= _ONE_BY_ONE else len(rows)) > 1
        wants_drafts = trace or options.verify_margin or reads_ahead
        ranked = [[Hypothesis([], [0.0], 0)] for _ in requests]
        states = dict[int, States]()
        drafted = [row for row in rows if wants_drafts or row not in certain]
        for batch in _batches(requests, drafted, self.backend.tokens_at_once):
            encoding = self.backend.encode([requests[row].source for row in batch])
            drafts = self.inner.decode([requests[row] for row in batch], encoding, trace)
            for number, row in enumerate(batch):
                ranked[row] = drafts[number]
                states[row] = self.backend.encoder_states(encoding, number)
                if row not in certain:
                    self._doubt.mark(requests[row], ranked[row][0])

        doubted = [row for row in allowed if row in certain or ranked[row][0].is_doubtful]
        batches = _batches(requests, doubted, self.backend.tokens_at_once)
        if reads_ahead and teacher.lookahead(len(rows)) == 1:
            batches = [[row] for row in doubted]
        for batch in batches:
            sources = [requests[row].source for row in batch]
            limits = [options.length_limit(len(source), teacher.limits[1]) for source in sources]
            encoded = [states.get(row) for row in batch]
            texts = [ranked[row][0] for row in batch]
            found = verify(teacher, sources, encoded, texts, limits, options.verify_margin, trace)
            for row, hypothesis in zip(batch, found, strict=True):
                ranked[row] = [hypothesis]
        return ranked


def _batches(requests: Sequence[Request], rows: list[int], tokens: int) -> list[list[int]]:
    lengths = [max(len(requests[row].source), len(requests[row].draft)) + 1 for row in rows]
    return [[rows[n] for n in batch] for batch in by_length(lengths, tokens, len(rows))]


def _can_verify(teacher: Teacher, request: Request) -> bool:
    """The teacher knows nothing of a user's draft or terms, and would write over them."""
    is_given = request.terms or request.prefix or request.has_a_users_draft
    return not is_given and len(request.source) <= teacher.limits[0]


class _FixedDraft:
    """A `Resume` for a student that cannot draft again. It finds the text's place in the draft."""

    def __init__(self, draft: Hypothesis, unknown: frozenset[int]) -> None:
        self._tokens = [UNK if token in unknown else token for token in draft.tokens]
        self._place = 0
        self._length = 0

    def __call__(self, text: Sequence[int], most: int) -> tuple[list[int], list[float]]:
        for length in range(self._length + 1, len(text) + 1):
            is_as_drafted = self._tokens[self._place : self._place + 1] == [text[length - 1]]
            self._place = self._place + 1 if is_as_drafted else self._find_place(text[:length])
        self._length = len(text)
        tokens = [*self._tokens[self._place : self._place + most], EOS][:most]
        return tokens, [_USUAL_SCORE] * len(tokens)

    def _find_place(self, text: Sequence[int]) -> int:
        """After the start of the draft that is most like the text."""

        def rank(end: int) -> tuple[int, bool, int]:
            start = self._tokens[:end]
            return Levenshtein.distance(text, start), start[-1:] != text[-1:], -end

        return min(range(len(self._tokens) + 1), key=rank)


@dataclass
class _Line:
    source: Sequence[int]
    resume: Resume | None
    """None if there is no draft."""
    limit: int
    unknown: frozenset[int]
    """The letters that are <unk> to the teacher."""
    tokens: list[int] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)
    passes: int = 0
    is_done: bool = False
    is_cut: bool = False

    def guesses(self, most: int, least_chance: float) -> list[int]:
        """The last is not read, so it need not be likely."""
        if self.resume is None:
            return [EOS]
        guesses = []
        chance = 1.0
        for token, score in zip(*self.resume(self.tokens, most), strict=True):
            guesses.append(UNK if token in self.unknown else token)
            chance *= _KEPT_ANYWAY + _KEPT_IF_SURE * math.exp(score)
            if chance < least_chance:
                break
        return guesses or [EOS]

    def take(self, guesses: Sequence[int], verdicts: Sequence[Verdict], margin: float) -> None:
        self.passes += 1
        for guess, (best, best_score, guess_score) in zip(guesses, verdicts, strict=False):
            best = UNK if best in self.unknown else best
            # A student that stops early must not end the line, so </s> gets no margin.
            is_close = guess != EOS and margin > 0 and best_score - guess_score < margin
            if guess != best and not is_close:
                self._write(best, best_score)
                return
            self._write(guess, guess_score)
            if self.is_done:
                return

    def _write(self, token: int, score: float) -> None:
        self.scores.append(score)
        if token == EOS:
            self.is_done = True
            self.is_cut = ends_in_a_repeat(self.tokens, self.source)
            return
        self.tokens.append(token)
        if surplus := looping_tokens(self.tokens, self.source):
            del self.tokens[-surplus:], self.scores[-surplus:]
        elif len(self.tokens) < self.limit:
            return
        self.scores.append(0.0)
        self.is_done = self.is_cut = True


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
    lines = []
    for source, draft, limit in zip(sources, drafts, limits, strict=True):
        # With a margin the draft's own wording stays, so a better guess would change the text.
        resume = None if margin else draft.resume
        if resume is None and draft.tokens:
            resume = _FixedDraft(draft, unknown)
        lines.append(_Line(source, resume, limit, unknown))
    cache = teacher.begin(sources, states)
    active = lines
    while active:
        starts = [len(line.tokens) for line in active]
        most = min(teacher.lookahead(len(active)), teacher.limits[1] + 1 - max(starts))
        guesses = [[EOS]] * len(active)
        if most > 1 or margin:
            drafted = [line.guesses(most, teacher.least_chance) for line in active]
            # A GPU replays its pass for one width.
            width = max(map(len, drafted)) if teacher.least_chance else most
            guesses = [own + [EOS] * (width - len(own)) for own in drafted]
        last = [line.tokens[-1] if line.tokens else teacher.start_token for line in active]
        inputs = [[token, *own[:-1]] for token, own in zip(last, guesses, strict=True)]
        found = cache.step(inputs, starts, guesses, margin)
        for line, own, verdicts in zip(active, guesses, found, strict=True):
            line.take(own, verdicts, margin)
        rows = list(range(len(active)))
        for row in reversed([row for row, line in enumerate(active) if line.is_done]):
            rows[row] = rows[-1]  # so the fewest rows of the cache move
            rows.pop()
        if 0 < len(rows) < len(active):
            cache.keep(rows)
        active = [active[row] for row in rows]
    return [_result(line, draft, trace) for line, draft in zip(lines, drafts, strict=True)]


def _result(line: _Line, draft: Hypothesis, trace: bool) -> Hypothesis:
    found = Hypothesis(line.tokens, line.scores, draft.iterations + line.passes, verified=True)
    found.hit_length_limit = line.is_cut
    if trace:
        found.steps = draft.steps + steps_between(draft.iterations + 1, draft.tokens, line.tokens)
    return found
