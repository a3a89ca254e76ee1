"""What `Translator` returns when asked for more than text."""

from dataclasses import dataclass, field
from enum import StrEnum


@dataclass(frozen=True)
class Step:
    """One step of decoding, with a mark for each of its subwords.

    | action    | tokens                          | marks               |
    | --------- | ------------------------------- | ------------------- |
    | start     | the draft and the terms         | all 0               |
    | delete    | before the deletion             | 1 if deleted        |
    | insert    | with the new placeholders       | 1 if a placeholder  |
    | fill      | with the placeholders filled in | 1 if new            |
    | fertility | the source                      | each one's copies   |
    """

    iteration: int
    action: str
    tokens: tuple[str, ...]
    marks: tuple[int, ...]


@dataclass(frozen=True)
class Match:
    """A translation memory's pair for a line."""

    source: str
    target: str
    score: float
    """One minus the word edit distance between the sources, over the longer one's words."""
    origin: str = field(default="", compare=False)
    """The name of the memory that holds it."""


class Review(StrEnum):
    """The reasons to look at a translation. The wording may change, but a name never does."""

    GUESSED = "a protected part was placed by guess"
    NUMBERED = "arguments changed their order, so they got numbers"
    PARTS_DIFFER = "the protected parts differ from the source's"
    NUMBER = "the numbers differ from the source's"
    UNIT = "a number's unit or currency may differ from the source's"
    WORDS_KEPT = "words inside a protected part were not translated"
    FORCED_TERM = "a term was forced in"
    UNEDITED = "a near match's differing words may be unedited"
    UNTRANSLATED = "the model wrote nothing that is safe to use, so the source stands"
    IN_PARTS = "a long sentence was translated in parts"
    LENGTH_LIMIT = "the length limit was hit"
    ITERATION_LIMIT = "the iteration limit was hit"
    TOO_LONG = "too long for the model"
    UNSPELLED = "a letter that the teacher lacks is missing"
    DOUBTFUL = "the model is unsure of it, and no teacher has verified it"
    LOW_SCORE = "the score is low"


@dataclass(frozen=True)
class Translation:
    source: str
    text: str
    score: float
    """The mean token log-probability, less for a near match the more that it differs."""
    iterations: int
    """With the last one, which usually only finds that nothing changes."""
    converged: bool
    """False if the iteration limit stopped it."""
    hit_length_limit: bool = False
    too_long: bool = False
    """The input did not fit the model, and `text` is empty."""
    steps: tuple[Step, ...] = ()
    alternatives: tuple["Translation", ...] = ()
    """With `nbest`, the other candidates, best first."""
    match: Match | None = None
    """The memory's pair that was copied or edited."""
    unknown_characters: int = 0
    """How many of the source's the model cannot read."""
    glossary_terms: tuple[str, ...] = ()
    """Those that the source holds."""
    review: tuple[str, ...] = ()
    """The reasons to look at it, from `Review`. Empty if there is none."""
    verified: bool = False
    """Whether the teacher read all its sentences."""

    @property
    def review_codes(self) -> tuple[str, ...]:
        """The names of the reasons in `Review`, such as DOUBTFUL."""
        return tuple(Review(reason).name for reason in self.review)


def too_long(source: str) -> Translation:
    return Translation(source, "", 0.0, 0, True, too_long=True, review=(Review.TOO_LONG,))
