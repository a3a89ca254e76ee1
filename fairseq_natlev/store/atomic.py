"""Results that are whole or absent, whenever the process ends."""

import fcntl
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from ..errors import NatlevError
from .formats import RECORD

# What an earlier result consists of. --overwrite leaves a folder's other files alone.
_OUR_FILES = re.compile(
    rf"{RECORD}|codes|fertilities|model\.pt|dict\..+\.txt|(train|valid|test)\d*\..+\.(bin|idx)"
)


def check_destination(path: Path, overwrite: bool) -> None:
    if path.exists() and not path.is_dir():
        raise NatlevError(f"{path}: is a file, not a folder")
    if not overwrite and path.is_dir() and any(path.iterdir()):
        raise NatlevError(f"{path}: is not empty; choose another folder or pass --overwrite")


def beside(path: Path, suffix: str) -> Path:
    """A hidden sibling: on the same disk, so that renaming it is atomic."""
    path = path.resolve()
    return path.with_name(f".{path.name}.{suffix}")


@contextmanager
def locked(folder: Path, busy: str | None = None) -> Iterator[None]:
    """Hold a folder against other processes. Waits, or with `busy` raises that message."""
    handle = os.open(folder, os.O_RDONLY)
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
def new_folder(path: Path, overwrite: bool) -> Iterator[Path]:
    """A scratch folder whose content becomes `path` if the block succeeds."""
    check_destination(path, overwrite)
    scratch = beside(path, "partial")
    scratch.mkdir(parents=True, exist_ok=True)
    with locked(scratch, busy=f"{path}: another process is writing it"):
        try:
            for leftover in scratch.iterdir():  # from a run that was killed
                _remove(leftover)
            yield scratch
            _publish(scratch, path)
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
    try:
        with scratch.open("w", encoding="utf-8") as stream:
            yield stream
        scratch.replace(path.resolve())
    finally:
        scratch.unlink(missing_ok=True)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink()


def _publish(scratch: Path, path: Path) -> None:
    if not path.exists():
        scratch.rename(path.resolve())
        return
    # All the old files go before any new one comes, so the two are never mixed.
    for old in sorted(path.iterdir(), key=lambda entry: entry.name != RECORD):
        if _OUR_FILES.fullmatch(old.name):
            _remove(old)
    for new in sorted(scratch.iterdir(), key=lambda entry: entry.name == RECORD):
        shutil.move(new, path / new.name)
