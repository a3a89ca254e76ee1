"""A file of messages that is to be filled in, whatever its format."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from .entries import Entry


class Message(NamedTuple):
    """One that has no finished translation."""

    sources: list[str]
    """What each of the target's forms translates. Only a PO plural has several."""
    drafts: list[str]
    """Each form's old text, if the message is fuzzy."""
    entry: Entry
    """What to look for in a memory."""
    line: int
    fill: Callable[[Sequence[str], Sequence[str] | None], None]
    """Takes the forms, and the comments for a reviewer. With None, the message is finished.
    Raises UnicodeEncodeError if the file cannot hold them."""
    flags: Sequence[str] = ()
    obstacle: str = ""
    """Why it cannot be translated safely."""


class Catalogue(Protocol):
    messages: list[Message]
    left_alone: int
    finished: list[Entry]
    """A memory for its other messages."""

    def as_bytes(self) -> bytes:
        """The file as it came, but for the messages that were filled."""
