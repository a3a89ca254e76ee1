"""The one rule for destinations.

A command replaces only what it writes, and never a folder of another kind. The result is built on
the destination's own disk and moved in by renaming, so the old one survives any failure.
"""

import errno
import fcntl
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from ..errors import NatlevError
from .formats import RECORD, kind_of

_HIDDEN = ".natlev."
_KINDS = {
    "data": "a data folder",
    "model": "a model",
    "fertilities": "fertilities",
    "text": "a corpus",
}


def check_destination(path: Path, overwrite: bool, kind: str = "data") -> None:
    if not path.exists():
        return
    if not path.is_dir():
        raise NatlevError(f"{path}: is a file, not a folder")
    if (found := kind_of(path)) not in (None, kind):
        raise NatlevError(f"{path}: holds {_KINDS[found]}, which {_KINDS[kind]} must not replace")
    names = {entry.name for entry in path.iterdir() if not entry.name.startswith(_HIDDEN)}
    if not overwrite and names - {"lost+found"}:
        raise NatlevError(f"{path}: is not empty; choose another folder or pass --overwrite")


def beside(path: Path, suffix: str) -> Path:
    """A hidden sibling."""
    path = path.resolve()
    return path.with_name(f".{path.name}.{suffix}")


def workplace(folder: Path, suffix: str) -> Path:
    """A hidden name on the folder's disk. One that exists may be a mount point, so it is inside."""
    return folder / (_HIDDEN + suffix) if folder.is_dir() else beside(folder, suffix)


@contextmanager
def writing(destination: Path) -> Iterator[None]:
    """A full disk is reported under the name that the user gave."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EFBIG, errno.EDQUOT):
            raise
        raise NatlevError(f"{destination}: {error.strerror}") from None


@contextmanager
def locked(path: Path, busy: str | None = None) -> Iterator[None]:
    """Hold a file or folder against other processes. Waits, or with `busy` raises that message."""
    handle = os.open(path, os.O_RDONLY)
    try:
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | (fcntl.LOCK_NB if busy else 0))
        except BlockingIOError:
            raise NatlevError(busy) from None
        except OSError:
            pass  # some network file systems have no locks
        yield
    finally:
        os.close(handle)


@contextmanager
def new_folder(
    path: Path,
    overwrite: bool,
    kind: str = "data",
    outdated: Callable[[str], object] = lambda _: False,
) -> Iterator[Path]:
    """A scratch folder whose content goes to `path` if the block succeeds.

    `outdated` says, by name, which other entries there belong to what is being replaced.
    """
    check_destination(path, overwrite, kind)
    scratch = workplace(path, "partial")
    with writing(path):
        scratch.mkdir(parents=True, exist_ok=True)
        with locked(scratch, busy=f"{path}: another process is writing it"):
            try:
                for leftover in scratch.iterdir():  # from a run that was killed
                    _remove(leftover)
                _settle(path)
                yield scratch
                _publish(scratch, path, outdated)
            finally:
                shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def new_file(path: Path, overwrite: bool) -> Iterator[TextIO]:
    if path.is_dir():
        raise NatlevError(f"{path}: is a folder, not a file")
    if path.exists() and not path.is_file():  # a pipe or a device must not be replaced
        with path.open("w", encoding="utf-8") as stream:
            yield stream
        return
    if path.exists() and not overwrite:
        raise NatlevError(f"{path}: exists; choose another name or pass --overwrite")
    scratch = beside(path, "partial")
    scratch.parent.mkdir(parents=True, exist_ok=True)
    scratch.touch()
    with locked(scratch, busy=f"{path}: another process is writing it"):
        try:
            with scratch.open("w", encoding="utf-8") as stream:
                yield stream
            scratch.replace(path.resolve())
        except BaseException:
            scratch.unlink(missing_ok=True)
            raise


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink()


def _publish(scratch: Path, path: Path, outdated: Callable[[str], object]) -> None:
    if not path.exists():
        scratch.rename(path.resolve())
        return
    # The record goes first and comes last, so a folder with a record is never a mixture.
    new = sorted((entry.name for entry in scratch.iterdir()), key=lambda name: name == RECORD)
    present = (entry.name for entry in path.iterdir() if not entry.name.startswith(_HIDDEN))
    old = [name for name in present if name in new or outdated(name)]
    aside = workplace(path, "replaced")
    aside.mkdir()
    try:
        for name in sorted(old, key=lambda name: name != RECORD):
            (path / name).rename(aside / name)
        for name in new:
            (scratch / name).rename(path / name)
        shutil.rmtree(aside)
    finally:
        _settle(path)


def _settle(path: Path) -> None:
    """If a swap stopped halfway, the old result returns."""
    aside = workplace(path, "replaced")
    if not aside.exists():
        return
    if not (path / RECORD).exists():
        for entry in sorted(aside.iterdir(), key=lambda entry: entry.name == RECORD):
            if (path / entry.name).exists():
                _remove(path / entry.name)
            entry.rename(path / entry.name)
    shutil.rmtree(aside)
