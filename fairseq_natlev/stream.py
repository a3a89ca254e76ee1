"""`natlev translate`: a file or a pipe through a `Translator`, line for line."""

import itertools
import os
import shutil
import stat
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from . import trace
from .errors import NatlevError
from .progress import note, progress
from .results import Translation
from .store.atomic import new_file
from .text import reader
from .text.reader import MAX_LINE_CHARACTERS, STDIN, Line
from .translator import Translator

# Lines that are sorted by length together, as a multiple of the batch size.
_BATCHES_SORTED_TOGETHER = 16
_OVERLONG = " " * (MAX_LINE_CHARACTERS + 1)  # what stands in for a line that was never held

Row = tuple[Line, ...]


@dataclass
class StreamSettings:
    input: str = STDIN
    drafts: str | None = None
    terms: str | None = None
    batch_size: int = 64
    trace: bool = False
    html: Path | None = None
    encoding: str | None = None
    overwrite: bool = False

    @property
    def files(self) -> dict[str, str]:
        given = {"input": self.input, "drafts": self.drafts, "terms": self.terms}
        return {role: path for role, path in given.items() if path is not None}


def translate_stream(translator: Translator, settings: StreamSettings) -> None:
    if [*settings.files.values()].count(STDIN) > 1:
        raise NatlevError("only one of --input, --drafts and --terms can be standard input")
    if translator.generator.options.soft_terms and settings.terms is None:
        raise NatlevError("--soft-terms needs --terms")
    colour = sys.stderr.isatty() and not os.environ.get("NO_COLOR")
    totals: Counter[str] = Counter()
    started = time.perf_counter()
    with ExitStack() as stack:
        add_to_page = None
        if settings.html is not None:
            stream = stack.enter_context(new_file(settings.html, settings.overwrite))
            add_to_page = stack.enter_context(trace.page(stream))
        blocks, size = _checked_blocks(settings, stack)
        bar = stack.enter_context(
            progress("translating", total=size, hide=settings.trace or not size)
        )
        for block in blocks:
            for result in _translate(translator, block, settings):
                _count(result, totals)
                if result.too_long:
                    where = f"{reader.name_of(settings.input)}, line {totals['lines']}"
                    note(f"natlev: warning: {where}: too long for the model; left empty")
                line = "\t".join(found.text for found in (result, *result.alternatives))
                sys.stdout.buffer.write(line.encode() + b"\n")
                if settings.trace:
                    note(trace.as_text(totals["lines"], result, colour))
                if add_to_page is not None:
                    add_to_page(totals["lines"], result)
            sys.stdout.buffer.flush()
            bar.update(len(block))
    note(
        f"translated {totals['lines']} lines in {time.perf_counter() - started:.2f} s, "
        f"{totals['iterations'] / max(totals['decoded'], 1):.2f} iterations on average; "
        f"{totals['unconverged']} hit the iteration limit, {totals['cut']} the length limit, "
        f"{totals['too long']} were too long"
    )


def _count(result: Translation, totals: Counter[str]) -> None:
    totals["lines"] += 1
    totals["decoded"] += result.iterations > 0
    totals["iterations"] += result.iterations
    totals["unconverged"] += not result.converged
    totals["cut"] += result.hit_length_limit
    totals["too long"] += result.too_long


def _translate(
    translator: Translator, block: list[Row], settings: StreamSettings
) -> list[Translation]:
    columns = zip(
        *([_OVERLONG if line is None else line for line in row] for row in block), strict=True
    )
    sides = dict(zip(settings.files, columns, strict=True))
    terms = None
    if "terms" in sides:
        terms = [line.split("\t") for line in sides["terms"]]
    steps = settings.trace or settings.html is not None
    return translator.translate_detailed(
        sides["input"], sides.get("drafts"), terms, settings.batch_size, steps
    )


def _is_regular(path: str) -> bool:
    try:
        return stat.S_ISREG(os.stat(sys.stdin.fileno() if path == STDIN else path).st_mode)
    except OSError as error:
        raise NatlevError(f"{reader.name_of(path)}: {error.strerror}") from None


def _checked_blocks(
    settings: StreamSettings, stack: ExitStack
) -> tuple[Iterator[list[Row]], int | None]:
    """Input is read through once before any output. Only a lone pipe is answered live."""
    paths = [*settings.files.values()]
    if len(paths) == 1 and not _is_regular(paths[0]):
        arriving = reader.read_blocks(paths[0], settings.encoding)
        return ([(line,) for line in lines] for lines in arriving), None
    sources = [_rereadable(path, stack) for path in paths]
    size = sum(1 for _ in reader.read_parallel(sources, settings.encoding))
    rows = reader.read_parallel(sources, settings.encoding)
    block_size = settings.batch_size * _BATCHES_SORTED_TOGETHER
    return iter(lambda: list(itertools.islice(rows, block_size)), []), size


def _rereadable(path: str, stack: ExitStack) -> reader.Source:
    if path != STDIN and _is_regular(path):
        return path
    copy = Path(stack.enter_context(tempfile.TemporaryDirectory()), "input")
    with copy.open("wb") as target, ExitStack() as opened:
        source = sys.stdin.buffer if path == STDIN else opened.enter_context(open(path, "rb"))
        shutil.copyfileobj(source, target)
    return reader.Copy(copy, reader.name_of(path))
