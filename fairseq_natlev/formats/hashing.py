"""Hash tables on disk that csrc/search.cpp reads in place."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Of the word list, and of the n-grams in a model of version 2.
ENTRY = np.dtype([("check", "<u4"), ("value", "<i2"), ("backoff", "<i2")])
# One cache line. An n-gram's value has its cost in the high 9 bits, and its back-off's in the rest.
BUCKET_SIZE = 16
BUCKET = np.dtype([("checks", "<u2", BUCKET_SIZE), ("values", "<u2", BUCKET_SIZE)])
COST_STEP = 0.04
BACKOFF_STEP = 0.06
BACKOFF_BITS = 7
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


def bucket_of(hashes: Hashes, buckets: int) -> NDArray[np.int64]:
    return (((hashes >> _HALF) * np.uint64(buckets)) >> _HALF).astype(np.int64)


def make_buckets(
    hashes: Hashes, chances: NDArray[Any], backoffs: NDArray[Any], buckets: int
) -> NDArray[Any]:
    """The n-grams come best first, and one that finds its bucket full is left out."""
    keys = bucket_of(hashes, buckets) << 16 | hashes.astype(np.uint16)
    rows = np.sort(np.unique(keys, return_index=True)[1])
    rows = rows[np.argsort(keys[rows] >> 16, kind="stable")]
    homes = keys[rows] >> 16
    ranks = np.arange(len(rows)) - homes.searchsorted(homes)
    rows, homes, ranks = (part[ranks < BUCKET_SIZE] for part in (rows, homes, ranks))
    # A cost counts from 1, since a value of 0 marks an empty place.
    costs = 1 + np.round(-np.log(chances[rows]) / COST_STEP).clip(0, 510).astype(np.uint16)
    falls = np.round(-np.log(backoffs[rows]) / BACKOFF_STEP).clip(0, 127).astype(np.uint16)
    table = np.zeros(buckets, BUCKET)
    table["checks"][homes, ranks] = hashes[rows].astype(np.uint16)
    table["values"][homes, ranks] = costs << BACKOFF_BITS | falls
    return table


def make_table(hashes: Hashes, values: NDArray[Any]) -> NDArray[Any]:
    """Linear probing without wrapping. Row 0 holds the number of home slots, which follow it."""
    homes = int(len(hashes) * _SLOTS_PER_ENTRY) + 1
    order = np.argsort(hashes)
    ranks = np.arange(len(hashes))
    wanted = bucket_of(hashes[order], homes)
    slots = 1 + np.maximum.accumulate(wanted - ranks) + ranks
    table = np.zeros(max(homes, slots.max(initial=0)) + 2, ENTRY)
    table["check"][0] = homes
    table["check"][slots] = hashes[order].astype(np.uint32) | 1
    table["value"][slots] = values[order]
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
    slots = 1 + bucket_of(keys, table[0]["check"])
    values = np.full(len(keys), -1)
    waiting = np.arange(len(keys))
    while len(waiting):
        entries = table[slots[waiting]]
        is_found = entries["check"] == keys[waiting].astype(np.uint32) | 1
        values[waiting[is_found]] = entries["value"][is_found]
        waiting = waiting[~is_found & (entries["check"] != 0)]
        slots[waiting] += 1
    return values
