"""The one reader for glossaries, memories and training pairs. A name's ending gives the format."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from ...text.reader import clean
from . import po, spreadsheets, tmx, xliff
from .entries import PO, XLIFF, Entry, OtherLanguages, Reading, ending_of

Reader = Callable[[Reading], Iterator[Entry]]
READERS: dict[str, Reader] = {
    **dict.fromkeys([".tmx", ".tbx", ".xml"], tmx.entries),
    **dict.fromkeys(XLIFF, xliff.entries),
    **dict.fromkeys(PO, po.entries),
    **dict.fromkeys([".mo", ".gmo"], po.compiled_entries),
    **dict.fromkeys([".csv", ".tsv"], spreadsheets.entries),
}


def read_entries(reading: Reading) -> Iterator[Entry]:
    """The pairs of a file or a folder. Raises NatlevError if it is damaged or has none for us."""
    read = READERS.get(ending_of(reading.path), spreadsheets.entries)
    for entry in (_in_folder if reading.path.is_dir() else read)(reading):
        # A catalogue may have a message of nothing but a line break.
        if entry.source and entry.target and bool(clean(entry.source)) == bool(clean(entry.target)):
            reading.used += 1
            yield entry
        else:
            reading.skipped += 1
    if reading.used == 0:
        raise OtherLanguages(f"{reading.path}: holds no pair for {' and '.join(reading.languages)}")


def _in_folder(reading: Reading) -> Iterator[Entry]:
    files = [
        path
        for path in sorted(reading.path.rglob("*"))
        if path.is_file() and ending_of(path) in READERS.keys() - {".xml"} and _is_shown(path)
    ]
    others = 0
    tables = []
    for path in files:
        part = replace(reading, path=path, used=0, skipped=0)
        try:
            yield from read_entries(part)
        except OtherLanguages:
            others += 1
        else:
            reading.skipped += part.skipped
            tables += [f"; {path.name}: {part.read_as}"] if part.read_as else []
    reading.read_as = f"{len(files) - others} files, and {others} with no pair for us"
    reading.read_as += "".join(tables)


def _is_shown(path: Path) -> bool:
    """Office and macOS leave hidden files beside the real ones."""
    return not path.name.startswith((".", "~$"))
