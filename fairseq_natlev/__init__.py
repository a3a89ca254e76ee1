"""The Levenshtein Transformer and the fertility NAT, as a fairseq plugin."""

import importlib
import importlib.util
import sys
from typing import TYPE_CHECKING, Any

from .errors import NatlevError

if TYPE_CHECKING:
    from .results import Match, Review, Step, Translation
    from .translator.translator import Translator

__version__ = "0.4.0"
__all__ = ["Match", "NatlevError", "Review", "Step", "Translation", "Translator", "register"]

_LAZY = {
    "Match": ".results",
    "Review": ".results",
    "Step": ".results",
    "Translation": ".results",
    "Translator": ".translator.translator",
}
_REGISTERED = [
    ".criterions.relative_adam",
    *(
        f".{package}.{kind}"
        for package in ("models", "criterions", "tasks")
        for kind in ("fertility", "levenshtein")
    ),
]
_has_begun = False


def register() -> None:
    """Repair fairseq and add our tasks, models and criterions.

    It runs as soon as both this package and fairseq are imported. Each subpackage that needs
    fairseq calls it first, so that fairseq never finds one of our modules half loaded.
    """
    global _has_begun
    if _has_begun:
        return
    _has_begun = True
    try:
        from .patches.guards import guard_fairseq
        from .patches.repairs import repair_fairseq

        repair_fairseq()
        guard_fairseq()
        for module in _REGISTERED:
            importlib.import_module(module, __name__)
    except BaseException:
        _has_begun = False
        raise


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY[name], __name__), name)


if importlib.util.find_spec("_natlev_boot"):  # the light wheel has none
    # Usually its .pth file has done this, but not after `pip install --target`.
    importlib.import_module("_natlev_boot").install()
    if sys.modules.get("fairseq"):
        register()
