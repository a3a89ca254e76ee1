"""What `natlev translate` says at its end."""

import time
from collections import Counter
from typing import TYPE_CHECKING

from ..errors import NatlevError
from ..results import Translation
from ..translator.translator import Translator
from ..utils.progress import note

if TYPE_CHECKING:
    from ..translator.filling import Filled

_LINES_NAMED = 10


class Summary:
    def __init__(self, translator: Translator) -> None:
        self._resources, self._started = translator.resources, time.perf_counter()
        self._totals, self._reasons = Counter[str](), Counter[str]()
        self._verifies, self.lines = translator.generator.verifier is not None, 0
        self.failed: list[int] = []
        """The input's lines that got no translation."""
        self.filled: Filled | None = None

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
        totals, resources, filled = self._totals, self._resources, self.filled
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
