"""Care for a given draft or prefix: whole words, locked tokens, and a bias towards keeping."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...backends.base import Choices, Encoding, States
from ...batches import Floats, log_softmax
from ...symbols import BOS, CHANGE_MARK, EOS, JOINS_LEFT, JOINS_RIGHT, in_one_word
from ..base import Hypothesis, Request, TokenStep, known
from ..boundaries import WordBoundaries, word_starts
from ..levenshtein import Canvas, Refinement

# Marks on a token.
LOCKED = 1  # it is never deleted
SEALED = 2  # nothing is inserted before it
STARTS_WORD = 4  # nothing is joined to its start
DRAFT_GAP = 8  # the gap before it is as the draft had it
ENDS_WORD = 16  # nothing is joined to its end
JOINED = 32  # it stays or goes together with the token before it
_IN_A_WORD = LOCKED | STARTS_WORD | JOINED


@dataclass(kw_only=True)
class MarkedCanvas(Canvas):
    marks: list[int]
    words: WordBoundaries
    changes: Sequence[int] = ()
    """See `Request.changes`. Only the first deletion reads them."""
    keeping: float = 0.0
    completeness: float = 0.0
    """For a draft, the last log-probabilities that what was kept should stay, and lacks nothing."""

    def as_read(self) -> list[int]:
        return known(self.tokens, self.request.unknown_as)

    def boundary(self, place: int) -> int:
        return self.request.boundary(self.tokens[place], self.words)

    def delete(self, wanted: list[bool]) -> None:
        kept = (place for place, gone in enumerate(wanted) if not gone)
        self.marks = [self.marks[p] & ~DRAFT_GAP if wanted[p - 1] else self.marks[p] for p in kept]
        super().delete(wanted)

    def insert(self, counts: Sequence[int], placeholder: int) -> None:
        super().insert(counts, placeholder)
        for place in self.placeholders:
            self.marks[place : place + 1] = [0, self.marks[place] & ~DRAFT_GAP]

    def hypothesis(self) -> Hypothesis:
        found = super().hypothesis()
        found.token_scores[-1] = found.token_scores[-1] + self.keeping + self.completeness
        return found

    def _word_ranges(self) -> list[tuple[int, int]]:
        starts = (place for place in range(1, len(self.marks)) if not self.marks[place] & JOINED)
        return list(itertools.pairwise(starts))

    def add_up_doubled_words(self, margins: list[float]) -> None:
        """Deleting either of two equal words gives one text, so the second gets both chances."""
        for (first, second), (_, end) in itertools.pairwise(self._word_ranges()):
            if self.tokens[first:second] == self.tokens[second:end]:
                both = max(margins[first:second]), max(margins[second:end])
                chance = sum(0.5 + 0.5 * math.tanh(margin / 2) for margin in both)
                chance = min(max(chance, 1e-6), 1 - 1e-3)
                margins[first:end] = [-math.inf] * (end - first)
                margins[second] = math.log(chance / (1 - chance))

    def respect_words(self, wanted: list[bool]) -> None:
        """A word goes whole if any of its tokens should, and a locked one never goes."""
        marks = self.marks
        for start, end in self._word_ranges():
            goes = True in wanted[start:end] and not marks[start] & LOCKED
            wanted[start:end] = [goes] * (end - start)
        # A fragment that a deletion would glue to a protected word goes too.
        for step, edge in ((-1, STARTS_WORD), (1, ENDS_WORD)):
            word = None
            for place in range(len(marks))[::step]:
                if word is not None and not wanted[place] and not marks[place] & _IN_A_WORD:
                    wanted[place] = in_one_word(*map(self.boundary, sorted((word, place))))
                if not wanted[place]:
                    word = place if marks[place] & edge else None

    def ban(self, left: int, right: int) -> int:
        """The boundary flags that would join a token between two places to a protected word."""
        before = self.marks[right] & STARTS_WORD and self.boundary(right) & JOINS_LEFT
        after = self.marks[left] & ENDS_WORD and self.boundary(left) & JOINS_RIGHT
        return (JOINS_RIGHT if before else 0) | (JOINS_LEFT if after else 0)


def bans_of(canvases: Sequence[Canvas]) -> NDArray[np.uint8]:
    """For each placeholder."""
    places = ((canvas, place) for canvas in canvases for place in canvas.placeholders)
    bans = [c.ban(p - 1, p + 1) if isinstance(c, MarkedCanvas) else 0 for c, p in places]
    return np.array(bans, np.uint8)


class Drafts(Refinement):
    def initial_sequences(
        self, requests: Sequence[Request], encoding: Encoding, trace: bool
    ) -> list[Canvas]:
        canvases = super().initial_sequences(requests, encoding, trace)
        for row, request in enumerate(requests):
            if not (request.draft or request.terms or request.prefix):
                continue
            tokens, marks = self.marked_tokens(request, row, encoding)
            limit, steps = canvases[row].limit, list[TokenStep]() if trace else None
            canvas = MarkedCanvas(
                row, request, tokens, limit, steps, marks=marks, words=self.boundaries
            )
            canvases[row] = canvas
            if tokens[1:-1] == list(request.draft):
                canvas.scores[1 : 1 + len(request.draft_scores)] = request.draft_scores
                if self.backend.info.reads_change_marks:
                    canvas.changes = request.changes[: self.target_limit - len(request.draft)]
        return canvases

    def marked_tokens(
        self, request: Request, row: int, encoding: Encoding
    ) -> tuple[list[int], list[int]]:
        """Hook: the prefix and the draft between <s> and </s>, and their marks."""
        prefix, draft = list(request.prefix), list(request.draft)
        if prefix[-1:] == [EOS]:
            return [BOS, *prefix], [0] + [LOCKED | SEALED] * len(prefix)
        draft_marks = self._draft_marks(request)
        if draft[: len(prefix)] == prefix:
            draft, draft_marks = draft[len(prefix) :], draft_marks[len(prefix) :]
        marks = [0, *[LOCKED | SEALED] * len(prefix), *draft_marks, DRAFT_GAP if draft else 0]
        marks[1 + len(prefix)] &= ~JOINED
        return [BOS, *prefix, *draft, EOS], marks

    def _draft_marks(self, request: Request) -> list[int]:
        if not request.whole_words:
            return [DRAFT_GAP] * len(request.draft)
        flags = [request.boundary(token, self.boundaries) for token in request.draft]
        is_start, marks, first = [*word_starts(flags), True], [], 0
        for place in range(len(request.draft)):
            first = place if is_start[place] else first
            marks.append(DRAFT_GAP | STARTS_WORD if is_start[place] else JOINED | SEALED)
            marks[place] |= ENDS_WORD if is_start[place + 1] else 0
            marks[first] |= LOCKED if place in request.locked else 0
        return marks

    def deletion_input(self, canvas: Canvas) -> list[int]:
        tokens = super().deletion_input(canvas)
        for place in reversed(canvas.changes if isinstance(canvas, MarkedCanvas) else ()):
            tokens = [*tokens[: place + 1], CHANGE_MARK, *tokens[place + 1 :]]
        return tokens

    def choose_deletions(self, canvas: Canvas, logits: Floats) -> list[bool]:
        if not isinstance(canvas, MarkedCanvas):
            logits[:, 0] += self.options.keep_bias
            return super().choose_deletions(canvas, logits)
        if canvas.changes:
            logits = np.delete(logits, [1 + n + p for n, p in enumerate(canvas.changes)], 0)
            canvas.changes = ()
        if canvas.request.draft:
            canvas.keeping = float(log_softmax(logits[1:-1])[:, 0].sum())
        margins = [drop - keep for keep, drop in logits.tolist()]
        if self.backend.info.edits_words:
            canvas.add_up_doubled_words(margins)
        wanted = [False, *(margin > self.options.keep_bias for margin in margins[1:-1]), False]
        if True in wanted:
            canvas.respect_words(wanted)
        return wanted

    def gap_scores(self, canvas: Canvas, logits: Floats) -> Floats:
        if not isinstance(canvas, MarkedCanvas):
            return super().gap_scores(canvas, logits)
        if canvas.request.draft:
            canvas.completeness = float(log_softmax(logits)[:, 0].sum())
        scores, bias = super().gap_scores(canvas, logits), self.options.keep_bias
        marks = canvas.marks[1:]
        scores[:, 0] += [math.inf if m & SEALED else bias if m & DRAFT_GAP else 0.0 for m in marks]
        return scores

    def slot_choices(self, states: States, canvases: Sequence[Canvas]) -> Choices:
        bans = bans_of(canvases)
        if not bans.any():
            return super().slot_choices(states, canvases)
        return self.best_tokens(states, len(bans), bans)
