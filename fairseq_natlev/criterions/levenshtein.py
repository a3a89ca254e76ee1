"""The Levenshtein Transformer's loss (Gu, Wang and Zhao 2019, section 3.2)."""

from typing import Any

from fairseq.criterions import register_criterion
from torch import Tensor

from ..models.levenshtein import LevenshteinOutput
from ..modules.config import require_range
from ..modules.scoring import Prediction
from .base import Log, NatlevCriterion
from .config import LevenshteinCriterionConfig


@register_criterion("natlev_levenshtein", dataclass=LevenshteinCriterionConfig)
class LevenshteinCriterion(NatlevCriterion):
    kind = "levenshtein"
    heads = ("deletion", "placeholder", "token")
    counters = ("capped_gaps",)

    def __init__(self, cfg: LevenshteinCriterionConfig, task: Any) -> None:
        super().__init__(cfg, task)
        require_range(cfg, 0, 1, "placeholder_smoothing")

    def loss(self, output: LevenshteinOutput, log: Log) -> Tensor:
        """Imitation: each head's cross-entropy against the expert's action."""
        cfg = self.cfg
        log["capped_gaps"] = int(output.capped_gaps)
        deletion = self._reduced("deletion", output.deletion, log, 0.0)
        placeholder = self._reduced(
            "placeholder", output.placeholder, log, cfg.placeholder_smoothing
        )
        token = self._reduced("token", output.token, log, cfg.label_smoothing)
        return cfg.deletion_weight * deletion + cfg.placeholder_weight * placeholder + token

    def _reduced(self, name: str, prediction: Prediction, log: Log, smoothing: float) -> Tensor:
        loss = self.head_loss(name, prediction, log, smoothing)
        if self.cfg.head_reduction == "mean":
            loss = loss * (log["sample_size"] / max(1, len(prediction.labels)))
        return loss
