"""One sequence under refinement: its tokens, what protects them, and the edits on it."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from ..symbols import BOS, EOS, JOINS_LEFT, JOINS_RIGHT, UNK, in_one_word
from .base import known
from .hypotheses import Hypothesis, TokenStep

# Marks on a token.
LOCKED = 1  # it is never deleted
SEALED = 2  # nothing is inserted before it
STARTS_WORD = 4  # nothing is joined to its start
DRAFT_GAP = 8  # the gap before it is as the draft had it
ENDS_WORD = 16  # nothing is joined to its end
JOINED = 32  # it stays or goes together with the token before it
_IN_A_WORD = LOCKED | STARTS_WORD | JOINED

Fill = tuple[int, float, bool]
"""A placeholder's token and score, and whether the search dropped it."""


@dataclass
class Canvas:
    row: int
    """Its source's place in the batch."""
    tokens: list[int]
    """With <s> and </s>."""
    marks: list[int] | None
    """None, which is quicker, when no token has any."""
    limit: int
    boundary: Callable[[int], int]
    steps: list[TokenStep] | None = None
    rank: int = 0
    """Which of the first step's best guesses it follows."""
    unknown_as: int = UNK
    changes: Sequence[int] = ()
    """See `Request.changes`."""
    iterations: int = 0
    converged: bool = False
    hit_length_limit: bool = False
    scores: list[float] = field(default_factory=list)
    """Each token's log-probability when it was written. A draft's may be given."""
    keeping: float = 0.0
    completeness: float = 0.0
    """For a draft, the last log-probabilities that what was kept should stay, and lacks nothing."""
    is_a_draft: bool = False
    pools_twins: bool = False
    seen: set[tuple[int, ...]] = field(init=False)
    # The model's answers to the states that it has met. A cycle meets them again.
    known_counts: dict[tuple[int, ...], list[int]] = field(default_factory=dict)
    known_fills: dict[tuple[int, ...], list[Fill]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        assert self.tokens[0] == BOS and self.tokens[-1] == EOS
        self.scores = self.scores or [0.0] * len(self.tokens)
        self.seen = {tuple(self.tokens)}
        if self.steps is not None:
            self._record("start", [0] * len(self.tokens))

    def key(self) -> tuple[int, ...]:
        return (*self.tokens, *(self.marks or ()))

    def as_read(self) -> list[int]:
        return self.tokens if self.marks is None else known(self.tokens, self.unknown_as)

    def gap_biases(self, keep_bias: float) -> list[float]:
        """What to add to the logit of inserting nothing after each token."""
        if self.marks is None:
            return [0.0] * len(self.tokens)
        return [
            math.inf if mark & SEALED else keep_bias if mark & DRAFT_GAP else 0.0
            for mark in (*self.marks[1:], 0)
        ]

    def delete(self, margins: list[float], keep_bias: float = 0) -> bool:
        """Delete the unprotected tokens whose margin is over the bias. True if any went."""
        if self.marks is not None and self.pools_twins:
            self._pool_twins(margins, self.marks)
        margins = [margin - keep_bias for margin in margins]
        wanted = [margin > 0 for margin in margins]
        wanted[0] = wanted[-1] = False
        if self.marks is not None and True in wanted:
            self._respect_words(wanted, margins, self.marks)
        return self._remove(wanted)

    def _pool_twins(self, margins: list[float], marks: list[int]) -> None:
        """Deleting either of two equal words gives one text, so their chances add up."""
        starts = [place for place in range(1, len(marks)) if not marks[place] & JOINED]
        for first, second, end in zip(starts, starts[1:], starts[2:], strict=False):
            if self.tokens[first:second] == self.tokens[second:end]:
                own = max(margins[first:second]), max(margins[second:end])
                chance = sum(0.5 + 0.5 * math.tanh(margin / 2) for margin in own)
                chance = min(max(chance, 1e-6), 1 - 1e-3)
                margins[first:end] = [-math.inf] * (end - first)
                margins[second] = math.log(chance / (1 - chance))

    def _respect_words(self, wanted: list[bool], margins: list[float], marks: list[int]) -> None:
        starts = [place for place in range(1, len(marks)) if not marks[place] & JOINED]
        for start, end in itertools.pairwise(starts):
            goes = max(margins[start:end]) > 0 and not marks[start] & LOCKED
            wanted[start:end] = [goes] * (end - start)
        # A fragment that a deletion would glue to a protected word goes too.
        for step, edge in ((-1, STARTS_WORD), (1, ENDS_WORD)):
            word = None
            for place in range(len(marks))[::step]:
                if word is not None and not wanted[place] and not marks[place] & _IN_A_WORD:
                    left, right = sorted((word, place))
                    wanted[place] = in_one_word(
                        *(self.boundary(self.tokens[p]) for p in (left, right))
                    )
                if not wanted[place]:
                    word = place if marks[place] & edge else None

    def _remove(self, wanted: list[bool]) -> bool:
        if True not in wanted:
            return False
        if self.steps is not None:
            self._record("delete", wanted)
        kept = [place for place, gone in enumerate(wanted) if not gone]
        self.tokens = [self.tokens[place] for place in kept]
        self.scores = [self.scores[place] for place in kept]
        if self.marks is not None:
            self.marks = [
                self.marks[p] & ~DRAFT_GAP if wanted[p - 1] else self.marks[p] for p in kept
            ]
        return True

    def insert(self, counts: Sequence[int], placeholder: int) -> list[int]:
        """Put `counts[k]` placeholders after token k, up to the limit. Returns their places."""
        room = max(0, self.limit - (len(self.tokens) - 2))
        self.hit_length_limit = sum(counts) > room
        places: list[int] = []
        for gap, wanted in enumerate(counts):
            if wanted and (count := min(wanted, room - len(places))):
                at = gap + 1 + len(places)
                self.tokens[at:at] = [placeholder] * count
                self.scores[at:at] = [0.0] * count
                if self.marks is not None:
                    self.marks[at : at + 1] = [0] * count + [self.marks[at] & ~DRAFT_GAP]
                places += range(at, at + count)
        if places and self.steps is not None:
            self._record("insert", [token == placeholder for token in self.tokens])
        return places

    def ban(self, place: int) -> int:
        """The boundary flags that would join a placeholder to a protected word."""
        if self.marks is None:
            return 0
        ban = 0
        if (
            self.marks[place + 1] & STARTS_WORD
            and self.boundary(self.tokens[place + 1]) & JOINS_LEFT
        ):
            ban |= JOINS_RIGHT
        if (
            self.marks[place - 1] & ENDS_WORD
            and self.boundary(self.tokens[place - 1]) & JOINS_RIGHT
        ):
            ban |= JOINS_LEFT
        return ban

    def fill(self, places: Sequence[int], fills: Sequence[Fill]) -> None:
        dropped = [False] * len(self.tokens)
        for place, fill in zip(places, fills, strict=True):
            self.tokens[place], self.scores[place], dropped[place] = fill
        if self.steps is not None:
            self._record("fill", [place in places for place in range(len(self.tokens))])
        self._remove(dropped)

    def end_iteration(self) -> None:
        self.iterations += 1
        state = tuple(self.tokens)
        self.converged = state in self.seen
        self.seen.add(state)

    def hypothesis(self) -> Hypothesis:
        return Hypothesis(
            self.tokens[1:-1],
            [*self.scores[1:-1], self.scores[-1] + self.keeping + self.completeness],
            self.iterations,
            self.converged,
            self.hit_length_limit,
            self.steps or [],
        )

    def _record(self, action: str, marks: Sequence[int]) -> None:
        assert self.steps is not None
        iteration = 0 if action == "start" else self.iterations + 1
        self.steps.append(TokenStep(iteration, action, self.tokens[1:-1], [*map(int, marks[1:-1])]))
