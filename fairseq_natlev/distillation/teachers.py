"""What every teacher is asked, and how its answers become a student's targets."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from enum import StrEnum
from typing import Any, NamedTuple, Protocol

import torch

from ..formats.data_folder import DataFolder
from ..formats.folder import Folder
from ..loops import has_a_loop
from ..messages import NatlevError
from ..text.languages import ATOM
from ..text.reader import clean


class Source(NamedTuple):
    number: int
    """Its place in its split."""
    text: str
    """As the user gave it."""
    ids: list[int]
    draft: list[int] | None = None
    """A student's, for post-editing."""


class Dropped(StrEnum):
    """Why a source has no usable translation."""

    EMPTY = "empty"
    LOOPING = "looping"
    OVERLONG = "overlong"
    UNSPELLED = "with unknown letters"


Answer = list[int] | str | Dropped
"""The data's own token ids, or text, or a reason."""


class Teacher(Protocol):
    @property
    def engine(self) -> str:
        """What runs it, for a report."""

    def translate(self, sources: Sequence[Source]) -> list[Answer]:
        """An answer for each source. None of them is empty."""


@dataclass(frozen=True)
class TeacherOptions:
    engine: str = "auto"
    beam: int = 4
    lenpen: float = 1.0
    precision: str = "auto"
    max_tokens: int | None = None
    prompt: str | None = None
    source_code: str | None = None
    target_code: str | None = None

    def identity(self) -> dict[str, Any]:
        """The settings that change the output. The engines agree."""
        settings = asdict(replace(self, engine="auto", max_tokens=None))
        return {name: value for name, value in settings.items() if value is not None}

    def precision_on(self, device: torch.device, is_t5: bool = False) -> str:
        """A GPU gets half precision. T5 overflows in float16, so it never runs in that."""
        precision = self.precision
        if precision == "auto":
            precision = "float16" if device.type == "cuda" else "float32"
        return "float32" if is_t5 and precision == "float16" else precision

    def batch_tokens(self, device: torch.device, shards: int = 1) -> int:
        """On a GPU, batches grow with its memory, which so many shards share."""
        if self.max_tokens or device.type != "cuda":
            return self.max_tokens or 2000
        gigabytes = torch.cuda.get_device_properties(device).total_memory >> 30
        return min(max(2000, 2000 * gigabytes // (self.beam * shards)), 32_000)


def length_limit(source_length: int, most: int) -> int:
    """Far beyond any real translation: an output that gets here is a loop."""
    return min(3 * source_length + 20, most)


_LEAST_WORDS_TO_TELL = 40

Target = list[int] | Dropped


def translate(teacher: Teacher, sources: Sequence[Source], data: Folder) -> list[str]:
    """As text, for scoring. A source that has no translation gets an empty one."""
    answers = iter(teacher.translate([source for source in sources if source.ids]))
    found = (next(answers) if source.ids else "" for source in sources)
    return [
        "" if isinstance(a, Dropped) else clean(a) if isinstance(a, str) else data.as_text(a)
        for a in found
    ]


def translate_lines(teacher: Teacher, lines: Sequence[str], data: Folder) -> list[str]:
    return translate(teacher, [Source(0, line, data.as_ids(line, 0)) for line in lines], data)


def targets(teacher: Teacher, sources: Sequence[Source], data: DataFolder) -> list[Target]:
    answers = iter(teacher.translate([source for source in sources if source.ids]))

    def target(source: Source) -> Target:
        answer = next(answers) if source.ids else Dropped.EMPTY
        if isinstance(answer, Dropped):
            return answer
        ids = data.as_ids(clean(answer)) if isinstance(answer, str) else answer
        if not ids:
            return Dropped.EMPTY
        if len(ids) > data.manifest.max_length:
            return Dropped.OVERLONG
        return Dropped.LOOPING if has_a_loop(ids, source.ids) else ids

    return list(map(target, sources))


def check_language(translations: Sequence[str], references: Sequence[str], name: str) -> None:
    """Raises NatlevError if a teacher's words are mostly foreign to the references.

    The yardstick is the share of the references' words that they have more than once.
    """
    written, known = (Counter(_words(lines)) for lines in (translations, references))
    if min(written.total(), known.total()) < _LEAST_WORDS_TO_TELL:
        return
    share = sum(count for word, count in written.items() if word in known) / written.total()
    usual = sum(count for count in known.values() if count > 1) / known.total()
    if share < usual / 2:
        raise NatlevError(
            f"{name}: seems to write another language than that of valid's references, such as "
            f"{max(translations[:8], key=len)[:80]!r}; check --prompt and --target-code"
        )


def _words(lines: Sequence[str]) -> list[str]:
    return [word for line in lines for word in ATOM.findall(line.lower()) if word.isalpha()]
