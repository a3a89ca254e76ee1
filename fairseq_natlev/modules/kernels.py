"""Fused CPU kernels for inference. Each stands in for a few lines of torch beside its caller.

They need an x86 CPU with AVX2. `NATLEV_KERNELS=0` switches them off.
"""

import os
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn

Visibility = Literal["all", "others", "earlier"]
_VISIBILITY_CODES = {"all": 0, "others": 1, "earlier": 2}
HEAD_WIDTH_MULTIPLE = 16

_native: Any = None
if os.environ.get("NATLEV_KERNELS") == "0":
    status = "off (NATLEV_KERNELS=0)"
elif torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
    status = "off (this CPU lacks AVX2)"
else:
    try:
        import _natlev_kernels as _native  # type: ignore[no-redef]

        status = "on"
    except ImportError:
        status = "off (not compiled)"

_int8 = ContextVar("int8", default=False)


def available() -> bool:
    return _native is not None


def usable(states: Tensor) -> bool:
    return (
        not torch.is_grad_enabled()
        and _native is not None
        and states.is_cpu
        and states.dtype is torch.float32
        and not torch.is_autocast_enabled("cpu")
    )


@contextmanager
def precision(int8: bool) -> Iterator[None]:
    """Inside, projections use 8-bit integers if `int8` is set."""
    token = _int8.set(int8)
    try:
        yield
    finally:
        _int8.reset(token)


class Packed:
    """A copy of a projection's weights, and of the norm before it, in the kernel's order."""

    def __init__(self, weight: Tensor, bias: Tensor | None, norm: nn.LayerNorm | None) -> None:
        self.outputs, self.inputs = weight.shape
        self.int8 = _int8.get()
        parts = (weight, bias, *((norm.weight, norm.bias) if norm else (None, None)))
        held = [None if part is None else part.float().contiguous() for part in parts]
        addresses = [0 if part is None else part.data_ptr() for part in held]
        epsilon = norm.eps if norm else 0
        self._layer = _native.PackedLinear(
            *addresses[:2], *weight.shape, *addresses[2:], epsilon, self.int8
        )

    @property
    def is_current(self) -> bool:
        return self.int8 == _int8.get()

    def __call__(
        self, states: Tensor, relu: bool = False, residual: Tensor | None = None
    ) -> Tensor:
        rows, inputs = states.shape
        output = states.new_empty((rows, self.outputs))
        assert inputs == self.inputs and (residual is None or residual.shape == output.shape)
        states = states.contiguous()
        residual = None if residual is None else residual.contiguous()
        added = 0 if residual is None else residual.data_ptr()
        threads = torch.get_num_threads()
        self._layer.apply(states.data_ptr(), rows, relu, added, output.data_ptr(), threads)
        return output


class Part(NamedTuple):
    """One of the equally wide blocks of columns in a contiguous [T, parts * D] matrix."""

    matrix: Tensor
    number: int = 0


def attend(
    queries: Part,
    keys: Part,
    values: Part,
    query_spans: "array[int]",
    key_spans: "array[int]",
    heads: int,
    width: int,
    sees: Visibility = "all",
    scores: Tensor | None = None,
) -> Tensor:
    """[T, D]. Spans hold each sentence's start and length. `scores` [H, W, W] replaces Q K^T."""
    assert len(query_spans) == len(key_spans)
    output = queries.matrix.new_empty((queries.matrix.shape[0], width))
    _native.attend(
        *[
            (m.data_ptr() + 4 * number * width, m.stride(0))
            for m, number in (queries, keys, values)
        ],
        *((0, 0) if scores is None else (scores.data_ptr(), scores.stride(1))),
        query_spans.buffer_info()[0],
        key_spans.buffer_info()[0],
        len(query_spans) // 2,
        heads,
        width // heads,
        _VISIBILITY_CODES[sees],
        output.data_ptr(),
        torch.get_num_threads(),
    )
    return output


def summarise(logits: Tensor) -> tuple[Tensor, Tensor]:
    """The argmax and the logsumexp of [N, classes], each [N, 1]."""
    logits, (rows, classes) = logits.contiguous(), logits.shape
    best, normalisers = torch.empty((rows, 1), dtype=torch.int64), logits.new_empty((rows, 1))
    addresses = best.data_ptr(), normalisers.data_ptr()
    _native.summarise(logits.data_ptr(), rows, classes, *addresses, torch.get_num_threads())
    return best, normalisers
