"""A checkpoint's own settings travel with its weights.

Whatever shapes the network comes from the weights that training starts from, unless a flag says
otherwise.
"""

import logging
from collections.abc import Callable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from fairseq import checkpoint_utils

from ..formats.manifests import is_our_checkpoint
from ..messages import NatlevError, flag
from ..modules.config import FERTILITY_PASS, TRAINING_ONLY, NetworkSettings
from .pretrained import Pretrained, is_hub_model
from .stock import levenshtein_settings

logger = logging.getLogger(__name__)

# How a student starts from a pretrained decoder, with the least to unlearn.
_FAST_START = {
    "adapt_copies": True,
    "copy_encoder_states": True,
    "no_diagonal_mask": True,
    "no_positional_attention": True,
}


def inherited(
    config_class: type[NetworkSettings],
    given: Mapping[str, Any],
    size: Mapping[str, Any],
    command: Callable[[str], Any],
) -> dict[str, Any]:
    """The model settings to add to those `given`. `command` looks up one of the command's flags."""
    origin, settings = _origin(command)
    if not settings:
        return {}
    arch = command("arch")
    theirs = settings.get("arch") or settings.get("_name")
    is_other = any(settings.get(name) != size[name] for name in size.keys() - given.keys())
    if is_other and arch not in (None, theirs) and origin == str(_resumed(command)):
        raise NatlevError(f"{origin}: holds a {theirs}, not a {arch}; pass another --save-dir")
    known = {option.name for option in fields(config_class)}
    if "fertility_start" in known:
        if not (given.get("fertility_start") or settings.get("fertility_start")):
            known -= FERTILITY_PASS
    elif settings.get("fertility_start"):
        settings["copy_encoder_states"] = True  # as LevT's pass always does
    names = [name for name in settings if name in known and not TRAINING_ONLY.fullmatch(name)]
    changes = [
        f"{flag(name)} {given[name]} (it has {settings[name]})"
        for name in names
        if given.get(name, settings[name]) != settings[name]
    ]
    logger.info(
        "the network's settings are those of %s; flags change %s",
        origin,
        ", ".join(changes) or "none",
    )
    return {
        name: settings[name] for name in names if name not in given and settings[name] is not None
    }


def _origin(command: Callable[[str], Any]) -> tuple[str, dict[str, Any]]:
    """Where the first weights come from, in fairseq's order, and the settings that go with them."""
    for path in (_resumed(command), command("finetune_from_model"), command("start_from")):
        if path and Path(path).is_file():
            return str(path), _of_checkpoint(path)
    teacher = command("teacher")
    part = str(command("teacher_init") or "none")
    if teacher and part != "none" and is_hub_model(teacher):
        return teacher, Pretrained(teacher).settings() | (_FAST_START if part == "all" else {})
    return "", {}


def _resumed(command: Callable[[str], Any]) -> Any:
    name = command("restore_file")
    return Path(command("save_dir") or "", name) if name == "checkpoint_last.pt" else name


def _of_checkpoint(path: str | Path) -> dict[str, Any]:
    state = checkpoint_utils.load_checkpoint_to_cpu(str(path))
    model = state["cfg"].model if state.get("cfg") else None
    if is_our_checkpoint(state, path):
        return dict(model if isinstance(model, Mapping) else vars(model))
    if str(getattr(model, "arch", "")).startswith("levenshtein_transformer"):
        return vars(levenshtein_settings(state, path))
    return {}
