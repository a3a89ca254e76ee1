"""Dropout that is cheap on a CPU."""

import torch
import torch.nn.functional as F
from torch import Tensor


def dropout(states: Tensor, probability: float) -> Tensor:
    """Like `F.dropout` in training. On a CPU one 64-bit draw decides four values, not one."""
    if probability == 0:
        return states
    if not states.is_cpu:
        return F.dropout(states, probability)
    count = states.numel()
    bits = torch.empty((count + 3) // 4, dtype=torch.int64).random_(-(1 << 63), None)
    draws = bits.view(torch.int16)[:count].view(states.shape)
    kept = draws >= round(probability * 65535) - 32768
    return states * kept.view(torch.uint8).to(states.dtype).div_(1 - probability)
