"""Care for a given draft or prefix: whole words, locked tokens, and a bias towards keeping."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ...backends.base import Encoding
from ...batches import Floats, log_softmax
from ...formats.manifests import ModelInfo
from ...options import GeneratorOptions
from ...symbols import BOS, CHANGE_MARK, EOS, JOINS_LEFT, JOINS_RIGHT, in_one_word
from ..base import Hypothesis, Request, known
from ..boundaries import WordBoundaries, word_starts
from ..levenshtein import Canvas, Start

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
    edits_words: bool = False
    """Whether the model was trained to delete whole words."""
    keeping: float = 0.0
    completeness: float = 0.0
    """For a draft, the last log-probabilities that what was kept should stay, and lacks nothing."""

    def as_read(self) -> list[int]:
        return known(self.tokens, self.request.unknown_as)

    def boundary(self, place: int) -> int:
        return self.request.boundary(self.tokens[place], self.words)

    def deletion_input(self) -> list[int]:
        tokens = self.as_read()
        for place in reversed(self.changes):
            tokens.insert(place + 1, CHANGE_MARK)
        return tokens

    def deletions(self, logits: Floats, options: GeneratorOptions) -> list[bool]:
        if self.changes:
            marks = [1 + number + place for number, place in enumerate(self.changes)]
            logits = np.delete(logits, marks, 0)
            self.changes = ()
        if self.request.draft:
            self.keeping = float(log_softmax(logits[1:-1])[:, 0].sum())
        margins = [drop - keep for keep, drop in logits.tolist()]
        if self.edits_words:
            self.add_up_doubled_words(margins)
        wanted = [False, *(margin > options.keep_bias for margin in margins[1:-1]), False]
        if True in wanted:
            self.respect_words(wanted)
        return wanted

    def gap_scores(self, logits: Floats, options: GeneratorOptions) -> Floats:
        if self.request.draft:
            self.completeness = float(log_softmax(logits)[:, 0].sum())
        scores = super().gap_scores(logits, options)
        scores[:, 0] += [_bias_of_a_gap(mark, options.keep_bias) for mark in self.marks[1:]]
        return scores

    def bans(self) -> list[int]:
        return [self.ban(place - 1, place + 1) for place in self.placeholders]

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


def _bias_of_a_gap(mark: int, keep_bias: float) -> float:
    """Towards inserting nothing before a token with this mark."""
    if mark & SEALED:
        return math.inf
    return keep_bias if mark & DRAFT_GAP else 0.0


@dataclass
class MarkedStart:
    """A `Start` that marks each sequence with a draft, terms or a prefix."""

    start: Start
    add_terms: Callable[[Request, list[int], list[int], int, Encoding], None]
    boundaries: WordBoundaries
    model: ModelInfo
    target_limit: int

    def __call__(
        self, requests: Sequence[Request], encoding: Encoding, trace: bool
    ) -> list[Canvas]:
        canvases = self.start(requests, encoding, trace)
        for row, request in enumerate(requests):
            if not (request.draft or request.terms or request.prefix):
                continue
            tokens, marks = self._marked_tokens(request)
            self.add_terms(request, tokens, marks, row, encoding)
            canvas = MarkedCanvas(
                row,
                request,
                tokens,
                canvases[row].limit,
                [] if trace else None,
                marks=marks,
                words=self.boundaries,
                edits_words=self.model.edits_words,
            )
            if tokens[1:-1] == list(request.draft):
                canvas.scores[1 : 1 + len(request.draft_scores)] = request.draft_scores
                if self.model.reads_change_marks:
                    canvas.changes = request.changes[: self.target_limit - len(request.draft)]
            canvases[row] = canvas
        return canvases

    def _marked_tokens(self, request: Request) -> tuple[list[int], list[int]]:
        """The prefix and the draft between <s> and </s>, and their marks."""
        prefix = list(request.prefix)
        prefix_marks = [LOCKED | SEALED] * len(prefix)
        if prefix[-1:] == [EOS]:
            return [BOS, *prefix], [0, *prefix_marks]
        draft = list(request.draft)
        draft_marks = self._draft_marks(request)
        if draft[: len(prefix)] == prefix:
            del draft[: len(prefix)]
            del draft_marks[: len(prefix)]
        marks = [0, *prefix_marks, *draft_marks, DRAFT_GAP if draft else 0]
        marks[1 + len(prefix)] &= ~JOINED
        return [BOS, *prefix, *draft, EOS], marks

    def _draft_marks(self, request: Request) -> list[int]:
        if not request.whole_words:
            return [DRAFT_GAP] * len(request.draft)
        flags = [request.boundary(token, self.boundaries) for token in request.draft]
        is_start = [*word_starts(flags), True]
        marks = []
        first = 0
        for place in range(len(request.draft)):
            first = place if is_start[place] else first
            marks.append(DRAFT_GAP | STARTS_WORD if is_start[place] else JOINED | SEALED)
            marks[place] |= ENDS_WORD if is_start[place + 1] else 0
            marks[first] |= LOCKED if place in request.locked else 0
        return marks
