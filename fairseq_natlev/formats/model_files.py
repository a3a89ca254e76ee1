"""A model's files. What a use needs is copied into memory, so the folder may change under it.

Their checksums find damage, not forgery, so whatever reads one still checks its content.
"""

import fnmatch
import mmap
import os
from collections.abc import Mapping
from pathlib import Path

import xxhash

from ..messages import NatlevError
from .destinations import inside
from .manifests import DAMAGE_ADVICE

Buffer = mmap.mmap | bytes
_LARGE = 1 << 23
_OPTIONAL = (".pt", ".float32.onnx", "/float32.weights")


def is_needed_to_serve(name: str, int8: bool) -> bool:
    """Whether ONNX Runtime reads the file of this name."""
    return not name.endswith(_OPTIONAL if int8 else ".pt")


def file_checksum(path: Path) -> str:
    checksum = xxhash.xxh3_64()
    with path.open("rb", buffering=0) as stream:
        while block := stream.read(1 << 20):
            checksum.update(block)
    return checksum.hexdigest()


def checksum_of(path: Path) -> str:
    """Of a file, or of the files in a folder. A name on a hub stands for itself."""
    if not path.exists():
        return str(path)
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    return " ".join(file_checksum(file) for file in files if file.is_file())


def private_copy(path: Path) -> Buffer:
    """The content as it is now, in memory that forks share. A mapped file could be written over."""
    if not path.is_file():
        raise NatlevError(f"{path}: is missing, so the model is damaged; {DAMAGE_ADVICE}")
    with path.open("rb") as stream, open(os.memfd_create(path.name), "wb") as copy:
        while os.sendfile(copy.fileno(), stream.fileno(), None, 1 << 30):
            pass
        size = os.fstat(copy.fileno()).st_size
        return mmap.mmap(copy.fileno(), size, access=mmap.ACCESS_READ) if size else b""


class ModelFiles:
    """The files that a manifest lists. Those that int8 does not need may be missing."""

    def __init__(self, folder: Path, checksums: Mapping[str, str]) -> None:
        self.folder = folder
        self._held: dict[str, Buffer] = {}
        self._checksums = {
            name: checksum
            for name, checksum in checksums.items()
            if not name.endswith(_OPTIONAL) or (folder / name).exists()
        }
        for name in self._checksums:
            # A use needs few of the large files, and its back end names those.
            if not (folder / name).is_file() or (folder / name).stat().st_size <= _LARGE:
                self._held[name] = self._read(name)

    def hold(self, pattern: str) -> None:
        """Reads the files whose names match, for a use that may come later."""
        for name in fnmatch.filter(self._checksums.keys() - self._held.keys(), pattern):
            self._held[name] = self._read(name)

    def take(self, name: str) -> Buffer:
        """For a file that is read once."""
        return self._held.pop(name) if name in self._held else self._read(name)

    def _read(self, name: str) -> Buffer:
        path = self.folder / name
        if name not in self:
            raise NatlevError(f"{path}: is missing; {DAMAGE_ADVICE}")
        content = private_copy(path)
        if xxhash.xxh3_64_hexdigest(content) != self._checksums[name]:
            raise NatlevError(f"{path}: damaged: its checksum differs; {DAMAGE_ADVICE}")
        if isinstance(content, mmap.mmap):
            content.madvise(mmap.MADV_DONTNEED)  # a back end maps only the part that it reads
        return content

    def __contains__(self, name: str) -> bool:
        return name in self._checksums

    def __getitem__(self, name: str) -> Buffer:
        if name not in self._held:
            self._held[name] = self._read(name)
        return self._held[name]

    def ship(self, destination: Path, prefix: str = "") -> None:
        """Copies those whose names begin so. Raises NatlevError for a link out of the folder."""
        # A Hugging Face cache links each file of REPOSITORY/snapshots/COMMIT to REPOSITORY/blobs.
        snapshots = [p for p in self.folder.resolve().parents if p.name == "snapshots"]
        for name in self._checksums:
            if name.startswith(prefix):
                target = (self.folder / name).resolve()
                if not any(target.parent == path.with_name("blobs") for path in snapshots):
                    inside(self.folder, name)
                (destination / name).parent.mkdir(parents=True, exist_ok=True)
                (destination / name).write_bytes(self._held.get(name) or self._read(name))
