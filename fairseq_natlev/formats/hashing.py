"""Hash tables on disk that csrc/search.cpp reads in place."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

ENTRY = np.dtype([("check", "<u4"), ("value", "<i2"), ("backoff", "<i2")])
_MULTIPLIER = 0x9E3779B97F4A7C15
_SLOTS_PER_ENTRY = 1.6
_HALF = np.uint64(32)

Hashes = NDArray[np.uint64]


def extend(hashes: Hashes, symbols: NDArray[Any]) -> Hashes:
    mixed = (hashes + symbols.astype(np.uint64) + np.uint64(1)) * np.uint64(_MULTIPLIER)
    return mixed ^ (mixed >> _HALF)


def hash_of(symbols: Iterable[int]) -> int:
    """What `extend` makes of one sequence."""
    value = 0
    for symbol in symbols:
        value = (value + symbol + 1) * _MULTIPLIER % (1 << 64)
        value ^= value >> 32
    return value


def make_table(hashes: Hashes, values: NDArray[Any], backoffs: NDArray[Any]) -> NDArray[Any]:
    """Linear probing without wrapping. Row 0 holds the number of home slots, which follow it."""
    homes = int(len(hashes) * _SLOTS_PER_ENTRY) + 1
    order, ranks = np.argsort(hashes), np.arange(len(hashes))
    wanted = (((hashes[order] >> _HALF) * np.uint64(homes)) >> _HALF).astype(np.int64)
    slots = 1 + np.maximum.accumulate(wanted - ranks) + ranks
    table = np.zeros(max(homes, slots.max(initial=0)) + 2, ENTRY)
    table["check"][0] = homes
    table["check"][slots] = hashes[order].astype(np.uint32) | 1
    table["value"][slots], table["backoff"][slots] = values[order], backoffs[order]
    return table


def look_up(table: NDArray[Any], key: int) -> int | None:
    slot = 1 + ((key >> 32) * int(table[0]["check"]) >> 32)
    while check := int(table[slot]["check"]):
        if check == key % (1 << 32) | 1:
            return int(table[slot]["value"])
        slot += 1
    return None


def look_up_all(table: NDArray[Any], keys: Hashes) -> NDArray[np.int64]:
    """Each key's value, or -1 if the table lacks it."""
    slots = 1 + ((keys >> _HALF) * np.uint64(table[0]["check"]) >> _HALF).astype(np.int64)
    values, waiting = np.full(len(keys), -1), np.arange(len(keys))
    while len(waiting):
        entries = table[slots[waiting]]
        is_found = entries["check"] == keys[waiting].astype(np.uint32) | 1
        values[waiting[is_found]] = entries["value"][is_found]
        waiting = waiting[~is_found & (entries["check"] != 0)]
        slots[waiting] += 1
    return values
