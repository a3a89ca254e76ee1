"""The Levenshtein Transformer and the fertility NAT, as a fairseq plugin."""

import importlib
import importlib.util
from typing import TYPE_CHECKING, Any

import _natlev_boot

from .errors import NatlevError

if TYPE_CHECKING:
    from .results import Step, Translation
    from .translator import Translator

__version__ = "0.1.0"
__all__ = ["NatlevError", "Step", "Translation", "Translator", "register"]

_LAZY = {"Step": ".results", "Translation": ".results", "Translator": ".translator"}


def register() -> None:
    """Repair fairseq and add our tasks, models and criterions. Importing the package does this."""
    _natlev_boot.install()  # in case the .pth file did not run, as with `pip install --target`
    importlib.import_module("._compat", __name__).repair_fairseq()
    for package in (".models", ".criterions", ".tasks"):
        importlib.import_module(package, __name__)


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY[name], __name__), name)


# `edits` and `modules` also serve where fairseq is not installed.
if not _natlev_boot.defer_registration and importlib.util.find_spec("fairseq"):
    register()
