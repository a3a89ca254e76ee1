"""Batches of similar lengths, which leave attention little padding."""

from collections.abc import Sequence


def by_length(lengths: Sequence[int], max_tokens: int, max_rows: int) -> list[list[int]]:
    """Row numbers, longest first. `max_tokens` counts padding; a longer row goes alone."""
    order, batches, start = sorted(range(len(lengths)), key=lambda row: -lengths[row]), [], 0
    while start < len(order):
        size = min(max_rows, max(1, max_tokens // lengths[order[start]]))
        batches.append(order[start : start + size])
        start += size
    return batches
