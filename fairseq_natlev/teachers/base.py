"""What every teacher is asked, and how it answers."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from enum import Enum
from typing import Any, NamedTuple, Protocol

import torch


class Source(NamedTuple):
    number: int
    """Its place in its split."""
    text: str
    """As the user gave it."""
    ids: list[int]


class Dropped(str, Enum):
    """Why a source has no usable translation."""

    EMPTY = "empty"
    LOOPING = "looping"
    OVERLONG = "overlong"
    UNSPELLED = "with unknown letters"


Answer = list[int] | str | Dropped
"""The data's own token ids, or text, or a reason."""


class Teacher(Protocol):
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

    def batch_tokens(self, device: torch.device) -> int:
        """On a GPU, batches grow with its memory."""
        if self.max_tokens or device.type != "cuda":
            return self.max_tokens or 2000
        gigabytes = torch.cuda.get_device_properties(device).total_memory >> 30
        return min(max(2000, 2000 * gigabytes // self.beam), 32_000)


def length_limit(source_length: int, most: int) -> int:
    """Far beyond any real translation: an output that gets here is a loop."""
    return min(3 * source_length + 20, most)
