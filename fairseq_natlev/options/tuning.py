"""Which values of the options to try, and in which order."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from . import OPTIONS, DecodingOptions, Use, is_read

_TUNING_ROUNDS = 2


def tuning_values(name: str, use: Use) -> Sequence[Any]:
    """The values that are worth trying for an option in this use. There may be none."""
    declared = OPTIONS[name]
    needs = (*declared.needs, declared.acts_with)
    if not (
        is_read(name, use) and declared.tuned_if(use) and all(need.is_met(use) for need in needs)
    ):
        return ()
    return declared.tuning(use) if callable(declared.tuning) else declared.tuning


def best_options(
    start: DecodingOptions,
    values: Callable[[str, DecodingOptions], Sequence[Any]],
    merit: Callable[[DecodingOptions], Any],
    is_quick: bool,
) -> list[DecodingOptions]:
    """Tuning: tries the `values` of one option at a time. Returns what it tried, best first.

    A quick run walks from each option's value to its neighbours, for as long as that gains.
    """
    tried = {start: merit(start)}
    best = start
    # Whether to search comes first, since the other options depend on it.
    for name in sorted(vars(start), key=lambda name: name != "search") * _TUNING_ROUNDS:
        origin = best
        current = getattr(best, name)
        choices = values(name, best)
        for walk in (
            [v for v in choices if v > current],
            [v for v in choices[::-1] if v < current],
        ):
            for value in walk:
                options = replace(origin, **{name: value})
                if options not in tried:
                    tried[options] = merit(options)
                best = max(tried, key=tried.__getitem__)
                if is_quick and getattr(best, name) != value:
                    break
            if is_quick and best != origin:
                break
    return sorted(tried, key=tried.__getitem__, reverse=True)
