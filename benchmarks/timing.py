"""Milliseconds a line, from text to text, for systems that take turns."""

import functools
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from fairseq_natlev.recipes.timing import spread, take_turns

from .systems import System

Rows = list[dict[str, Any]]


def times(
    found: Mapping[str, System], lines: Sequence[str], batch_size: int, repeats: int
) -> dict[str, list[float]]:
    """Each system's milliseconds a sentence in every round. At batch 1 a call gets one line."""

    def run(system: System, part: Sequence[str]) -> None:
        for start in range(0, len(part), batch_size):
            system(part[start : start + batch_size], batch_size)

    for system in found.values():
        run(system, lines[:3])  # warm-up
    jobs = {name: functools.partial(run, system, lines) for name, system in found.items()}
    rounds = take_turns(jobs, repeats)
    return {name: [1e3 * taken[name] / len(lines) for taken in rounds] for name in found}


def timed_rows(
    found: Mapping[str, System],
    sources: Sequence[str],
    repeats: int,
    counts: Mapping[int, int],
) -> Rows:
    """`counts` has the lines to time at each batch size. They are of all lengths."""
    rows: Rows = [{"system": name} for name in found]
    for batch_size, count in counts.items():
        taken = times(found, spread(sources, count), batch_size, repeats)
        for row in rows:
            row[f"ms_at_{batch_size}"] = round(statistics.median(taken[row["system"]]), 2)
    return rows
