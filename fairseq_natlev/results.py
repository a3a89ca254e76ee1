"""What `Translator` returns when asked for more than text."""

from dataclasses import dataclass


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


@dataclass(frozen=True)
class Translation:
    source: str
    text: str
    score: float
    """The mean token log-probability: the teacher's if there is one, or else the model's."""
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
