"""What the two papers analyse, by the length of the source."""

import functools
import itertools
import statistics
from collections.abc import Sequence
from typing import Any

from ..formats.folder import Folder
from ..formats.model_folder import ModelFolder
from ..localization.translator import Translator
from ..results import Translation
from .timing import seconds

HEADINGS = {
    "length": "Source tokens",
    "lines": "Lines",
    "iterations": "Iterations",
    "insertions": "Insertions",
    "deletions": "Deletions",
    "repeated_tokens": "Repeated %",
    "fertility": "Fertility",
    "fertility_0": "0 %",
    "fertility_1": "1 %",
    "fertility_2_or_more": "2+ %",
    "ms_at_batch_1": "ms at batch 1",
}
_BAND_TOKENS = 5

Row = dict[str, Any]


def bands_of(folder: Folder, sources: Sequence[str]) -> dict[int, list[int]]:
    """The numbers of the lines of up to 5 tokens, up to 10, and so on. Empty lines are in none."""
    bands: dict[int, list[int]] = {}
    for number, source in enumerate(sources):
        if length := len(folder.as_ids(source, 0)):
            bands.setdefault(length + -length % _BAND_TOKENS, []).append(number)
    return dict(sorted(bands.items()))


def analyze(
    translator: Translator, sources: Sequence[str], drafts: Sequence[str] | None = None
) -> Row:
    """A row for each band of lengths, and one for all lines. A figure is a mean over lines."""
    results = translator.translate_detailed(sources, drafts, steps=True)
    folder = translator.folder
    bands = bands_of(folder, sources)

    def translate(number: int) -> None:
        translator.translate([sources[number]], drafts and [drafts[number]])

    def row(numbers: Sequence[int]) -> Row:
        figures = _figures([results[number] for number in numbers], folder)
        milliseconds = 1e3 * statistics.fmean(times[number] for number in numbers)
        return {"lines": len(numbers), **figures, "ms_at_batch_1": round(milliseconds, 2)}

    every_line = sorted(itertools.chain(*bands.values()))
    times = {number: seconds(functools.partial(translate, number)) for number in every_line}
    by_length = [
        {"length": f"{most - _BAND_TOKENS + 1}-{most}", "most_tokens": most, **row(numbers)}
        for most, numbers in bands.items()
    ]
    return {"by_length": by_length, "all": {"length": "all", **row(every_line)}}


def _figures(results: Sequence[Translation], folder: ModelFolder) -> Row:
    outputs = [folder.as_ids(result.text, 1) for result in results]
    repeats = sum(a == b for tokens in outputs for a, b in itertools.pairwise(tokens))
    figures = {
        "iterations": statistics.fmean(result.iterations for result in results),
        "repeated_tokens": 100 * repeats / max(1, sum(map(len, outputs))),
    }
    # A plugin's generator may keep no steps.
    if folder.manifest.kind == "levenshtein" and any(result.steps for result in results):
        figures["insertions"] = sum(_marks(results, "insert")) / len(results)
        figures["deletions"] = sum(_marks(results, "delete")) / len(results)
    if fertilities := _marks(results, "fertility"):
        figures["fertility"] = statistics.fmean(fertilities)
        figures["fertility_0"] = 100 * statistics.fmean(count == 0 for count in fertilities)
        figures["fertility_1"] = 100 * statistics.fmean(count == 1 for count in fertilities)
        figures["fertility_2_or_more"] = 100 * statistics.fmean(count > 1 for count in fertilities)
    return {name: round(value, 2) for name, value in figures.items()}


def _marks(results: Sequence[Translation], action: str) -> list[int]:
    steps = (step for result in results for step in result.steps if step.action == action)
    return [mark for step in steps for mark in step.marks]
