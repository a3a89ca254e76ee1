"""The one rule for destinations.

A command deletes or replaces only what it made, and follows no link out of a folder. A result is
built on its destination's own disk and moved in by renaming, so the old one survives any failure.
"""

import errno
import fcntl
import os
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TextIO

from xopen import xopen

from ..messages import NatlevError
from .manifests import DESCRIPTIONS, MANIFEST, Manifest, encode_manifest, kind_of

_HIDDEN = ".natlev."
_COMPRESSIONS = {".gz": "gz", ".xz": "xz", ".bz2": "bz2", ".zst": "zst"}
_held: ContextVar[frozenset[Path]] = ContextVar("held", default=frozenset())

NameTest = Callable[[str], object]
"""Says something of a file, given its path within a folder."""


def check_destination(path: Path, overwrite: bool, kind: str) -> None:
    if not path.exists():
        return
    if not path.is_dir():
        raise NatlevError(f"{path}: is a file, not a folder")
    if (found := kind_of(path)) not in (None, kind):
        raise NatlevError(
            f"{path}: holds {DESCRIPTIONS[found]}, which {DESCRIPTIONS[kind]} must not replace"
        )
    if not overwrite and visible_names(path):
        raise NatlevError(f"{path}: is not empty; choose another folder or pass --overwrite")


def visible_names(folder: Path) -> set[str]:
    names = {entry.name for entry in folder.iterdir() if not entry.name.startswith(_HIDDEN)}
    return names - {"lost+found"}


def inside(folder: Path, name: str | Path) -> Path:
    """`folder / name`, for writing or shipping. Raises NatlevError if a link leads it elsewhere."""
    path = folder / name
    if not path.resolve().is_relative_to(folder.resolve()):
        raise NatlevError(f"{path}: is a link that leads out of {folder}; put a copy in its place")
    return path


def workplace(folder: Path, suffix: str) -> Path:
    """A hidden name on the folder's disk. One that exists may be a mount point, so it is inside."""
    return _unlinked(folder / (_HIDDEN + suffix) if folder.is_dir() else _beside(folder, suffix))


def _beside(path: Path, suffix: str) -> Path:
    return path.resolve().with_name(f".{path.resolve().name}.{suffix}")


def _unlinked(scratch: Path) -> Path:
    """We never make a link, so one under a scratch name was planted there."""
    if scratch.is_symlink():
        scratch.unlink()
    return scratch


@contextmanager
def writing(destination: Path | str) -> Iterator[None]:
    """A full disk is reported under the name that the user gave."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EFBIG, errno.EDQUOT):
            raise
        raise NatlevError(f"{destination}: {error.strerror}") from None


@contextmanager
def locked(path: Path, busy: str | None = None) -> Iterator[None]:
    """Holds a file or folder against other processes. Waits, or with `busy` raises that message.

    The lock is on the thing itself, so no lock file is left in a folder that gets shipped.
    """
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
def sole_writer(folder: Path) -> Iterator[None]:
    """Keeps other writers out, and first undoes what a killed one left half done. It may nest."""
    if not folder.is_dir() or folder.resolve() in _held.get():
        yield
        return
    with locked(folder, busy=f"{folder}: another process is writing it"):
        token = _held.set(_held.get() | {folder.resolve()})
        try:
            _roll_back(folder)
            remove(workplace(folder, "partial"))
            yield
        finally:
            _held.reset(token)


def was_interrupted(folder: Path) -> bool:
    """Whether a writer stopped between two renames."""
    return (folder / f"{_HIDDEN}replaced").exists() and not (folder / MANIFEST).exists()


@contextmanager
def new_folder(
    path: Path, overwrite: bool, kind: str, is_ours: NameTest, stays: NameTest | None = None
) -> Iterator[Path]:
    """A scratch folder whose content goes to `path` if the block succeeds.

    The files there that `is_ours` accepts are replaced or removed, except those that `stays`
    accepts. Any other file is left alone, and NatlevError is raised if one is in the way.
    """
    check_destination(path, overwrite, kind)
    with writing(path), sole_writer(path):
        scratch = workplace(path, "partial")
        scratch.mkdir(parents=True, exist_ok=True)
        with locked(scratch, busy=f"{path}: another process is writing it"):
            try:
                for leftover in scratch.iterdir():
                    remove(leftover)
                yield scratch
                if path.exists():
                    _swap(scratch, path, _outdated(scratch, path, is_ours, stays))
                else:
                    scratch.rename(path.resolve())
            finally:
                shutil.rmtree(scratch, ignore_errors=True)


def check_apart(destination: Path, inputs: Iterable[str | Path]) -> None:
    """Raises NatlevError if it is an input by any name, or a file in an input's folder."""
    for path in map(Path, inputs if destination.is_file() else ()):
        files = path.rglob("*") if path.is_dir() else [path]
        if any(file.is_file() and destination.samefile(file) for file in files):
            raise NatlevError(f"{destination}: is also read, as {path}; choose another name")


