"""`--imitate-encoder`: a pruned encoder learns to give the states that it gave before.

States teach far more than target tokens do, and the encoder keeps what it knew of other text.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ...batches import Sentences
from ...edits.randomness import SentenceRandom
from ...modules.layout import Layout, to_device
from ...modules.network import Encoded, Network, pack
from ..fertility import FertilityOutput, FertilityPass


class EncoderImitation(FertilityPass):
    _original_states: Callable[[Sentences], Tensor] | None = None
    """A function and no module, so that checkpoints do not hold the original."""

    def imitate_encoder_of(self, origin: Network) -> None:
        encoder, info = origin.encoder.eval(), origin.info

        @torch.no_grad()
        def original_states(sources: Sentences) -> Tensor:
            tokens, layout = pack(info.framed(sources), self.device)
            states = encoder.to(self.device)(tokens, layout)
            return _after_the_prompt(states, layout, info.source_start)

        self._original_states = original_states
        for name, weight in self.encoder.named_parameters():
            if name != "embed.table":  # that one follows --freeze-embeddings
                weight.requires_grad_()

    def train_pass(
        self,
        encoded: Encoded,
        targets: Sentences,
        fertilities: Sentences | None,
        random: SentenceRandom,
    ) -> FertilityOutput:
        if self._original_states is None:
            return super().train_pass(encoded, targets, fertilities, random)
        ours = _after_the_prompt(encoded.states, encoded.layout, self.info.source_start)
        theirs = self._original_states(encoded.sources)
        error = (ours - theirs).square().sum() / theirs.square().sum()
        # The other losses stop at the encoder.
        states = encoded.states.detach()
        source_cache = self.decoder.project_source(states, encoded.layout)
        detached = replace(encoded, states=states, source_cache=source_cache)
        output = super().train_pass(detached, targets, fertilities, random)
        return output._replace(encoder_error=error * len(targets))


def _after_the_prompt(states: Tensor, layout: Layout, start: int) -> Tensor:
    positions = np.concatenate([np.arange(length) for length in layout.lengths])
    places = to_device(np.flatnonzero(positions >= start), states.device)
    return states.index_select(0, places).float()
