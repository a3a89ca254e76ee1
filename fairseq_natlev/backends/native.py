"""The small C library that picks words from logits, and aligns a memory. See csrc/search.h."""

import array
import ctypes
import functools
import importlib.util
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from numpy.typing import NDArray

from ..batches import Sentences
from ..messages import REBUILD, NatlevError

LIBRARY = "_natlev_search"
_POINTER = ctypes.c_void_p
_INT32 = ctypes.c_int32
_FLOAT = ctypes.c_float


class SearchTables(ctypes.Structure):
    _fields_ = (
        ("buckets", _POINTER),
        ("bucket_count", ctypes.c_uint64),
        ("ngrams", _POINTER),
        ("ngram_homes", ctypes.c_uint64),
        ("words", _POINTER),
        ("word_homes", ctypes.c_uint64),
        ("source_letters", _POINTER),
        ("source_starts", _POINTER),
        ("target_letters", _POINTER),
        ("target_starts", _POINTER),
        ("boundaries", _POINTER),
        ("weight", _FLOAT),
        ("unknown_word_penalty", _FLOAT),
        ("length_bonus", _FLOAT),
        ("beam", _INT32),
    )


class Output(ctypes.Structure):
    _fields_ = (
        ("table", _POINTER),
        ("bias", _POINTER),
        ("width", _INT32),
        ("step", _FLOAT),
        ("row_steps", _POINTER),
        ("residuals", _POINTER),
    )


class Slots(ctypes.Structure):
    _fields_ = (
        ("source", ctypes.c_char_p),
        ("tokens", _POINTER),
        ("scores", _POINTER),
        ("source_length", _INT32),
        ("length", _INT32),
        ("count", _INT32),
        ("has_blanks", ctypes.c_bool),
    )


class Shortlist(ctypes.Structure):
    _fields_ = (
        ("frequent", _POINTER),
        ("translations", _POINTER),
        ("classes", _INT32),
        ("per_token", _INT32),
    )


@functools.cache
def library() -> Any:
    spec = importlib.util.find_spec(LIBRARY)
    try:
        loaded = ctypes.CDLL(spec.origin if spec and spec.origin else LIBRARY)
    except OSError as error:
        raise NatlevError(f"{LIBRARY} cannot be loaded ({error}); {REBUILD}") from None
    sizes = (ctypes.c_int64, _INT32, _INT32)
    batch = (_INT32, _POINTER, _POINTER, _POINTER)
    limits = (_FLOAT, _FLOAT)
    loaded.natlev_best.argtypes = (_POINTER, *sizes, *limits, *[_POINTER] * 4)
    lead = (_POINTER, _POINTER, *batch)
    loaded.natlev_best_listed.argtypes = (*lead, _POINTER, _INT32, *limits, _POINTER, _POINTER)
    loaded.natlev_search.argtypes = (_POINTER, *batch, _INT32, ctypes.c_bool, *[_POINTER] * 6)
    loaded.natlev_best_screened.argtypes = (_POINTER, *[_INT32] * 4, _FLOAT, *[_POINTER] * 7)
    loaded.natlev_resume.argtypes = (*[_POINTER] * 3, _INT32, _INT32, _POINTER, _POINTER)
    loaded.natlev_align.argtypes = (_INT32, *[_POINTER] * 5)
    return loaded


def address(values: NDArray[Any] | None) -> int | None:
    """The caller keeps the array alive for as long as the address is in use."""
    if values is None:
        return None
    assert values.flags.c_contiguous
    return int(values.ctypes.data)


def integers(values: Iterable[int]) -> bytes:
    return array.array("i", values).tobytes()


def batch(lengths: Sequence[int], sources: Sentences) -> tuple[int, bytes, bytes, bytes]:
    """Four arguments: the count of sentences, their lengths, and their sources' lengths and ids."""
    parts = (lengths, map(len, sources), itertools.chain.from_iterable(sources))
    first, second, third = map(integers, parts)
    return len(lengths), first, second, third
