"""What an exported model knows of its training text: n-grams, a word list and a shortlist."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .hashing import hash_of, look_up

FOLDER = "tables"


class Tables:
    """Each is a .npy file, mapped into memory when it is first needed."""

    def __init__(self, model: Path) -> None:
        self.path = model / FOLDER

    def has(self, name: str) -> bool:
        return (self.path / f"{name}.npy").exists()

    def read(self, name: str) -> NDArray[Any]:
        return np.asarray(np.load(self.path / f"{name}.npy", mmap_mode="r"))

    def write(self, name: str, array: NDArray[Any]) -> None:
        self.path.mkdir(exist_ok=True)
        with (self.path / f"{name}.npy").open("wb") as stream:
            # np.save hides why a write failed.
            header = np.lib.format.header_data_from_array_1_0(array)
            np.lib.format.write_array_header_1_0(stream, header)
            stream.write(array.tobytes())

    @cached_property
    def _words(self) -> NDArray[Any]:
        return self.read("words")

    def __contains__(self, word: object) -> bool:
        """Whether the training targets have the word."""
        return bool(look_up(self._words, hash_of(map(ord, str(word).lower()))))
