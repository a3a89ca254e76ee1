"""`--fertility-start`: LevT's layers also learn a fertility pass, whose output LevT then edits.

The empty sequence gives the decoder no hint of the source. A first pass does, and its errors are
those that LevT will be asked to mend.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ...edits.operations import as_batch, with_rows, words
from ...edits.randomness import SentenceRandom
from ...messages import NatlevError
from ...modules.config import MAX_FERTILITY
from ...modules.network import Encoded, unpad
from ...modules.projection import with_scale
from ...modules.scoring import ExtraHead
from ..fertility import FertilityPass, Parts, fertility_pass_of
from ..levenshtein import Batch, LevenshteinOutput, LevenshteinTransformer, Step
from .rollins import has_planted_errors

_HOOKS_OF_THE_NAT = ("plan_logits", "slots", "labels", "predict_tokens")


@dataclass
class FirstPass(FertilityPass):
    """A fertility pass through a LevT's layers."""

    model: LevenshteinTransformer
    parts: Parts

    @property
    def network(self) -> LevenshteinTransformer:
        return self.model


def add_first_pass(parts: Parts, model: Any) -> None:
    for name in _HOOKS_OF_THE_NAT:
        if hasattr(model, name):
            raise NatlevError(f"{name} is a hook of the fertility model; LevT would never call it")
    if model.cfg.adapt_copies:
        # Beside pretrained layers, steps in proportion to random first weights are too small.
        for head in (model.deletion_head, model.placeholder_head):
            head.weight = with_scale(torch.zeros_like(head.weight), 0.5)
    model.first_pass = FirstPass(model, parts)
    model.first_pass.add_modules(MAX_FERTILITY + 1)


@dataclass
class TrainingTheFirstPass(Step):
    step: Step

    def imitate(
        self, model: LevenshteinTransformer, encoded: Encoded, batch: Batch
    ) -> LevenshteinOutput:
        targets = unpad(batch.target)
        fertilities = batch.sides.get("fertilities")
        first = fertility_pass_of(model).train_pass(encoded, targets, fertilities, batch.random)
        heads = [
            ExtraHead("fertility", first.fertility, is_smoothed=False),
            ExtraHead("copy", first.token, is_smoothed=True),
        ]
        return self.step.imitate(model, encoded, batch)._replace(extra_heads=heads)


def drafting_the_empty(
    model: LevenshteinTransformer,
    encoded: Encoded,
    initial: Tensor,
    target: Tensor,
    random: SentenceRandom,
) -> Tensor:
    """A `Start` in which the first pass writes the sequences that are still empty."""
    rows = (~words(initial).any(1) & ~has_planted_errors(model, random)).nonzero()[:, 0]
    if len(rows) == 0:
        return initial
    sources = [encoded.sources[row] for row in rows.tolist()]
    # The model knows its training sentences too well. Dropout makes it err as on new ones.
    with model.as_in_decoding(with_dropout=True):
        drafts = model.training_text.first_pass(model, sources)
    return with_rows(initial, rows, as_batch(drafts))
