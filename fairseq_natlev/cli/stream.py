"""`natlev translate`: a file or a pipe through a `Translator`, line for line."""

import json
import os
import re
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ..formats.destinations import check_apart, new_file, writing
from ..localization.files.entries import CATALOGUES, ending_of
from ..localization.translator import Translator
from ..messages import NatlevError, note, progress
from ..results import Translation, too_long
from ..text.reader import STDIN, clean, name_of, read_lines
from . import trace
from .feeding import Row, read_blocks

# Lines that are sorted by length together, as a multiple of the batch size.
_BATCHES_SORTED_TOGETHER = 16
_GLOSSARY_ADVICE = "--terms takes each line's target terms; a list of pairs goes to --glossary"
_LINES_FOR_A_BAR = 200
_LINES_NAMED = 10
_BREAKS = "[\t-\r\x1c-\x1e\x85\u2028\u2029]+"
# Front matter, fenced code and indented code.
_NOT_PROSE = re.compile(r"---\s*$|\s*(?:```|~~~)|(?: {4}|\t)\s*[^-*+\d\s]")

Write = Callable[[bytes], None]


@dataclass
class StreamSettings:
    input: str = STDIN
    output: Path | None = None
    drafts: str | None = None
    terms: str | None = None
    batch_size: int = 64
    trace: bool = False
    html: Path | None = None
    encoding: str | None = None
    overwrite: bool = False
    json: bool = False
    workers: int = 1

    @property
    def files(self) -> dict[str, str]:
        given = {"input": self.input, "drafts": self.drafts, "terms": self.terms}
        return {role: path for role, path in given.items() if path is not None}


class Summary:
    """What the command says at its end."""

    def __init__(self, translator: Translator) -> None:
        self._resources = translator.resources
        self._started = time.perf_counter()
        self._totals = Counter[str]()
        self._reasons = Counter[str]()
        self._verifies = translator.generator.verifier is not None
        self.lines = 0
        self.failed: list[int] = []
        """The input's lines that got no translation."""
        self.filled: Any = None

    def count(self, result: Translation) -> None:
        self.lines += 1
        counts = {
            "decoded": result.iterations > 0,
            "iterations": result.iterations,
            "unknown": result.unknown_characters,
            "exact": result.match is not None and result.match.score == 1,
            "near": result.match is not None and result.match.score < 1,
            "terms": len(result.glossary_terms),
            "verified": result.verified,
            "doubted": bool(result.review),
        }
        for name, count in counts.items():
            self._totals[name] += count
        self._reasons.update(result.review)

    def report(self) -> None:
        totals = self._totals
        resources = self._resources
        filled = self.filled
        for reading in resources.readings:
            note(f"read {reading}")
        facts = [
            f"translated {self.lines} lines in {time.perf_counter() - self._started:.2f} s, "
            f"{totals['iterations'] / max(totals['decoded'], 1):.2f} iterations on average",
            f"{totals['unknown']} unknown characters",
        ]
        if self._verifies:
            facts.append(f"the teacher verified {totals['verified'] / max(self.lines, 1):.0%}")
        if resources.memory is not None:
            facts.append(
                f"the memory matched {totals['exact']} exactly and {totals['near']} nearly"
            )
        if resources.glossary is not None:
            facts.append(f"the glossary matched {totals['terms']} times")
        note("; ".join(facts))
        if filled is not None:
            note(
                f"messages: {filled.exact} finished from the memory, {filled.for_review} filled "
                f"and marked for review, {filled.left_alone + len(filled.unsafe)} left as they were"
            )
        if self._reasons:
            reasons = "; ".join(f"{reason} ({n})" for reason, n in self._reasons.most_common())
            note(f"look at {totals['doubted']} lines: {reasons}")

    def check(self, name: str) -> None:
        """Raises NatlevError if a line got no translation."""
        if self.failed:
            lines = ", ".join(map(str, self.failed[:_LINES_NAMED]))
            more = " and more" * (len(self.failed) > _LINES_NAMED)
            raise NatlevError(
                f"{name}: too long for the model, and not translated: line {lines}{more}"
            )


