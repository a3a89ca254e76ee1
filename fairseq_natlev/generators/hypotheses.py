"""What a generator takes and gives."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..symbols import UNK


@dataclass
class Request:
    """One sentence, as ids without <s> and </s>.

    In the draft and the terms a negative id stands for a token that the dictionary lacks. The model
    reads it as <unk>, and it comes back unchanged if it is kept.
    """

    source: Sequence[int]
    draft: Sequence[int] = ()
    terms: Sequence[Sequence[int]] = ()
    prefix: Sequence[int] = ()
    """May end with </s>, and is then the whole output."""
    unknown_boundaries: Mapping[int, int] = field(default_factory=dict)
    """Each negative id's word boundary flags."""
    unknown_as: int = UNK
    """What the model reads for a negative id."""
    whole_words: bool = False
    """Whether a word of the draft is kept or deleted whole."""
    locked: Container[int] = ()
    """The places in the draft whose words are never deleted."""
    changes: Sequence[int] = ()
    """The places in the draft where a stretch that differs from its match begins or ends."""
    draft_scores: Sequence[float] = ()
    """The log-probabilities of a draft that a first pass wrote."""
    is_own_draft: bool = False
    """Whether a first pass or a drafter wrote it, and not the user."""


class TokenStep(NamedTuple):
    """See `results.Step`, which is this with text."""

    iteration: int
    action: str
    tokens: Sequence[int]
    marks: Sequence[int]


@dataclass
class Hypothesis:
    tokens: list[int]
    token_scores: list[float]
    """One more than `tokens`, for </s>. It holds CTC's unused slots, or doubts about a draft."""
    iterations: int
    converged: bool = True
    hit_length_limit: bool = False
    steps: list[TokenStep] = field(default_factory=list)
    copies: Sequence[int] = ()
    """Of a fertility pass: the source position of each slot."""
    slots: Sequence[int] = ()
    """Of a fertility pass: the slot of each token."""
    verified: bool = False
    """Whether the teacher wrote it. The scores are then the teacher's."""
    is_doubtful: bool = False
    """Whether the student is unsure of it, and no teacher has read it."""

    @property
    def score(self) -> float:
        return sum(self.token_scores) / len(self.token_scores)
