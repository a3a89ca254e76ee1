"""The Levenshtein Transformer and the fertility NAT, as a fairseq plugin."""

import importlib
import importlib.util
import sys
from typing import TYPE_CHECKING, Any

from .messages import NatlevError
from .registration import register

if TYPE_CHECKING:
    from .localization.translator import Translator
    from .results import Match, Review, Step, Translation

__version__ = "0.5.0"
__all__ = ["Match", "NatlevError", "Review", "Step", "Translation", "Translator", "register"]

_LAZY = {
    "Match": ".results",
    "Review": ".results",
    "Step": ".results",
    "Translation": ".results",
    "Translator": ".localization.translator",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY[name], __name__), name)


if importlib.util.find_spec("_natlev_boot"):  # the light wheel has none
    # Usually its .pth file has done this, but not after `pip install --target`.
    importlib.import_module("_natlev_boot").install()
    if sys.modules.get("fairseq"):
        register()
