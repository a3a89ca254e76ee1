"""The two models. Their files are plain torch, and `registered` makes fairseq's models of them."""

import importlib
from typing import TYPE_CHECKING, Any

from ..registration import register

if TYPE_CHECKING:
    from .registered import FertilityModel, LevenshteinModel, NatlevModel, register_with_sizes

__all__ = ["FertilityModel", "LevenshteinModel", "NatlevModel", "register_with_sizes"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    register()
    return getattr(importlib.import_module(".registered", __name__), name)