@contextmanager
def new_file(path: Path, overwrite: bool, mode: str = "wt") -> Iterator[Any]:
    """A file that the user has named. It is written whole or not at all."""
    if path.is_dir():
        raise NatlevError(f"{path}: is a folder, not a file")
    if path.exists() and not path.is_file():  # a pipe or a device must not be replaced
        with _opened(path, path.name, mode) as stream:
            yield stream
        return
    if path.exists() and not overwrite:
        raise NatlevError(f"{path}: exists; choose another name or pass --overwrite")
    with _replacing(path.resolve()) as scratch, _opened(scratch, path.name, mode) as stream:
        yield stream


@contextmanager
def own_file(path: Path) -> Iterator[TextIO]:
    """A file in one of our folders. A link of that name is replaced, and its target left alone."""
    with _replacing(path) as scratch, scratch.open("w", encoding="utf-8") as stream:
        yield stream


def _opened(path: Path, name: str, mode: Any) -> Any:
    """Compressed as the name says."""
    if compression := _COMPRESSIONS.get(Path(name).suffix.lower()):
        return xopen(path, mode, threads=0, format=compression)
    return path.open(mode, encoding=None if "b" in mode else "utf-8")


@contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    """A scratch file that takes the place of `path`, with its mode and owner."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = _unlinked(path.with_name(_HIDDEN + path.name))
    scratch.touch()
    with locked(scratch, busy=f"{path}: another process is writing it"):
        try:
            old = path.stat() if path.is_file() and not path.is_symlink() else None
            if old:
                for owner in ((-1, old.st_gid), (old.st_uid, -1)):
                    with suppress(PermissionError):  # only root can give a file away
                        os.chown(scratch, *owner)
                scratch.chmod(old.st_mode | stat.S_IWUSR)
            yield scratch
            if old:
                scratch.chmod(old.st_mode)
            scratch.replace(path)
        except BaseException:
            scratch.unlink(missing_ok=True)
            raise


def write_manifest(folder: Path, manifest: Manifest) -> None:
    with own_file(folder / MANIFEST) as stream:
        stream.write(encode_manifest(manifest))


def remove(path: Path) -> None:
    """Deletes a file or a folder, if it is there. Of a link it deletes only the link."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _outdated(scratch: Path, path: Path, is_ours: NameTest, stays: NameTest | None) -> list[str]:
    """The entries of `path` that make way for those of `scratch`."""
    outdated = []
    for name in visible_names(path):
        foreign = [file for file in _files_under(path, name) if not is_ours(file)]
        if (scratch / name).exists():
            if foreign:
                raise NatlevError(
                    f"{path / foreign[0]}: natlev did not make it, and will not replace it; move "
                    "it away or choose another folder"
                )
            outdated.append(name)
        elif not foreign and not (stays and stays(name)) and _files_under(path, name):
            outdated.append(name)
    return outdated


def _files_under(folder: Path, name: str) -> list[str]:
    if (folder / name).is_symlink() or not (folder / name).is_dir():
        return [name]
    entries = sorted(visible_names(folder / name))
    return [file for entry in entries for file in _files_under(folder, f"{name}/{entry}")]


def _swap(scratch: Path, path: Path, outdated: list[str]) -> None:
    """The manifest leaves first and arrives last, so a folder that has one is never a mixture."""
    aside = workplace(path, "replaced")
    aside.mkdir()
    try:
        for name in sorted(outdated, key=lambda name: name != MANIFEST):
            (path / name).rename(aside / name)
        for name in sorted(visible_names(scratch), key=lambda name: name == MANIFEST):
            (scratch / name).rename(path / name)
        shutil.rmtree(aside)
    finally:
        _roll_back(path)


def _roll_back(path: Path) -> None:
    aside = workplace(path, "replaced")
    if was_interrupted(path):
        with suppress(NotADirectoryError):
            for entry in sorted(aside.iterdir(), key=lambda entry: entry.name == MANIFEST):
                remove(path / entry.name)
                entry.rename(path / entry.name)
    remove(aside)
