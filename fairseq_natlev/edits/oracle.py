"""The expert: the fewest deletions and insertions that turn a hypothesis into a reference."""

import functools
import logging
from typing import NamedTuple

import torch
from torch import Tensor

from ..messages import compiled

logger = logging.getLogger(__name__)
_natlev_cpu = compiled("_natlev_cpu")

MAX_LENGTH: int = _natlev_cpu.MAX_LENGTH
_CUDA_TABLE_BYTES = 256 << 20


class Actions(NamedTuple):
    delete: Tensor
    """bool [B, N]: hypothesis tokens that the expert removes."""
    placeholders: Tensor
    """int64 [B, N-1]: tokens to insert after the k-th kept token; zero past the end."""
    inserted: Tensor
    """bool [B, M]: reference tokens that the expert inserts."""


def oracle_actions(hypothesis: Tensor, reference: Tensor, pad: int = 1) -> Actions:
    """Keep a longest common subsequence of each pair, and label everything else.

    Both arguments are int64, [B, N] and [B, M], each row `<s> ... </s>` padded on the right. The
    labels are made on the tensors' device. A malformed row raises on the CPU; on CUDA, where
    looking would stall the stream, it gets no edits.
    """
    _check_arguments(hypothesis, reference, pad)
    if hypothesis.is_cpu or cuda_fault(hypothesis.device) is None:
        return _label(hypothesis, reference, pad)
    on_cpu = _label(hypothesis.cpu(), reference.cpu(), pad)
    return Actions(*(labels.to(hypothesis.device) for labels in on_cpu))


@functools.cache
def cuda_fault(device: torch.device) -> str | None:
    """Why the kernel cannot serve `device`, or None once it has matched the CPU there."""
    try:
        hypothesis, reference = _self_check_pairs()
        expected = _label(hypothesis, reference, pad=1)
        found = _label(hypothesis.to(device), reference.to(device), pad=1)
        if all(torch.equal(a, b.cpu()) for a, b in zip(expected, found, strict=True)):
            return None
        fault = "its labels differ from the CPU's"
    except ImportError:
        fault = "it was not built; reinstall with nvcc on PATH"
    except RuntimeError as error:
        if "out of memory" in str(error):  # it passes, so it must not be remembered
            raise
        fault = str(error)
    logger.warning("the CUDA oracle is off on %s (%s); labelling on the CPU instead", device, fault)
    return fault


def _check_arguments(hypothesis: Tensor, reference: Tensor, pad: int) -> None:
    for name, side in (("hypothesis", hypothesis), ("reference", reference)):
        if not isinstance(side, Tensor) or side.dtype != torch.int64:
            found = side.dtype if isinstance(side, Tensor) else type(side).__name__
            raise TypeError(f"{name} must be an int64 tensor, not {found}")
        if side.dim() != 2 or side.shape[1] < 2:
            raise ValueError(f"{name} must be [batch, length >= 2], not {list(side.shape)}")
        if side.shape[1] > MAX_LENGTH:
            raise ValueError(f"{name} has {side.shape[1]} tokens; the limit is {MAX_LENGTH}")
        if not (side.is_cpu or side.is_cuda):
            raise ValueError(f"{name} must be on a CPU or CUDA device, not {side.device}")
    if hypothesis.device != reference.device:
        raise ValueError(f"the devices differ: {hypothesis.device} and {reference.device}")
    if hypothesis.shape[0] != reference.shape[0]:
        raise ValueError(f"the batch sizes differ: {len(hypothesis)} and {len(reference)}")
    if not isinstance(pad, int):
        raise TypeError(f"pad must be an int, not {type(pad).__name__}")


def _label(hypothesis: Tensor, reference: Tensor, pad: int) -> Actions:
    hypothesis = hypothesis.contiguous()
    reference = reference.contiguous()
    (size, rows) = hypothesis.shape
    columns = reference.shape[1]
    device = hypothesis.device
    actions = Actions(
        torch.zeros(size, rows, dtype=torch.bool, device=device),
        torch.zeros(size, rows - 1, dtype=torch.int64, device=device),
        torch.zeros(size, columns, dtype=torch.bool, device=device),
    )
    addresses = [tensor.data_ptr() for tensor in (hypothesis, reference, *actions)]
    batch = (*addresses, size, rows, columns, pad)
    if hypothesis.is_cpu:
        _natlev_cpu.label(batch, torch.get_num_threads())
    elif size:
        import _natlev_cuda

        table_words = rows * -(-columns // 64)
        slots = min(size, _CUDA_TABLE_BYTES // (8 * table_words))
        tables = torch.empty(slots, table_words, dtype=torch.int64, device=device)
        stream = torch.cuda.current_stream(device).cuda_stream
        _natlev_cuda.label(batch, tables.data_ptr(), slots, device.index, stream)
    return actions


def _self_check_pairs() -> tuple[Tensor, Tensor]:
    """Pairs full of ties, with lengths on both sides of the word and lane boundaries."""
    generator = torch.Generator().manual_seed(0)
    lengths = torch.tensor([2, 3, 33, 65, 66, 67, 130, 131, 400])
    pairs = torch.cartesian_prod(lengths, lengths)

    def side(lengths: Tensor) -> Tensor:
        tokens = torch.randint(4, 10, (len(lengths), 400), generator=generator)
        tokens[:, 0] = 0
        tokens.scatter_(1, lengths[:, None] - 1, 2)
        return tokens.masked_fill(torch.arange(400) >= lengths[:, None], 1)

    return side(pairs[:, 0]), side(pairs[:, 1])
