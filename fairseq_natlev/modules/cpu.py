"""Matrix products and padded attention, in the forms that a CPU is quickest at."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

_LANES = 16
_FEWEST_ROWS = 64
_SIZES_IN_AN_OCTAVE = 16
# With fewer weights, a call to oneDNN costs a decoding pass more than it saves.
_FEWEST_WEIGHTS = 512 * 512


def is_training(states: Tensor) -> bool:
    """Whether this is a pass of a CPU's training step. The back ends decode in inference mode."""
    is_wide = states.dtype in (torch.float32, torch.bfloat16)
    is_decoding = torch.is_inference_mode_enabled() and not has_autocast(states)
    # torch.export cannot trace the native code.
    return states.is_cpu and is_wide and not (is_decoding or torch.compiler.is_compiling())


def has_autocast(states: Tensor) -> bool:
    return states.is_cpu and torch.is_autocast_enabled("cpu")


def has_fast_bfloat16(device: torch.device) -> bool:
    """Without a processor's own instructions it is far slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return torch.cpu._is_avx512_bf16_supported()


def spare_rows(rows: int) -> int:
    """Those that bring a matrix to one of a few sizes, at most a sixteenth larger.

    oneDNN compiles a kernel for each new shape, and packed batches all differ in length.
    """
    if rows < _FEWEST_ROWS:
        return 0
    octave = 1 << (rows.bit_length() - 1)
    return -rows % max(_LANES, octave // _SIZES_IN_AN_OCTAVE)


def linear(states: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`."""
    rows = len(states)
    if states.dim() != 2 or not (_decodes_in_onednn(states, weight) or _is_a_large_step(states)):
        return F.linear(states, weight, bias)
    if spare := spare_rows(rows):
        return linear(F.pad(states, (0, 0, 0, spare)), weight, bias)[:rows]
    if has_autocast(states) or weight.dtype != torch.float32 or not _HAS_ONEDNN:
        return F.linear(states, weight, bias)
    return _Float32Linear.apply(states, weight, bias)  # type: ignore[no-any-return]


_HAS_ONEDNN = torch.backends.mkldnn.is_available()


def _is_a_large_step(states: Tensor) -> bool:
    return is_training(states) and len(states) >= _FEWEST_ROWS


def _decodes_in_onednn(states: Tensor, weight: Tensor) -> bool:
    if not states.is_cpu or torch.compiler.is_compiling():
        return False
    is_wide = weight.numel() >= _FEWEST_WEIGHTS
    return torch.is_inference_mode_enabled() and is_wide and len(states) > 0


def _times_transposed(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(left, right, bias, "none", [], "")  # type: ignore[no-any-return]


class _Float32Linear(torch.autograd.Function):
    """torch multiplies float32 in MKL, which on an AMD processor has half of oneDNN's speed."""

    @staticmethod
    def forward(ctx: Any, states: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(states, weight)
        return _times_transposed(states, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        states, weight = ctx.saved_tensors
        of_states = of_weight = of_bias = None
        if ctx.needs_input_grad[0]:
            of_states = _times_transposed(gradient, weight.T)
        if ctx.needs_input_grad[1]:
            of_weight = _weight_gradient(states, gradient)
        if ctx.needs_input_grad[2]:
            of_bias = gradient.sum(0)
        return of_states, of_weight, of_bias


def _weight_gradient(states: Tensor, gradient: Tensor) -> Tensor:
    """oneDNN copies its left factor, so that is the narrower one."""
    if gradient.shape[1] <= states.shape[1]:
        return _times_transposed(gradient.T, states.T)
    return _times_transposed(states.T, gradient.T).T


def attend_under_autocast(
    queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, dropout: float
) -> Tensor:
    """In float32, which is six times as fast, and with keys that fill whole vectors."""
    bias = torch.zeros(1, keys.shape[2]) if mask is None else mask.float()
    extra = -keys.shape[2] % _LANES
    bias = F.pad(bias, (0, extra), value=-torch.inf)
    keys, values = (F.pad(part, (0, 0, 0, extra)).float() for part in (keys, values))
    with torch.autocast("cpu", enabled=False):
        return F.scaled_dot_product_attention(queries.float(), keys, values, bias, dropout)
