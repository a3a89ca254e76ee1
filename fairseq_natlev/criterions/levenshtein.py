"""The Levenshtein Transformer's loss (Gu, Wang and Zhao 2019, section 3.2)."""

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

    def loss(self, output: LevenshteinOutput, log: Log) -> Tensor:
        """Imitation: each head's cross-entropy against the expert's action."""
        log["capped_gaps"] = int(output.capped_gaps)
        return (
            self.cfg.deletion_weight * self.head_loss("deletion", output.deletion, log)
            + self.cfg.placeholder_weight * self.head_loss("placeholder", output.placeholder, log)
            + self.head_loss("token", output.token, log, self.cfg.label_smoothing)
        )
