"""`report.latency`: the systems of a report take turns on lines of all lengths."""

import functools
import json
from collections.abc import Mapping, Sequence

from ..formats.destinations import own_file
from .scoring import BATCH, Load, Scoring, System
from .timing import interleaved, spread

_SINGLE_LINES = 30
# The median leaves out the first round, in which a GPU captures its graphs.
_ROUNDS = 3


def measure_latency(scoring: Scoring, rows: Mapping[str, Load]) -> None:
    """Writes each row's times to `scoring.latency_path`."""
    loaded = {row: load() for row, load in rows.items()}
    systems = {row: system for row, system in loaded.items() if system and system.decoding}
    sources = scoring.texts[0]
    numbers = {line: number for number, line in enumerate(sources)}
    singles = [[numbers[line]] for line in spread(sources, min(_SINGLE_LINES, len(sources)))]
    batch = [numbers[line] for line in spread(sources, min(BATCH, len(sources)))]
    alone = _seconds(systems, singles)
    together = _seconds(systems, [batch])
    times = {
        row: {
            "ms_alone": round(1e3 * alone[row] / len(singles), 2),
            "sentences_per_second": round(len(batch) / together[row], 1),
        }
        for row in systems
    }
    with own_file(scoring.latency_path) as stream:
        json.dump({"times": times}, stream, indent=1)


def _seconds(systems: Mapping[str, System], calls: Sequence[list[int]]) -> dict[str, float]:
    def run(system: System) -> None:
        for lines in calls:
            system.translate(lines)

    jobs = {row: functools.partial(run, system) for row, system in systems.items()}
    return interleaved(jobs, _ROUNDS)
