"""Products and attention for training under bfloat16 autocast on a CPU."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

_LANES, _ROWS = 16, 64


def is_on(states: Tensor) -> bool:
    return states.is_cpu and torch.is_autocast_enabled("cpu")


def is_fast_on(device: torch.device) -> bool:
    """Without a processor's own instructions it is far slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return torch.cpu._is_avx512_bf16_supported()


class _Linear(torch.autograd.Function):
    """torch compiles a kernel for each new shape, and packed batches all differ in length.

    So only whole blocks of rows are multiplied in bfloat16, and the few others in float32.
    """

    @staticmethod
    def forward(ctx: Any, states: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        whole = len(states) // _ROWS * _ROWS
        blocks, rest, rounded = states[:whole].bfloat16(), states[whole:].float(), weight.bfloat16()
        ctx.save_for_backward(blocks, rest, rounded, weight)
        result = blocks.new_empty(len(states), len(weight))
        if bias is None:
            torch.mm(blocks, rounded.T, out=result[:whole])
        else:
            torch.addmm(bias.bfloat16(), blocks, rounded.T, out=result[:whole])
        result[whole:] = F.linear(rest, weight, bias)
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None, Tensor | None]:
        blocks, rest, rounded, weight = ctx.saved_tensors
        of_blocks, of_rest = gradient[: len(blocks)], gradient[len(blocks) :].float()
        of_states = blocks.new_empty(len(gradient), weight.shape[1])
        torch.mm(of_blocks, rounded, out=of_states[: len(blocks)])
        of_states[len(blocks) :] = of_rest @ weight
        _, trains_weight, trains_bias = ctx.needs_input_grad
        of_weight = None
        if trains_weight:
            of_weight = (of_blocks.T @ blocks).float().addmm_(of_rest.T, rest)
        return of_states, of_weight, gradient.sum(0) if trains_bias else None


def linear(states: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`."""
    if not is_on(states) or states.dim() != 2:
        return F.linear(states, weight, bias)
    with torch.autocast("cpu", enabled=False):
        return _Linear.apply(states, weight, bias)  # type: ignore[no-any-return]


def attend(
    queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, dropout: float
) -> Tensor:
    """In float32, which is six times as fast, and with keys that fill whole vectors."""
    bias = torch.zeros(1, keys.shape[2]) if mask is None else mask.float()
    extra = -keys.shape[2] % _LANES
    bias = F.pad(bias, (0, extra), value=-torch.inf)
    keys, values = (F.pad(part, (0, 0, 0, extra)).float() for part in (keys, values))
    with torch.autocast("cpu", enabled=False):
        return F.scaled_dot_product_attention(queries.float(), keys, values, bias, dropout)
