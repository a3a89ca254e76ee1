"""A stretch of a line that translation must not change."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

HIDDEN = ("tag", "block", "emoji")
"""The kinds that a model never reads."""
CLAIMED = "\0"
"""A parser reads this in place of each character that an earlier one has claimed."""


class Part(NamedTuple):
    start: int
    end: int
    kind: str
    """Hidden, or else "literal", "format", "code" (such as A4-0123) or "number"."""
    text: str = ""
    opens: str = ""
    """For the first of a pair of tags or marks, the pair's name."""
    closes: str = ""


def pairs_of_marks(parts: Iterable[Part]) -> Iterator[tuple[Part, Part]]:
    """Unlike a tag, a mark such as ** is plain text without its partner."""
    unclosed: dict[str, Part] = {}
    for part in parts:
        if part.opens and part.text[0] not in "<&":
            unclosed[part.opens] = part
        elif part.closes in unclosed:
            yield unclosed.pop(part.closes), part
