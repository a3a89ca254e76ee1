"""The criterions' flags."""

from dataclasses import dataclass, field, fields
from typing import Any, Optional

from fairseq.dataclass import ChoiceEnum, FairseqDataclass
from omegaconf import II

from ..modules.config import setting

Reduction = ChoiceEnum(["sum", "mean"])
RewardScale = ChoiceEnum(["token", "batch"])


def presettable(default: Any, help: str) -> Any:
    """A setting that `--preset` may change. Until a criterion is built, None means not given."""
    shown = f"{help} (default: {default}, or that of --preset)"
    return field(default=None, metadata={"help": shown, "usual": default})


def usual_values(config_class: Any) -> dict[str, Any]:
    """Those of a command with no flag and no preset."""
    return {
        option.name: option.metadata.get("usual", option.default)
        for option in fields(config_class)
        if "help" in option.metadata
    }


@dataclass
class CriterionConfig(FairseqDataclass):
    label_smoothing: Optional[float] = presettable(0.1, "label smoothing of the token head")
    sentence_avg: bool = II("optimization.sentence_avg")


@dataclass
class LevenshteinCriterionConfig(CriterionConfig):
    deletion_weight: Optional[float] = presettable(0.5, "weight of deletion; the token head has 1")
    placeholder_weight: float = setting(1.0, "weight of placeholders; the token head has 1")
    placeholder_smoothing: Optional[float] = presettable(0.0, "label smoothing of placeholders")
    head_reduction: Optional[Reduction] = presettable(  # type: ignore[valid-type]
        "sum", "sum: every label counts alike; mean: every head does"
    )


@dataclass
class FertilityCriterionConfig(CriterionConfig):
    fertility_weight: float = setting(1.0, "weight of a fertility label; a token's is 1")


@dataclass
class FinetuneCriterionConfig(FertilityCriterionConfig):
    finetune_lambda: float = setting(0.25, "lambda in lambda (L_RL + L_BP) + (1 - lambda) L_KD")
    rl_weight: float = setting(0.1, "weight of L_RL")
    bp_weight: float = setting(1.0, "weight of L_BP")
    rl_scale: Optional[RewardScale] = presettable(  # type: ignore[valid-type]
        "token",
        "token: L_RL is a mean over tokens, like the other losses; "
        "batch: it is a sum beside their means, and has no lambda, as in the authors' code",
    )
    rl_subtract_batch_mean: Optional[bool] = presettable(
        False, "also centre the rewards; the gradient then depends on how a batch is split"
    )
