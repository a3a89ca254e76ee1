"""Plugging into fairseq. Nothing imports fairseq until `register` is called."""

import importlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .messages import needed_for

LOADERS: dict[str, Callable[..., Any]] = {}
"""What needs fairseq to load, by name. `tasks` hands these to the layers below it."""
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
        importlib.import_module(".tasks.repairs", __package__).repair_fairseq()
        for module in (".criterions", ".optimizers", ".tasks.translation"):
            importlib.import_module(module, __package__)
    except BaseException:
        _has_begun = False
        raise


def fairseq_loader(name: str, purpose: str) -> Callable[..., Any]:
    """Raises NatlevError, which names the `purpose`, in an install without fairseq."""
    with needed_for(purpose):
        register()
    return LOADERS[name]


def import_plugin(user_dir: str | Path) -> None:
    fairseq_loader("plugin", "--user-dir")(user_dir)
