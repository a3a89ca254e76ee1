"""The imitation loss of the Levenshtein Transformer's three heads."""

from typing import Any

from fairseq.criterions import register_criterion
from torch import Tensor

from ..models.levenshtein import LevenshteinOutput
from .base import Log, NatlevCriterion
from .config import LevenshteinCriterionConfig


@register_criterion("natlev_levenshtein", dataclass=LevenshteinCriterionConfig)
class LevenshteinCriterion(NatlevCriterion):
    kind = "levenshtein"
    heads = ("deletion", "placeholder", "token")
    counters = ("capped_gaps",)
    cfg: LevenshteinCriterionConfig

    def model_inputs(self, sample: dict[str, Any]) -> dict[str, Any]:
        return {"draft": sample.get("draft")}

    def loss(self, output: LevenshteinOutput, log: Log) -> Tensor:
        log["capped_gaps"] = output.capped_gaps
        return (
            self.cfg.deletion_weight * self.head_loss("deletion", output.deletion, log)
            + self.cfg.placeholder_weight * self.head_loss("placeholder", output.placeholder, log)
            + self.head_loss("token", output.token, log, self.cfg.label_smoothing)
        )
