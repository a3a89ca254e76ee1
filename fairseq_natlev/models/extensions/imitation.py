"""`--imitate-encoder`: a pruned encoder learns to give the states that it gave before.

So it keeps what it knew of other text, which the few targets of a short training would not teach.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ...batches import Sentences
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

    def __call__(self, network: Network, sources: Sentences) -> tuple[Encoded, dict[str, Tensor]]:
        """The states, cut off from any other loss, and their relative squared error."""
        encoded = network.encode(sources)
        with torch.no_grad():
            tokens, layout = pack(self._info.framed(sources), network.device)
            theirs = self._encoder.to(network.device)(tokens, layout)
        theirs = _after_the_prompt(theirs, layout, self._info.source_start)
        ours = _after_the_prompt(encoded.states, encoded.layout, network.info.source_start)
        error = (ours - theirs).square().sum() / theirs.square().sum()
        states = encoded.states.detach()
        source_cache = network.decoder.project_source(states, encoded.layout)
        encoded = replace(encoded, states=states, source_cache=source_cache)
        return encoded, {"encoder_error": error * len(sources)}


def _after_the_prompt(states: Tensor, layout: Layout, start: int) -> Tensor:
    positions = np.concatenate([np.arange(length) for length in layout.lengths])
    places = to_device(np.flatnonzero(positions >= start), states.device)
    return states.index_select(0, places).float()
