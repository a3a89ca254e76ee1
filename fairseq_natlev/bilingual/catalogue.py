"""A file of messages that is to be filled in, whatever its format."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol


class Message(NamedTuple):
    """One that has no finished translation."""

    sources: list[str]
    """What each of the target's forms translates. Only a PO plural has several."""
    drafts: list[str]
    """Each form's old text, if the message is fuzzy."""
    context: str
    key: tuple[str, ...]
    """Its singular and, if it has one, its plural."""
    can_number_arguments: bool
    line: int
    fill: Callable[[Sequence[str], Sequence[str] | None], None]
    """Takes the forms, and the comments for a reviewer. With None, the message is finished."""


class Catalogue(Protocol):
    messages: list[Message]
    left_alone: int

    def as_text(self) -> str: ...
