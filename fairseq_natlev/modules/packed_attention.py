"""Attention over packed sentences in a CPU's training step, by csrc/attention.cpp."""

import typing
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..batches import AttentionMask
from ..messages import compiled

_natlev_cpu = compiled("_natlev_cpu")

Extents = NDArray[np.int64]
"""[B, 2]: each sequence's first token, and its length."""


def packed_attention(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    query_extents: Extents,
    key_extents: Extents,
    heads: int,
    mask_kind: AttentionMask = "all",
) -> Tensor:
    """[T, D], for queries [T, D] and keys and values [S, D]. A row of no sequence gets zeros."""
    for extents, sides in ((query_extents, [queries]), (key_extents, [keys, values])):
        assert extents.sum(1).max() <= min(map(len, sides))
    assert queries.shape[1] == keys.shape[1] == values.shape[1]
    assert mask_kind == "all" or key_extents is query_extents
    spans = np.concatenate([query_extents, key_extents], 1)
    mask = typing.get_args(AttentionMask).index(mask_kind)
    is_bfloat16 = queries.dtype == torch.bfloat16
    settings = (spans, heads, queries.shape[1] // heads, mask, is_bfloat16)
    keys = keys.to(queries.dtype)
    values = values.to(queries.dtype)
    return _Attention.apply(settings, queries, keys, values)  # type: ignore[no-any-return]


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, settings: tuple[Any, ...], *inputs: Tensor) -> Tensor:
        ctx.settings = settings
        ctx.save_for_backward(*inputs)
        mixed = inputs[0].new_zeros(inputs[0].shape)
        _natlev_cpu.attend(*settings, _addresses(*inputs, mixed), torch.get_num_threads())
        return mixed

    @staticmethod
    def backward(ctx: Any, of_mixed: Tensor) -> tuple[Tensor | None, ...]:
        inputs = ctx.saved_tensors
        of_mixed = of_mixed.contiguous()
        gradients = [part.new_zeros(part.shape) for part in inputs]
        addresses = _addresses(*inputs, of_mixed, *gradients)
        _natlev_cpu.attend(*ctx.settings, addresses, torch.get_num_threads())
        return None, *gradients


def _addresses(*matrices: Tensor) -> list[tuple[int, int]]:
    assert all(matrix.is_cpu and matrix.stride(1) == 1 for matrix in matrices)
    return [(matrix.data_ptr(), matrix.stride(0)) for matrix in matrices]
