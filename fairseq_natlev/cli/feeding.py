"""The input files of `natlev translate`, as blocks of rows."""

import itertools
import os
import queue
import shutil
import stat
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ..formats.destinations import writing
from ..messages import NatlevError
from ..text import reader
from ..text.reader import STDIN, Line

Row = tuple[Line, ...]


def read_blocks(
    paths: Sequence[str], encoding: str | None, size: int, stack: ExitStack
) -> tuple[Iterator[list[Row]], int | None]:
    """With the number of rows. Only a lone pipe is answered live; all else is checked first."""
    if len(paths) == 1 and not _is_regular(paths[0]):
        return _as_they_arrive(paths[0], encoding, size), None
    sources = _rereadable(paths, stack)
    count = sum(1 for _ in reader.read_parallel(sources, encoding))
    rows = reader.read_parallel(sources, encoding)
    return iter(lambda: list(itertools.islice(rows, size)), []), count


def _is_regular(path: str) -> bool:
    try:
        return stat.S_ISREG(os.stat(sys.stdin.fileno() if path == STDIN else path).st_mode)
    except OSError as error:
        raise NatlevError(f"{reader.name_of(path)}: {error.strerror}") from None


def _as_they_arrive(path: str, encoding: str | None, size: int) -> Iterator[list[Row]]:
    arrived: queue.Queue[Row | Exception] = queue.Queue(size)

    def read() -> None:
        try:
            for line in reader.read_lines(path, encoding):
                arrived.put((line,))
            arrived.put(EOFError())
        except NatlevError as error:
            arrived.put(error)

    threading.Thread(target=read, daemon=True).start()
    while True:
        block: list[Any] = [arrived.get()]
        block += [arrived.get() for _ in range(arrived.qsize())]
        end = block.pop() if isinstance(block[-1], Exception) else None
        if block:
            yield block
        if isinstance(end, EOFError):
            return
        if end is not None:
            raise end


def _rereadable(paths: Sequence[str], stack: ExitStack) -> list[reader.Source]:
    """Pipes are saved all at once, since one writer may feed them in turns."""
    sources: list[reader.Source] = list(paths)
    failures: list[Exception] = []

    def save(path: str, copy: Path) -> None:
        try:
            pipe = os.dup(sys.stdin.fileno()) if path == STDIN else path
            with writing(copy), open(pipe, "rb") as source, copy.open("wb") as target:
                shutil.copyfileobj(source, target)
        except (OSError, NatlevError) as error:
            failures.append(error)

    threads = []
    for number, path in enumerate(paths):
        if path == STDIN or not _is_regular(path):
            copy = Path(stack.enter_context(tempfile.TemporaryDirectory()), "input")
            sources[number] = reader.Copy(copy, reader.name_of(path))
            threads.append(threading.Thread(target=save, args=(path, copy), daemon=True))
            threads[-1].start()
    for thread in threads:
        thread.join()
    if failures:
        raise failures[0]
    return sources
