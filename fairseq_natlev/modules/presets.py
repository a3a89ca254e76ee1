"""`--preset`: the roll-in and the loss of a paper, or of stock fairseq."""

from collections.abc import Mapping
from typing import Any

from ..messages import NatlevError, flag

# By the model's kind and the preset. What is not listed has its default in all of them.
_PRESETS: dict[tuple[str, str], dict[str, Any]] = {
    ("levenshtein", "paper"): {"rollin_own": 0.0, "draft_dropout": 0.0, "deletion_weight": 1.0},
    ("levenshtein", "stock"): {
        "rollin_own": 0.0,
        "rollin_alpha": 0.0,
        "rollin_beta": 0.0,
        "rollin_argmax": True,
        "rollin_always_drop": True,
        "deletion_weight": 1.0,
        "placeholder_smoothing": 0.01,
        "head_reduction": "mean",
    },
    ("fertility", "paper"): {
        "label_smoothing": 0.0,
        "rl_scale": "batch",
        "rl_subtract_batch_mean": True,
    },
}


def preset_values(kind: str, preset: Any) -> dict[str, Any]:
    """The settings of a model and of its criterion that a preset changes."""
    if preset is None:
        return {}
    if (kind, str(preset)) not in _PRESETS:
        raise NatlevError(
            f"--preset {preset}: stock fairseq has no {kind} model; its NAT is near --uniform-copy"
        )
    return _PRESETS[kind, str(preset)]


def changes_to_the_paper(
    kind: str, settings: Mapping[str, Any], defaults: Mapping[str, Any]
) -> list[str]:
    """The flags among `settings` that the paper's model does not have."""
    paper = {**defaults, **preset_values(kind, "paper")}
    changes = []
    for name, value in settings.items():
        if value == paper[name]:
            continue
        if isinstance(value, bool):
            changes.append(flag(name) if value else f"no {flag(name)}")
        else:
            changes.append(f"{flag(name)} {value}")
    return changes
