"""What a model knows of its training text: n-grams, a word list and a shortlist.

Native code reads these arrays without bounds checks, so every size is checked here first.
"""

import io
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..messages import NatlevError
from ..symbols import FIRST_WORD
from .hashing import BUCKET, ENTRY, hash_of, look_up
from .manifests import DAMAGE_ADVICE
from .model_files import Buffer

FOLDER = "tables"
SPELLING = ("source_letters", "source_starts", "target_letters", "target_starts", "joints")
_GROUPS = (
    ("ngrams", "words", *SPELLING),
    ("frequent", "shortlist"),
    ("rare",),
    ("known_words", "source_joints", "shortest"),
)
NAMES = [name for group in _GROUPS for name in group]
# Most of a shortlist's row repeats one class, so it is stored as runs of equal values.
_RUN = np.dtype([("value", "<i4"), ("count", "u1")])


class Tables(dict[str, NDArray[Any]]):
    """Arrays by name. `joints` holds each target token's word boundary flags."""

    @classmethod
    def parse(cls, files: Mapping[str, Buffer], sizes: tuple[int, int], folder: Path) -> "Tables":
        """From the content of .npy files. Raises NatlevError if one does not fit the `sizes`."""
        tables = cls()
        for group in _GROUPS:
            for name in group if files.keys() & group else ():
                try:
                    tables[name] = _view(files[name])
                    if name == "shortlist" and (runs := tables[name]).dtype == _RUN:
                        tables[name] = runs["value"].repeat(runs["count"]).reshape(sizes[0], -1)
                    is_sound = tables._is_sound(name, *sizes)
                except (KeyError, ValueError, TypeError):
                    is_sound = False
                if not is_sound:
                    cause = "its size or content does not fit the model"
                    raise NatlevError(f"{folder / name}.npy: damaged: {cause}; {DAMAGE_ADVICE}")
        return tables

    def _is_sound(self, name: str, source_size: int, target_size: int) -> bool:
        table = self[name]
        classes = target_size - FIRST_WORD
        if name == "shortlist":
            fits = table.dtype == "<i4" and table.ndim == 2 and len(table) == source_size
            return bool(fits and 0 <= table.min() <= table.max() < classes)
        if table.ndim != 1:
            return False
        if name == "ngrams" and table.dtype == BUCKET:
            return len(table) > 0
        if name in ("ngrams", "words"):
            # A probe starts in one of the home slots, and stops at an empty slot.
            fits = table.dtype == ENTRY and len(table) > 2
            return bool(fits and 0 < table[0]["check"] < len(table) and not table[-1]["check"])
        if name.endswith("starts"):
            size = source_size if name == "source_starts" else target_size
            fits = table.dtype == "<u4" and len(table) == size + 1
            letters = self[name.replace("starts", "letters")]
            return bool(fits and (table[:-1] <= table[1:]).all() and table[-1] == len(letters))
        shapes = {"joints": ("u1", target_size), "frequent": ("?", classes)}
        shapes |= {"source_joints": ("u1", source_size), "rare": ("?", source_size)}
        shapes |= {"known_words": ("<u4", max(len(table), 1)), "shortest": ("<u4", 1)}
        kind, length = shapes.get(name, ("<u4", len(table)))
        return bool(table.dtype == kind and len(table) == length)

    def write(self, model: Path) -> None:
        for name, table in self.items():
            array = _runs(table.ravel()) if name == "shortlist" else table
            (model / FOLDER).mkdir(exist_ok=True)
            with (model / FOLDER / f"{name}.npy").open("wb") as stream:
                # np.save hides why a write failed.
                header = np.lib.format.header_data_from_array_1_0(array)
                np.lib.format.write_array_header_1_0(stream, header)
                stream.write(array.tobytes())

    def has_word(self, word: str) -> bool:
        """Whether the training targets have the word."""
        return bool(look_up(self["words"], hash_of(map(ord, word.lower()))))


def _runs(values: NDArray[Any]) -> NDArray[Any]:
    is_start = np.diff(values, prepend=-1) != 0
    is_start[:: np.iinfo(_RUN["count"]).max] = True
    starts = np.flatnonzero(is_start)
    runs = np.empty(len(starts), _RUN)
    runs["value"] = values[starts]
    runs["count"] = np.diff(starts, append=len(values))
    return runs


def _view(content: Buffer) -> NDArray[Any]:
    head = io.BytesIO(content[:4096])
    np.lib.format.read_magic(head)
    shape, _, kind = np.lib.format.read_array_header_1_0(head)
    return np.frombuffer(content, kind, math.prod(shape), head.tell()).reshape(shape)
