"""`natlev distill --translations`: a teacher's ready text, which must fit its sources."""

import itertools
import json
import math
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path

from rapidfuzz.fuzz import ratio

from ..formats.data_folder import DataFolder
from ..messages import NatlevError
from ..text.reader import Line, clean, count_to_last_text, read_lines
from .teachers import Answer, Dropped, Source

_STRETCH_LINES = 100
_MOST_STRETCHES = 100
# A line in its place wins nine comparisons of ten, and one out of place wins five.
_LEAST_SHARE_OF_WINS = 0.68
_FEWEST_COMPARISONS = 30
_CLEAR_LENGTH_RATIO = 1.3
_ADVICE = "to use it anyway, pass --min-bleu 0 (in a recipe, teacher.min_bleu)"


class GivenTranslations:
    """A line for each training source, also for those that `prepare` dropped."""

    engine = "a file"

    def __init__(self, path: Path, data: DataFolder, encoding: str | None) -> None:
        if not path.is_file():
            raise NatlevError(f"{path}: no such file; it is read twice, so a pipe will not do")
        if "train1" in data.splits():
            raise NatlevError("--translations cannot be used with the numbered parts of train")
        self._path = path
        self._data = data
        self._encoding = encoding
        self._dropped = _dropped_lines(data)
        self._size = len(data.read("train", data.source_lang)[0])
        self._check_length()
        self._lines = enumerate(line for _, line in self._kept_lines())

    def translate(self, sources: Sequence[Source]) -> list[Answer]:
        """The sources must come in their order."""
        wanted = {source.number for source in sources}
        lines = (line for number, line in self._lines if number in wanted)
        found = itertools.islice(lines, len(wanted))
        return [Dropped.OVERLONG if line is None else line for line in found]

    def _kept_lines(self) -> Iterator[tuple[int, Line]]:
        """With their numbers in the file."""
        numbered = enumerate(read_lines(self._path, self._encoding), 1)
        return ((number, line) for number, line in numbered if number - 1 not in self._dropped)

    def _check_length(self) -> None:
        sources = self._size + len(self._dropped)
        needed = 1 + max(number for number in range(sources) if number not in self._dropped)
        given = sum(1 for _ in read_lines(self._path, self._encoding))
        with_text = count_to_last_text(read_lines(self._path, self._encoding))
        facts = self._data.manifest.splits.get("train")
        if given < needed or (with_text > sources and not (facts and facts.is_cut)):
            count = given if given < needed else with_text
            raise NatlevError(f"{self._path}: has {count} lines for {sources} training sources")

    def check_fit(self) -> None:
        """Raises NatlevError for a stretch that copies its sources, or belongs to other ones."""
        lines = itertools.islice(self._kept_lines(), self._size)
        starts = range(0, self._size, _STRETCH_LINES)
        checked = set(starts[:: math.ceil(len(starts) / _MOST_STRETCHES)])
        for start in starts:
            stretch = list(itertools.islice(lines, _STRETCH_LINES))
            if start not in checked:
                continue
            translations = [clean(line or "") for _, line in stretch]
            if fault := _fault(translations, *self._texts(start)):
                place = f"lines {stretch[0][0]} to {stretch[-1][0]}"
                raise NatlevError(f"{self._path}: {place} {fault}; {_ADVICE}")

    def _texts(self, start: int) -> list[list[str]]:
        """The sources of a stretch, and its real targets if there are any."""
        data = self._data
        languages = [language for language in data.languages if data.has("train", language)]
        blocks = (side.block(start, _STRETCH_LINES) for side in data.read("train", *languages))
        return [
            [data.as_text(ids, side) for ids in block.sentences()]
            for side, block in enumerate(blocks)
        ]


def _dropped_lines(data: DataFolder) -> set[int]:
    if data.dropped_path.exists():
        return set(json.loads(data.dropped_path.read_bytes()))
    facts = data.manifest.splits.get("train")
    if facts and any(facts.dropped.values()):
        raise NatlevError(
            f"{data.path}: does not say which pairs it dropped; run `natlev prepare` again"
        )
    return set()


def _fault(translations: list[str], sources: list[str], targets: Sequence[str] = ()) -> str:
    copies = _count_equal(translations, sources)
    if copies > 0.9 * len(sources) and _count_equal(targets, sources) < copies / 2:
        return "are the sources themselves"
    # Real targets may be misaligned too, so one sign that the order is right is enough.
    signs = [_wins_by_length(translations, sources), _wins_by_wording(translations, targets)]
    shares = [statistics.fmean(wins) for wins in signs if len(wins) >= _FEWEST_COMPARISONS]
    if shares and max(shares) < _LEAST_SHARE_OF_WINS:
        return "fit their own sources no better than others, so they seem to be out of order"
    return ""


def _count_equal(lines: Sequence[str], others: Sequence[str]) -> int:
    return sum(
        ratio(line.lower(), other.lower()) > 95 for line, other in zip(lines, others, strict=False)
    )


def _with_a_stranger(lines: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each line with one that is far from it."""
    half = len(lines) // 2
    return zip(lines, [*lines[half:], *lines[:half]], strict=True)


def _wins_by_wording(translations: Sequence[str], targets: Sequence[str]) -> list[bool]:
    """Whether each translation is more like its own target than like another."""
    pairs = zip(translations, _with_a_stranger(targets), strict=False)
    return [ratio(line, own) > ratio(line, other) for line, (own, other) in pairs if own != other]


def _wins_by_length(translations: Sequence[str], sources: Sequence[str]) -> list[bool]:
    """Whether the clearly longer of two sources has the longer translation."""
    wins = []
    pairs = zip(_with_a_stranger(translations), _with_a_stranger(sources), strict=True)
    for (line, other_line), (source, other_source) in pairs:
        shorter, longer = sorted([len(source), len(other_source)])
        if longer > _CLEAR_LENGTH_RATIO * shorter and line and other_line:
            wins.append((len(line) > len(other_line)) == (len(source) > len(other_source)))
    return wins
