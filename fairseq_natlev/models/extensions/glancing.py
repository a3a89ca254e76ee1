"""Glancing (Qian et al. 2021): training reveals some labels, and more where the model errs more."""

import torch
from torch import Tensor

from ...batches import Sentences
from ...edits.randomness import SentenceRandom
from ...modules.config import CopyingSettings
from ...modules.layout import send
from ...modules.network import Encoded, Network
from ...modules.scoring import Prediction, SoftPrediction, best_classes
from ..fertility import FertilityOutput, FertilityPass, Labels, Placing, Slots


class Glancing(Placing):
    def __init__(self, placing: Placing, cfg: CopyingSettings) -> None:
        self._placing = placing
        self._cfg = cfg

    def _ratio(self, network: Network) -> float:
        return self._cfg.glancing_ratio_at(network.num_updates) if network.training else 0

    def labels(
        self,
        network: Network,
        encoded: Encoded,
        targets: Sentences,
        fertilities: Sentences | None,
        logits: Tensor,
    ) -> Labels:
        return self._placing.labels(network, encoded, targets, fertilities, logits)

    def predict(
        self,
        one_pass: FertilityPass,
        encoded: Encoded,
        slots: Slots,
        targets: Sentences,
        random: SentenceRandom,
        places: Tensor | None = None,
    ) -> Prediction | SoftPrediction:
        network = one_pass.network
        ratio = self._ratio(network)
        if not ratio:
            return self._placing.predict(one_pass, encoded, slots, targets, random, places)
        with network.as_in_decoding():
            guess = self._placing.predict(one_pass, encoded, slots, targets, random)
        layout = slots.layout
        errors = layout.pad(best_classes(guess.logits) != guess.labels).sum(1)
        present = torch.arange(layout.width) < torch.tensor(layout.lengths)[:, None]
        ranks = send(random.ranks("glance", present), network.device)
        revealed = layout.pack(ranks < (errors * ratio).long()[:, None])
        tokens = self._placing.tokens_of(network, guess.labels)
        inputs = torch.where(revealed, network.decoder.embed.look_up(tokens), slots.inputs)
        slots = slots._replace(inputs=inputs)
        # CTC needs every slot. Otherwise a revealed slot has no loss.
        hidden = None if self._cfg.spare_slots else (~revealed).nonzero()[:, 0]
        return self._placing.predict(one_pass, encoded, slots, targets, random, hidden)

    def aligned_logits(
        self, one_pass: FertilityPass, encoded: Encoded, output: FertilityOutput
    ) -> Tensor:
        logits = self._placing.aligned_logits(one_pass, encoded, output)
        if self._ratio(one_pass.network):  # those logits have seen some of the labels
            return one_pass.pass_logits(encoded, output.labels.copies)
        return logits
