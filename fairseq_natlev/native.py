"""The small C library that picks words from logits. csrc/search.h describes its functions."""

import ctypes
import functools
import importlib.util
from typing import Any

from numpy.typing import NDArray

from .errors import NatlevError
from .optional import REBUILD

LIBRARY = "_natlev_search"
_POINTER, _INT32 = ctypes.c_void_p, ctypes.c_int32


class Search(ctypes.Structure):
    _fields_ = (
        ("ngrams", _POINTER),
        ("ngram_homes", ctypes.c_uint64),
        ("words", _POINTER),
        ("word_homes", ctypes.c_uint64),
        ("source_letters", _POINTER),
        ("source_starts", _POINTER),
        ("target_letters", _POINTER),
        ("target_starts", _POINTER),
        ("joints", _POINTER),
        ("weight", ctypes.c_float),
        ("unknown_word_penalty", ctypes.c_float),
    )


@functools.cache
def library() -> Any:
    spec = importlib.util.find_spec(LIBRARY)
    try:
        loaded = ctypes.CDLL(spec.origin if spec and spec.origin else LIBRARY)
    except OSError as error:
        raise NatlevError(f"{LIBRARY} cannot be loaded ({error}); {REBUILD}") from None
    sizes = (ctypes.c_int64, _INT32, _INT32)
    loaded.natlev_best.argtypes = (_POINTER, *sizes, ctypes.c_float, *[_POINTER] * 4)
    loaded.natlev_search.argtypes = (_POINTER, _INT32, *[_POINTER] * 3, _INT32, *[_POINTER] * 4)
    return loaded


def address(array: NDArray[Any] | None) -> int | None:
    """The caller keeps the array alive for as long as the address is in use."""
    if array is None:
        return None
    assert array.flags.c_contiguous
    return int(array.ctypes.data)
