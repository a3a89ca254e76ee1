"""How a teacher of any kind is asked to translate."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import torch


@dataclass(frozen=True)
class Search:
    engine: str = "fairseq"
    beam: int = 4
    lenpen: float = 1.0
    precision: str = "auto"
    max_tokens: int | None = None
    prompt: str | None = None
    source_code: str | None = None
    target_code: str | None = None

    def identity(self) -> dict[str, Any]:
        """The settings that change the output."""
        settings = asdict(self).items()
        return {
            name: value for name, value in settings if name != "max_tokens" and value is not None
        }

    def fitted_to(self, device: torch.device) -> "Search":
        """A GPU gets half precision, and batches that grow with its memory."""
        on_gpu, search = device.type == "cuda", self
        if self.precision == "auto":
            search = replace(search, precision="float16" if on_gpu else "float32")
        if on_gpu and self.max_tokens is None:
            gigabytes = torch.cuda.get_device_properties(device).total_memory >> 30
            search = replace(
                search, max_tokens=min(max(2000, 2000 * gigabytes // self.beam), 32_000)
            )
        return search

    @property
    def batch_tokens(self) -> int:
        return self.max_tokens or 2000

    def prompted(self, text: str) -> str:
        return f"{self.prompt.rstrip()} {text}" if self.prompt else text


def length_limit(source_length: int, most: int) -> int:
    """Far beyond any real translation: an output that gets here is a loop."""
    return min(3 * source_length + 20, most)
