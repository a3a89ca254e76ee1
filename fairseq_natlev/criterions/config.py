"""The criterions' flags."""

from dataclasses import dataclass

from fairseq.dataclass import FairseqDataclass
from omegaconf import II

from ..modules.config import setting


@dataclass
class CriterionConfig(FairseqDataclass):
    label_smoothing: float = setting(0.1, "label smoothing of the token head")
    sentence_avg: bool = II("optimization.sentence_avg")


@dataclass
class LevenshteinCriterionConfig(CriterionConfig):
    deletion_weight: float = setting(0.5, "weight of a deletion label; a token's is 1")
    placeholder_weight: float = setting(1.0, "weight of a placeholder label; a token's is 1")


@dataclass
class FertilityCriterionConfig(CriterionConfig):
    fertility_weight: float = setting(1.0, "weight of a fertility label; a token's is 1")


@dataclass
class FinetuneCriterionConfig(FertilityCriterionConfig):
    finetune_lambda: float = setting(0.25, "lambda in lambda (L_RL + L_BP) + (1 - lambda) L_KD")
    rl_weight: float = setting(0.1, "weight of L_RL")
    bp_weight: float = setting(1.0, "weight of L_BP")
    rl_subtract_batch_mean: bool = setting(
        False, "also centre the rewards; the gradient then depends on how a batch is split"
    )
