"""A data folder's fertilities: a number for each source token, tied to the data they fit."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..messages import NatlevError
from .data_folder import DataFolder
from .manifests import FertilitiesManifest, read_manifest

FOLDER = "fertilities"
FERTILITY_TYPE = np.dtype("<u2")


def folder_of(data: DataFolder) -> Path:
    return data.path / FOLDER


def file_name(split: str) -> str:
    return f"{split}.fertility.bin"


def digests(data: DataFolder, split: str) -> list[str]:
    return [side.digest() for side in data.read(split)]


def current_manifest(data: DataFolder, split: str) -> FertilitiesManifest | None:
    """The fertilities' manifest, if it describes this split as it is now."""
    manifest = read_manifest(folder_of(data), FertilitiesManifest)
    return manifest if manifest and manifest.splits.get(split) == digests(data, split) else None


class Fertilities:
    def __init__(
        self, data: DataFolder, split: str, source_words: NDArray[Any], target_words: NDArray[Any]
    ) -> None:
        path = folder_of(data) / file_name(split)
        advice = f"run `natlev align {data.path}`"
        if not path.exists():
            raise NatlevError(f"{data.path}: has no fertilities for {split}; {advice}")
        stale = NatlevError(f"{path}: made for other data, or damaged; {advice}")
        self.starts = np.concatenate([[0], source_words.cumsum()])
        expected_bytes = self.starts[-1] * FERTILITY_TYPE.itemsize
        if not current_manifest(data, split) or path.stat().st_size != expected_bytes:
            raise stale
        self.values = np.fromfile(path, FERTILITY_TYPE)
        linked = source_words > 0
        sums = np.add.reduceat(self.values, self.starts[:-1][linked], dtype=np.int64)
        if not np.array_equal(sums, target_words[linked]):
            raise stale

    def __getitem__(self, index: int) -> list[int]:
        return list(self.values[self.starts[index] : self.starts[index + 1]].tolist())


class JoinedFertilities:
    """Of a split and its numbered parts, in the order in which fairseq joins them."""

    def __init__(self, data: DataFolder, splits: list[str], first_repeats: int) -> None:
        parts = []
        for split in splits:
            sides = (side.lengths() for side in data.read(split))
            parts.append(Fertilities(data, split, *sides))
        self.parts = parts[:1] * first_repeats + parts[1:]
        self.starts = np.cumsum([0, *(len(part.starts) - 1 for part in self.parts)])

    def __getitem__(self, index: int) -> list[int]:
        part = int(self.starts.searchsorted(index, "right")) - 1
        return self.parts[part][index - self.starts[part]]
