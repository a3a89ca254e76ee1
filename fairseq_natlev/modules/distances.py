"""Attention biases that depend on the distance between a query and a key."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .projection import with_scale

POSITION_REACH = 128
ALIGNMENT_REACH = 16
_ALIGNMENT_PEAK = 6


class DistanceBias(nn.Module):
    """Row `reach + d` of its table is for a key d places after its query. Further is the same."""

    def __init__(self, table: Tensor) -> None:
        super().__init__()
        self.table = with_scale(table, 3)
        self.reach = len(table) // 2

    @classmethod
    def for_positions(cls, heads: int) -> "DistanceBias":
        """T5's relative positions."""
        return cls(torch.zeros(2 * POSITION_REACH + 1, heads))

    @classmethod
    def for_alignment(cls, heads: int) -> "DistanceBias":
        """Draws a slot's attention to the source token that it was copied from.

        Pretrained layers then translate the right word from the first update.
        """
        distances = torch.arange(-ALIGNMENT_REACH, ALIGNMENT_REACH + 1).abs()
        return cls(_ALIGNMENT_PEAK * torch.exp(-distances)[:, None].repeat(1, heads))

    def forward(self, width: int) -> Tensor:
        """[queries, H, keys], for `width` of each."""
        places = torch.arange(width, device=self.table.device)
        rows = (places - places[:, None]).clamp(-self.reach, self.reach) + self.reach
        return F.embedding(rows, self.table).transpose(1, 2)

    def at(self, anchors: Tensor, keys: int) -> Tensor:
        """[B, H, W, keys], for queries that stand at the places `anchors` [B, W]."""
        rows = F.embedding(anchors, self(keys).flatten(1))
        return rows.unflatten(2, (-1, keys)).transpose(1, 2)
