"""A model of one's own: a Levenshtein Transformer that learns to fill whole stretches.

    fairseq-train DATA --user-dir examples/plugin --task natlev_levenshtein \\
        --arch span_levenshtein_tiny --criterion span_levenshtein --longest-span 6 ...
    natlev export DATA --user-dir examples/plugin --path checkpoint_last.pt --destdir MODEL

It changes only training, so its export runs anywhere without this code.
"""

from dataclasses import dataclass

import torch
from fairseq.criterions import register_criterion
from torch import Tensor

from fairseq_natlev.criterions import LevenshteinCriterion
from fairseq_natlev.criterions.base import Log
from fairseq_natlev.criterions.config import LevenshteinCriterionConfig
from fairseq_natlev.edits.operations import delete_tokens, words
from fairseq_natlev.edits.randomness import SentenceRandom
from fairseq_natlev.models import LevenshteinModel, register_with_sizes
from fairseq_natlev.models.config import LevenshteinConfig, setting
from fairseq_natlev.models.levenshtein import LevenshteinOutput


@dataclass
class SpanConfig(LevenshteinConfig):
    longest_span: int = setting(4, "the most tokens that roll-in drops in a row")


class SpanModel(LevenshteinModel):
    config_class = SpanConfig
    cfg: SpanConfig

    def corrupted_targets(self, target: Tensor, random: SentenceRandom) -> Tensor:
        """Drops one stretch of each target, where the paper drops scattered tokens."""
        start = 1 + random.uniform("span start") * words(target).sum(1, keepdim=True)
        end = start + 1 + random.uniform("span length") * (self.cfg.longest_span - 1)
        places = torch.arange(target.shape[1])
        return delete_tokens(
            target, words(target) & (start.long() <= places) & (places < end.long())
        )


register_with_sizes(SpanModel, "span_levenshtein")


@register_criterion("span_levenshtein", dataclass=LevenshteinCriterionConfig)
class SpanCriterion(LevenshteinCriterion):
    def loss(self, output: LevenshteinOutput, log: Log) -> Tensor:
        """Adds a z-loss, which keeps the token head's logits small."""
        normalisers = output.token.logits.float().logsumexp(1)
        return super().loss(output, log) + 1e-4 * normalisers.square().sum()
