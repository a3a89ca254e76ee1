"""Slots that copy the encoder's states, and what fits those to a pretrained decoder."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...modules.network import Network
from ...modules.projection import Projection, with_scale
from ...symbols import COPY_RANKS
from ..fertility import Copying


class CopyAdapter(nn.Module):
    """Gives an encoder's states the size of the embeddings that a pretrained decoder expects."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.projection = Projection(width, width, bias=False)
        self.ranks = nn.Parameter(torch.zeros(COPY_RANKS, width))
        """Added to a token's first copy, its second, and so on."""
        self.start_at(1.0)

    def start_at(self, size: float) -> None:
        self.projection.weight.data.copy_(size * torch.eye(self.projection.in_features))
        vars(self.ranks)["scale"] = size

    def forward(self, states: Tensor) -> Tensor:
        return self.projection(F.rms_norm(states, states.shape[-1:], eps=1e-6)).to(states.dtype)


class StateCopying(Copying):
    def copyable(self, network: Network, tokens: Tensor, states: Tensor) -> Tensor:
        return states


class AdaptedCopying(Copying):
    """`--adapt-copies`."""

    def add_modules(self, network: Any) -> None:
        classes, width = network.plan_head.weight.shape
        network.adapter = CopyAdapter(width)
        # It starts near one copy of each token, since dozens would make the first steps slow.
        network.plan_head.weight = with_scale(torch.zeros(classes, width), 2)
        network.plan_head.bias = with_scale(-(torch.arange(classes) - 1.0).abs(), 3)

    def copyable(self, network: Any, tokens: Tensor, states: Tensor) -> Tensor:
        return network.adapter(states)

    def slot_inputs(self, network: Any, copyable: Tensor, tokens: Tensor, ranks: Tensor) -> Tensor:
        inputs = super().slot_inputs(network, copyable, tokens, ranks)
        return inputs + F.embedding(ranks.clamp(max=COPY_RANKS - 1), network.adapter.ranks)