def translate_stream(translator: Translator, settings: StreamSettings) -> None:
    if [*settings.files.values()].count(STDIN) > 1:
        raise NatlevError("only one of --input, --drafts and --terms can be standard input")
    if translator.generator.options.soft_terms and settings.terms is None:
        raise NatlevError("--soft-terms needs --terms")
    if settings.drafts is None and translator.drafter is None:
        translator.generator.check_can_start_from_nothing("--drafts or --draft-model")
    summary = Summary(translator)
    colour = sys.stderr.isatty() and not os.environ.get("NO_COLOR")
    is_in_place = _check_destinations(translator, settings)
    with ExitStack() as stack:
        write = _writer(settings, stack)
        add_to_page = None
        if settings.html is not None:
            stack.enter_context(writing(settings.html))
            stream = stack.enter_context(new_file(settings.html, settings.overwrite))
            add_to_page = stack.enter_context(trace.page(stream, translator))
        translate = _fill if ending_of(settings.input) in CATALOGUES else _translate_lines
        for result in translate(translator, settings, write, summary, stack):
            summary.count(result)
            if settings.trace:
                note(trace.as_text(summary.lines, result, colour))
            if add_to_page is not None:
                add_to_page(summary.lines, result)
        if is_in_place:
            summary.check(f"{settings.input} stays as it was")
    summary.report()
    summary.check(name_of(settings.input))


def _check_destinations(translator: Translator, settings: StreamSettings) -> bool:
    """Only --output may be the input. Returns whether it is."""
    files = {role: "/dev/stdin" if path == STDIN else path for role, path in settings.files.items()}
    source = Path(files.pop("input"))
    output = settings.output
    if settings.html is not None:
        check_apart(settings.html, [source, *files.values(), *translator.files])
        if output is not None and settings.html.resolve() == output.resolve():
            raise NatlevError("--output and --html name the same file")
    if output is not None:
        check_apart(output, [*files.values(), *translator.files])
    return output is not None and output.is_file() and source.is_file() and output.samefile(source)


def _writer(settings: StreamSettings, stack: ExitStack) -> Write:
    stream = sys.stdout.buffer
    name = settings.output or "standard output"
    if settings.output is not None:
        stack.enter_context(writing(name))
        stream = stack.enter_context(new_file(settings.output, settings.overwrite, "wb"))

    def write(content: bytes) -> None:
        with writing(name):
            stream.write(content)
            stream.flush()

    return write


def _fill(
    translator: Translator,
    settings: StreamSettings,
    write: Write,
    summary: Summary,
    stack: ExitStack,
) -> Iterator[Translation]:
    from ..localization.filling import fill

    for name in ("drafts", "terms", "json", "workers"):
        if getattr(settings, name) != getattr(StreamSettings, name):
            raise NatlevError(f"--{name} is for lines of text, not for {settings.input}")
    steps = settings.trace or settings.html is not None
    path = Path(settings.input)
    content, summary.filled = fill(translator, path, settings.encoding, settings.batch_size, steps)
    summary.failed = summary.filled.failed
    for line, cause in sorted(summary.filled.unsafe):
        note(f"natlev: warning: {path}, line {line}: left as it was: {cause}")
    write(content)
    yield from summary.filled.results


