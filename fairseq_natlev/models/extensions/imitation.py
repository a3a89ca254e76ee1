"""`--imitate-encoder`: a pruned encoder learns to give the states that it gave before.

So it keeps what it knew of other text, which the few targets of a short training would not teach.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ...modules.layout import Layout, to_device
from ...modules.network import Encoded, Network, pack


class Imitation:
    """It is no module, so that checkpoints do not hold the original."""

    def __init__(self, network: Network, original: Network) -> None:
        self._encoder = original.encoder.eval()
        self._info = original.info
        for name, weight in network.encoder.named_parameters():
            if name != "embed.table":  # that one follows --freeze-embeddings
                weight.requires_grad_()

    def __call__(self, network: Network, encoded: Encoded) -> tuple[Tensor, Encoded]:
        """The relative squared error as a loss, and the states cut off from any other loss."""
        with torch.no_grad():
            tokens, layout = pack(self._info.framed(encoded.sources), network.device)
            theirs = self._encoder.to(network.device)(tokens, layout)
        theirs = _after_the_prompt(theirs, layout, self._info.source_start)
        ours = _after_the_prompt(encoded.states, encoded.layout, network.info.source_start)
        error = (ours - theirs).square().sum() / theirs.square().sum()
        states = encoded.states.detach()
        source_cache = network.decoder.project_source(states, encoded.layout)
        return error * len(encoded.sources), replace(
            encoded, states=states, source_cache=source_cache
        )


def _after_the_prompt(states: Tensor, layout: Layout, start: int) -> Tensor:
    positions = np.concatenate([np.arange(length) for length in layout.lengths])
    places = to_device(np.flatnonzero(positions >= start), states.device)
    return states.index_select(0, places).float()
