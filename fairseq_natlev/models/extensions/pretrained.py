"""Slots that copy the encoder's states, and what fits those to a pretrained decoder."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...modules.projection import Projection, with_scale
from ...symbols import COPY_RANKS
from ..fertility import FertilityPass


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


class PretrainedDecoder(FertilityPass):
    @property
    def copies_encoder_states(self) -> bool:
        """LevT has no flag for it, since its first pass always does."""
        return getattr(self.cfg, "copy_encoder_states", True)

    def decoder_options(self) -> dict[str, Any]:
        return super().decoder_options() | {"alignment_prior": self.cfg.adapt_copies}

    def add_fertility_head(self, classes: int) -> None:
        super().add_fertility_head(classes)
        width = self.cfg.encoder_embed_dim
        self.adapter = CopyAdapter(width) if self.cfg.adapt_copies else None
        if self.cfg.adapt_copies:
            # It starts near one copy of each token, since dozens would make the first steps slow.
            self.plan_head.weight = with_scale(torch.zeros(classes, width), 2)
            self.plan_head.bias = with_scale(-(torch.arange(classes) - 1.0).abs(), 3)

    def copyable(self, tokens: Tensor, states: Tensor) -> Tensor:
        copies_states = self.copies_encoder_states and not self.cfg.positions_alone
        vectors = states if copies_states else super().copyable(tokens, states)
        return vectors if self.adapter is None else self.adapter(vectors)

    def slot_inputs(self, copyable: Tensor, tokens: Tensor, ranks: Tensor) -> Tensor:
        inputs = super().slot_inputs(copyable, tokens, ranks)
        if self.adapter is None:
            return inputs
        return inputs + F.embedding(ranks.clamp(max=COPY_RANKS - 1), self.adapter.ranks)
