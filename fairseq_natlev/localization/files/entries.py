"""What every bilingual file holds, and which of its languages are ours."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

from ...messages import NatlevError
from ...text.languages import base_language, script_of

PO = (".po", ".pot")
XLIFF = (".xlf", ".xliff", ".sdlxliff", ".mqxliff")
CATALOGUES = (*PO, *XLIFF)
"""The endings of the files that can be filled in."""
_COMPRESSED = (".gz", ".xz", ".bz2", ".zst")


class Entry(NamedTuple):
    """A pair as it was typed. Inline codes have become tags."""

    source: str
    target: str
    context: str = ""
    date: str = ""
    plural: tuple[str, ...] = ()
    """Of a PO message with a plural: the plural source, and then every form of the target."""
    serves: tuple[int, ...] = ()
    """Of any gettext message: which form its catalogue uses for each of some sample numbers."""
    place: str = ""
    """Where it was used, such as an XLIFF unit's id. Unlike a context, it only breaks ties."""
    origin: str = ""


@dataclass
class Reading:
    """One file on its way in, and what the summary says of it."""

    path: Path
    languages: Sequence[str]
    encoding: str | None = None
    columns: str | Sequence[str] | None = None
    """A table's source and target column, by heading or by number."""
    read_as: str = ""
    used: int = 0
    skipped: int = 0

    def __str__(self) -> str:
        how = f"{self.read_as}; " if self.read_as else ""
        return f"{self.path}: {how}{self.used} entries used, {self.skipped} skipped"


class OtherLanguages(NatlevError):
    """The file is sound, but not for this pair. A folder may hold such files."""


def ending_of(path: str | Path) -> str:
    endings = [ending for ending in Path(str(path).lower()).suffixes if ending not in _COMPRESSED]
    return "".join(endings[-1:])


def pick_language(codes: Sequence[str], wanted: str) -> int | None:
    """The same code, else the bare language, else its first regional form, in the same script."""
    spelled = [code.strip().lower().replace("_", "-") for code in codes]
    if (same := wanted.lower().replace("_", "-")) in spelled:
        return spelled.index(same)
    base = base_language(wanted)
    ours = [n for n, code in enumerate(spelled) if len(code) < 20 and base_language(code) == base]
    ours = [n for n in ours if script_of(spelled[n]) == script_of(wanted)]
    return min(ours, key=lambda n: "-" in spelled[n], default=None)


def check_language(path: Path, code: str | None, wanted: str, what: str) -> None:
    if code and pick_language([code], wanted) is None:
        raise OtherLanguages(f"{path}: its {what} are in {code}, not in {wanted}")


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
