"""A model's files, held open from the moment that they are checked.

Their checksums find damage, not forgery, so whatever reads one still checks its content.
"""

import mmap
from collections.abc import Mapping
from pathlib import Path

import xxhash

from ..messages import NatlevError
from .destinations import inside
from .manifests import DAMAGE_ADVICE

Buffer = mmap.mmap | bytes
_LARGE = 1 << 23
_OPTIONAL = (".pt", ".float32.onnx", "/float32.weights")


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


def map_file(path: Path) -> Buffer:
    """The content as it is now, even if another file later takes its name."""
    if not path.is_file():
        raise NatlevError(f"{path}: is missing, so the model is damaged; {DAMAGE_ADVICE}")
    if path.stat().st_size == 0:
        return b""
    with path.open("rb") as stream:
        return mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)


class ModelFiles:
    """The files that a manifest lists. Those that int8 does not need may be missing."""

    def __init__(self, folder: Path, checksums: Mapping[str, str]) -> None:
        self.folder, self._mapped, self._unchecked = folder, dict[str, Buffer](), dict(checksums)
        for name in checksums:
            if name.endswith(_OPTIONAL) and not (folder / name).exists():
                continue
            self._mapped[name] = map_file(folder / name)
            # Many lines need no teacher, so its large files are checked when they are first read.
            if not (name.startswith("teacher/") and len(self._mapped[name]) > _LARGE):
                self._check(name)

    def _check(self, name: str) -> None:
        if (expected := self._unchecked.get(name)) is None:
            return
        content = self._mapped[name]
        if xxhash.xxh3_64_hexdigest(content) != expected:
            raise NatlevError(
                f"{self.folder / name}: damaged: its checksum differs; {DAMAGE_ADVICE}"
            )
        if isinstance(content, mmap.mmap):
            content.madvise(mmap.MADV_DONTNEED)  # or it would count as this process's memory
        self._unchecked.pop(name, None)

    def __contains__(self, name: str) -> bool:
        return name in self._mapped

    def __getitem__(self, name: str) -> Buffer:
        if name not in self:
            raise NatlevError(f"{self.folder / name}: is missing; {DAMAGE_ADVICE}")
        self._check(name)
        return self._mapped[name]

    def ship(self, destination: Path, prefix: str = "") -> None:
        """Copies those whose names begin so. Raises NatlevError for a link out of the folder."""
        # A Hugging Face cache links each file of REPOSITORY/snapshots/COMMIT to REPOSITORY/blobs.
        snapshots = [p for p in self.folder.resolve().parents if p.name == "snapshots"]
        for name in self._mapped:
            if name.startswith(prefix):
                target = (self.folder / name).resolve()
                if not any(target.parent == path.with_name("blobs") for path in snapshots):
                    inside(self.folder, name)
                (destination / name).parent.mkdir(parents=True, exist_ok=True)
                (destination / name).write_bytes(self[name])
