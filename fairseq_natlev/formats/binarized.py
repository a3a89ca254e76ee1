"""fairseq's `mmap` data files, read and written in a stream."""

import hashlib
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..messages import NatlevError
from ..symbols import EOS

_MAGIC = b"MMIDIDX\0\0"
_HEADER = struct.Struct("<9sQBQ")  # magic, version, type code, sentences
_TYPES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2", 9: "<u4", 10: "<u8"}
_BLOCK = 1 << 16


def files_of(prefix: Path) -> tuple[Path, Path]:
    return Path(f"{prefix}.bin"), Path(f"{prefix}.idx")


class Block(NamedTuple):
    """Consecutive sentences, without their </s>."""

    tokens: NDArray[np.int32]
    lengths: NDArray[np.int32]

    def sentences(self) -> list[list[int]]:
        flat = self.tokens.tolist()
        ends = self.lengths.cumsum().tolist()
        return [flat[start:end] for start, end in zip([0, *ends], ends, strict=False)]


class BinarizedReader:
    def __init__(self, prefix: Path) -> None:
        self.data, self.index = files_of(prefix)
        for path in (self.data, self.index):
            if not path.is_file():
                raise NatlevError(f"{path}: missing; make the data with `natlev prepare`")
        with self.index.open("rb") as stream:
            header = stream.read(_HEADER.size).ljust(_HEADER.size)
        magic, version, code, self.size = _HEADER.unpack(header)
        if magic != _MAGIC or version != 1 or code not in _TYPES:
            raise NatlevError(f"{self.index}: damaged, or not made with --dataset-impl mmap")
        self.dtype = np.dtype(_TYPES[code])
        if self.index.stat().st_size != _HEADER.size + 12 * self.size:
            raise NatlevError(f"{self.index}: cut short or damaged")
        if self.data.stat().st_size != self.dtype.itemsize * self._token_count():
            raise NatlevError(f"{self.data}: cut short or damaged")

    def __len__(self) -> int:
        return int(self.size)

    def block(self, start: int, count: int) -> Block:
        sizes = self._sizes(start, count)
        tokens = np.fromfile(self.data, self.dtype, sizes.sum(), offset=self._offset(start))
        return Block(np.delete(tokens, sizes.cumsum() - 1).astype(np.int32), sizes - 1)

    def lengths(self) -> NDArray[np.int32]:
        """Of every sentence, without its </s>."""
        return self._sizes(0, len(self)) - 1

    def blocks(self, size: int) -> Iterator[Block]:
        return (self.block(start, size) for start in range(0, len(self), size))

    def digest(self) -> str:
        """Changes with any token, since every sentence ends with </s>."""
        digest = hashlib.sha256()
        with self.data.open("rb") as stream:
            while chunk := stream.read(1 << 20):
                digest.update(chunk)
        return digest.hexdigest()[:16]

    def _sizes(self, start: int, count: int) -> NDArray[np.int32]:
        count = min(count, len(self) - start)
        return np.fromfile(self.index, "<i4", count, offset=_HEADER.size + 4 * start)

    def _offset(self, sentence: int) -> int:
        place = _HEADER.size + 4 * len(self) + 8 * sentence
        return int(np.fromfile(self.index, "<i8", 1, offset=place)[0])

    def _token_count(self) -> int:
        return sum(int(self._sizes(start, _BLOCK).sum()) for start in range(0, len(self), _BLOCK))


class BinarizedWriter:
    def __init__(self, prefix: Path, vocabulary_size: int) -> None:
        self._code = 8 if vocabulary_size < 65500 else 9  # fairseq's own threshold
        self._dtype = np.dtype(_TYPES[self._code])
        self._data, self._index = (path.open("w+b") for path in files_of(prefix))
        self._index.seek(_HEADER.size)
        self.size = 0

    def __enter__(self) -> "BinarizedWriter":
        return self

    def add(self, sentence: Sequence[int]) -> None:
        self._data.write(np.array([*sentence, EOS], self._dtype).tobytes())
        self._index.write(struct.pack("<i", len(sentence) + 1))
        self.size += 1

    def __exit__(self, *exception: object) -> None:
        with self._data, self._index as index:
            offset = 0
            for start in range(0, self.size, _BLOCK):
                index.seek(_HEADER.size + 4 * start)
                sizes = np.frombuffer(index.read(4 * min(_BLOCK, self.size - start)), "<i4")
                spans = sizes.astype("<i8") * self._dtype.itemsize
                index.seek(0, 2)
                index.write((offset + spans.cumsum() - spans).tobytes())
                offset += spans.sum()
            index.seek(0)
            index.write(_HEADER.pack(_MAGIC, 1, self._code, self.size))