def _translate_lines(
    translator: Translator,
    settings: StreamSettings,
    write: Write,
    summary: Summary,
    stack: ExitStack,
) -> Iterator[Translation]:
    if ending_of(settings.input) in (".md", ".markdown", ".mdx"):
        for number, line in enumerate(read_lines(settings.input, settings.encoding), 1):
            if _NOT_PROSE.match(line or ""):
                cause = "front matter or code, which would be translated as prose"
                raise NatlevError(f"{settings.input}, line {number}: {cause}; give the text alone")
    blocks, size = _blocks(settings, stack)
    bar = None
    if (size or 0) >= _LINES_FOR_A_BAR and not settings.trace:
        bar = stack.enter_context(progress("translating", total=size))
    for block, results in _translated(translator, blocks, settings, is_live=size is None):
        if summary.lines == 0 and settings.terms is not None and _is_a_glossary(block):
            note(f"natlev: warning: {settings.terms}: {_GLOSSARY_ADVICE}")
        for number, (row, result) in enumerate(zip(block, results, strict=True), summary.lines + 1):
            _warn(row, result, number, settings)
            summary.failed += [number] * result.too_long
        write("".join(f"{_as_line(result, settings)}\n" for result in results).encode())
        yield from results
        if bar is not None:
            bar.update(len(block))


def _blocks(settings: StreamSettings, stack: ExitStack) -> tuple[Iterator[list[Row]], int | None]:
    size = settings.batch_size * _BATCHES_SORTED_TOGETHER
    try:
        return read_blocks([*settings.files.values()], settings.encoding, size, stack)
    except NatlevError as error:
        if settings.terms is None or not str(error).startswith("unequal"):
            raise
        raise NatlevError(f"{error} ({_GLOSSARY_ADVICE})") from None


def _translated(
    translator: Translator, blocks: Iterator[list[Row]], settings: StreamSettings, is_live: bool
) -> Iterator[tuple[list[Row], list[Translation]]]:
    if settings.workers == 1:
        return ((block, translate_block(translator, block, settings)) for block in blocks)
    from .workers import in_processes

    return in_processes(translate_block, translator, blocks, settings, settings.workers, is_live)


def translate_block(
    translator: Translator, block: list[Row], settings: StreamSettings
) -> list[Translation]:
    readable = [tuple("" if None in row else line for line in row) for row in block]
    sides = dict(zip(settings.files, zip(*readable, strict=True), strict=True))
    # In a file of lines, spaces and tabs are no layout.
    sides |= {role: tuple(map(clean, sides[role])) for role in sides.keys() - {"terms"}}
    terms = [line.split("\t") for line in sides["terms"]] if "terms" in sides else None
    steps = settings.trace or settings.json or settings.html is not None
    results = translator.translate_detailed(
        sides["input"], sides.get("drafts"), terms, settings.batch_size, steps
    )
    return [
        too_long("") if None in row else result for row, result in zip(block, results, strict=True)
    ]


def _as_line(result: Translation, settings: StreamSettings) -> str:
    if settings.json:
        return json.dumps(_as_fields(result), ensure_ascii=False)
    # A match may hold line breaks and tabs.
    texts = (re.sub(_BREAKS, " ", found.text) for found in (result, *result.alternatives))
    return "\t".join(texts)


def _is_a_glossary(block: list[Row]) -> bool:
    """Whether most lines of terms are a word of the sources and then a word that they lack."""
    sources = " ".join(f" {row[0]} " for row in block).casefold()
    lines = [clean_terms for row in block if (clean_terms := (row[-1] or "").casefold().strip())]
    pairs = [line.split("\t") for line in lines if line.count("\t") == 1]
    like = sum(f" {first}" in sources and f" {second}" not in sources for first, second in pairs)
    return len(pairs) == len(lines) and like > 0 and 2 * like >= len(lines)


def _warn(row: Row, result: Translation, number: int, settings: StreamSettings) -> None:
    if result.too_long:
        cause = "too long for the model; left empty"
    elif not result.source and any(clean(line or "") for line in row[1:]):
        cause = "the source is empty, so its draft or terms are left out"
    else:
        return
    note(f"natlev: warning: {name_of(settings.input)}, line {number}: {cause}")


def _as_fields(result: Translation) -> dict[str, object]:
    alternatives = list(map(_as_fields, result.alternatives))
    return asdict(result) | {"alternatives": alternatives, "review_codes": result.review_codes}
