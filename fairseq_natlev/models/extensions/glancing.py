"""Glancing (Qian et al. 2021): training reveals some labels, and more where the model errs more."""

import torch
from torch import Tensor

from ...batches import Sentences
from ...edits.randomness import SentenceRandom
from ...modules.layout import send
from ...modules.network import Encoded
from ...modules.scoring import Prediction, SoftPrediction, best_classes
from ..fertility import FertilityOutput, Slots
from .ctc import SpareSlots


class Glancing(SpareSlots):
    @property
    def _ratio(self) -> float:
        return self.cfg.glancing_ratio_at(self.num_updates) if self.training else 0

    def predict_tokens(
        self,
        encoded: Encoded,
        slots: Slots,
        targets: Sentences,
        random: SentenceRandom,
        places: Tensor | None = None,
    ) -> Prediction | SoftPrediction:
        if not self._ratio:
            return super().predict_tokens(encoded, slots, targets, random, places)
        with self.as_in_decoding():
            guess = super().predict_tokens(encoded, slots, targets, random)
        layout, labels = slots.layout, guess.labels
        errors = layout.pad(best_classes(guess.logits) != labels).sum(1)
        present = torch.arange(layout.width) < torch.tensor(layout.lengths)[:, None]
        ranks = send(random.ranks("glance", present), self.device)
        revealed = layout.pack(ranks < (errors * self._ratio).long()[:, None])
        tokens = self.tokens_of(labels)
        inputs = torch.where(revealed, self.decoder.embed.look_up(tokens), slots.inputs)
        # CTC needs every slot. Otherwise a revealed slot has no loss.
        hidden = None if self.cfg.spare_slots else (~revealed).nonzero()[:, 0]
        return super().predict_tokens(
            encoded, slots._replace(inputs=inputs), targets, random, hidden
        )

    def aligned_logits(self, encoded: Encoded, output: FertilityOutput) -> Tensor:
        logits = super().aligned_logits(encoded, output)
        return self.pass_logits(encoded, output.labels.copies) if self._ratio else logits
