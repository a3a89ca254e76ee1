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
    optional_heads = ("fertility", "copy")
    heads = ("deletion", "placeholder", "token", *optional_heads)
    counters = ("capped_gaps",)
    cfg: LevenshteinCriterionConfig

    def model_inputs(self, sample: dict[str, Any]) -> dict[str, Any]:
        return {"draft": sample.get("draft"), "fertilities": sample.get("fertilities")}

    def loss(self, output: LevenshteinOutput, log: Log) -> Tensor:
        log["capped_gaps"] = int(output.capped_gaps)
        loss = (
            self.cfg.deletion_weight * self.head_loss("deletion", output.deletion, log)
            + self.cfg.placeholder_weight * self.head_loss("placeholder", output.placeholder, log)
            + self.head_loss("token", output.token, log, self.cfg.label_smoothing)
        )
        if output.first_pass is not None:
            fertility, copy = output.first_pass
            loss = loss + self.head_loss("fertility", fertility, log)
            loss = loss + self.head_loss("copy", copy, log, self.cfg.label_smoothing)
        return loss
