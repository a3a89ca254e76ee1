"""Every teacher behind one interface: sources as ids in, and for each a translation or a reason."""

import itertools
import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from ..errors import NatlevError
from ..store.checksums import file_checksum
from ..store.folder import Folder
from ..symbols import EOS
from ..text.reader import Line, clean, count_to_last_text, read_lines
from .engines import Engine
from .search import length_limit

# A phrase of up to this many tokens that repeats this often in a row is a loop.
_LOOP_PERIOD, _LOOP_REPEATS = 8, 4

Outcome = list[int] | str
"""A translation, or the reason why its pair is dropped."""


def has_loop(tokens: Sequence[int]) -> bool:
    for period in range(1, _LOOP_PERIOD + 1):
        run = 0
        for earlier, token in zip(tokens, tokens[period:], strict=False):
            run = run + 1 if token == earlier else 0
            if run >= period * (_LOOP_REPEATS - 1):
                return True
    return False


def checksum_of(path: Path) -> str:
    """Of a file or a folder. A name on a hub stands for itself."""
    if not path.exists():
        return str(path)
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    return " ".join(file_checksum(file) for file in files if file.is_file())


class Translating:
    limits = (1023, 1023)
    """The most source and target tokens."""
    has_answers_for_valid = True

    def translate(self, sources: list[list[int]], first: int) -> list[Outcome]:
        """For consecutive pairs from number `first` on. Nothing is judged yet."""
        raise NotImplementedError

    def targets(self, sources: list[list[int]], first: int) -> list[Outcome]:
        """Without what a student should not learn."""

        def judge(source: list[int], output: Outcome) -> Outcome:
            if not output or isinstance(output, str):
                return output or "empty"
            if len(output) > self.limits[1]:
                return "overlong"
            return "looping" if self.loops(source, output) else output

        return list(map(judge, sources, self.translate(sources, first)))

    def loops(self, source: list[int], output: list[int]) -> bool:
        return has_loop(output) and not has_loop(source)


class SameDictionary(Translating):
    def __init__(self, engine: Engine, limits: tuple[int, int]) -> None:
        self.engine, self.limits = engine, limits

    def translate(self, sources: list[list[int]], first: int) -> list[Outcome]:
        outputs = iter(self.engine([s for s in sources if 0 < len(s) <= self.limits[0]]))

        def outcome(source: list[int]) -> Outcome:
            if len(source) > self.limits[0]:
                return "overlong"
            return [token for token in next(outputs) if token > EOS] if source else []

        return list(map(outcome, sources))

    def loops(self, source: list[int], output: list[int]) -> bool:
        endless = len(output) >= length_limit(len(source), self.limits[1])
        return endless or super().loops(source, output)


class _FromText(Translating):
    def __init__(self, data: Folder) -> None:
        self.data = data
        self.limits = (data.record.get("max_length", self.limits[0]),) * 2

    def encode(self, text: str) -> list[int]:
        return self.data.vocabularies[1].encode(self.data.pipelines[1].encode(clean(text)))


class OwnVocabulary(_FromText):
    """`model` translates text, and gives None where it found no end."""

    def __init__(self, model: Callable[[Sequence[str]], list[str | None]], data: Folder) -> None:
        super().__init__(data)
        self.model = model

    def translate(self, sources: list[list[int]], first: int) -> list[Outcome]:
        texts = [self.data.as_text(source, side=0) for source in sources]
        outputs = iter(self.model([*filter(None, texts)]) if any(texts) else ())
        found = (next(outputs) if text else "" for text in texts)
        return ["looping" if text is None else self.encode(text) for text in found]


class GivenTranslations(_FromText):
    """A line for each training source as the user gave it, also those that were dropped."""

    has_answers_for_valid = False

    def __init__(self, path: Path, data: Folder, encoding: str | None) -> None:
        super().__init__(data)
        if not path.is_file():
            raise NatlevError(f"{path}: no such file; it is read twice, so a pipe will not do")
        dropped: set[int] = set()
        facts: Any = data.record.get("splits", {}).get("train", {})
        if data.dropped_path.exists():
            dropped = set(json.loads(data.dropped_path.read_bytes()))
        elif any(facts.get("dropped", {}).values()):
            raise NatlevError(
                f"{data.path}: does not say which pairs it dropped; run `natlev prepare` again"
            )
        pairs = len(data.read("train", data.source_lang)[0])
        kept = (number for number in range(pairs + len(dropped)) if number not in dropped)
        needed, given = 1 + max(kept), sum(1 for _ in read_lines(path, encoding))
        with_text = count_to_last_text(read_lines(path, encoding))
        if given < needed or with_text > pairs + len(dropped):
            counts = f"{given if given < needed else with_text} lines for {pairs + len(dropped)}"
            raise NatlevError(f"{path}: has {counts} training sources")
        numbered = enumerate(read_lines(path, encoding))
        self._lines: Iterator[Line] = (line for number, line in numbered if number not in dropped)
        self._next = 0

    def translate(self, sources: list[list[int]], first: int) -> list[Outcome]:
        skipped, self._next = first - self._next, first + len(sources)
        lines = itertools.islice(self._lines, skipped, skipped + len(sources))
        return ["overlong" if line is None else self.encode(line) for line in lines]
