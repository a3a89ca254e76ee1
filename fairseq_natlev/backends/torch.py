"""The torch back end: GPUs, fairseq's commands, and version 1 models."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from ..batches import Floats, Sentences
from ..messages import NatlevError
from ..models.extensions.one_pass import Reader
from ..models.fertility import fertility_pass_of
from ..modules import to_device
from ..modules.network import Encoded, pack
from ..modules.scoring import mixture, rows_at_once
from ..symbols import FIRST_WORD
from .base import Backend, Choices, Restrictions
from .int8 import with_int8

# OpenMP's threads do not survive a fork, and a child that waited for them would hang.
os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


def _on_host(tensor: Tensor) -> Floats:
    return tensor.float().cpu().numpy()


class TorchBackend(Backend):
    def __init__(self, model: Any, int8: bool = False) -> None:
        if int8 and model.device.type != "cpu":
            raise NatlevError("--int8 needs a CPU; on a GPU use --fp16")
        self.model = with_int8(model) if int8 else model
        self._word_output = model.word_output
        self.models = [self.model]
        self.info = model.info
        self.rows_at_once = rows_at_once(model.target_size, model.device)

    @torch.inference_mode()
    def encode(self, sources: Sentences) -> Encoded:
        return self.model.encode(sources)

    def encoder_states(self, encoding: Encoded, row: int) -> Tensor:
        lengths = encoding.layout.lengths
        return encoding.states[sum(lengths[:row]) : sum(lengths[: row + 1])]

    @torch.inference_mode()
    def plan_logits(self, encoding: Encoded) -> Floats:
        return _on_host(fertility_pass_of(self.model).plan_logits(encoding))

    @torch.inference_mode()
    def copy_pass(self, encoding: Encoded, rows: Sequence[int], copies: Sentences) -> Tensor:
        one_pass = fertility_pass_of(self.model)
        slots = one_pass.slots(encoding, rows, copies)
        return one_pass.decode(slots, encoding.source_cache.select(rows))

    def _read(
        self,
        encoding: Encoded,
        rows: Sequence[int],
        sequences: Sentences,
        head: str,
        places: Tensor | None = None,
        attention: list[Tensor] | None = None,
    ) -> Tensor:
        tokens, layout = pack(sequences, self.model.device)
        layers = range(*self.info.layers[head])
        source_cache = encoding.source_cache.select(rows)
        return self.model.read(tokens, layout, source_cache, layers, places, attention)

    @torch.inference_mode()
    def fill_pass(
        self, encoding: Encoded, rows: Sequence[int], sequences: Sentences, places: Sequence[int]
    ) -> Tensor:
        return self._read(encoding, rows, sequences, "token", to_device(places, self.model.device))

    @torch.inference_mode()
    def edit_pass(
        self, encoding: Encoded, rows: Sequence[int], sequences: Sentences, head: str
    ) -> tuple[Floats, Floats]:
        states = self._read(encoding, rows, sequences, head)
        deletion = self.model.deletion_logits(states)
        gaps = self.model.gap_logits(states)
        if states.is_cpu:
            return _on_host(deletion), _on_host(gaps)
        both = _on_host(torch.cat([deletion.flatten(), gaps.flatten()]))  # one trip to the host
        return both[: deletion.numel()].reshape(-1, 2), both[deletion.numel() :].reshape(gaps.shape)

    @torch.inference_mode()
    def reader_states(self, encoding: Encoded, rows: Sequence[int], sequences: Sentences) -> Tensor:
        return Reader(self.model).states(encoding, rows, sequences)

    @torch.inference_mode()
    def reader_logits(self, states: Tensor) -> Tensor:
        return Reader(self.model).logits(states)

    @torch.inference_mode()
    def edit_logits(self, states: Tensor, evidence: Floats, windows: NDArray[np.int64]) -> Floats:
        return _on_host(Reader(self.model).edit_logits(states, evidence, windows))

    @torch.inference_mode()
    def attention(self, encoding: Encoded, sequence: Sequence[int], are_copies: bool) -> Floats:
        layers: list[Tensor] = []
        if are_copies:
            one_pass = fertility_pass_of(self.model)
            slots = one_pass.slots(encoding, [0], [sequence])
            one_pass.decode(slots, encoding.source_cache.select([0]), layers)
        elif self.info.edits_in_one_pass:
            Reader(self.model).states(encoding, [0], [sequence], layers)
        else:
            self._read(encoding, [0], [sequence], "token", None, layers)
        return _on_host(torch.cat(layers))

    @torch.inference_mode()
    def word_logits(
        self, states: Tensor, block: slice, classes: NDArray[np.int64] | None = None
    ) -> Tensor:
        if classes is None:
            return self.model.word_logits(states[block])
        rows = to_device(classes + FIRST_WORD, states.device)
        return F.linear(states[block], *self._word_output.weights(self.model.output_table, rows))

    def mixture(self, logits: Sequence[Tensor]) -> Tensor:
        return mixture(logits)

    @torch.inference_mode()
    def top_k(self, logits: Tensor, count: int, restrictions: Restrictions) -> Choices:
        if logits.is_cpu:
            return super().top_k(_on_host(logits.contiguous()), count, restrictions)
        return top_k_on_device(logits, count, restrictions)


def top_k_on_device(logits: Tensor, count: int, restrictions: Restrictions) -> Choices:
    scores = logits.log_softmax(1, dtype=torch.float32)
    penalty, bans, boundaries, _ = restrictions
    if penalty:
        scores[:, 0] -= penalty
    if bans is not None and boundaries is not None:
        rows, classes = (to_device(flags, scores.device, "uint8") for flags in (bans, boundaries))
        scores.masked_fill_((rows[:, None] & classes) != 0, -torch.inf)
    best = scores.topk(count)
    found, classes = _on_host(torch.stack([best.values, best.indices.float()]))  # one trip
    return Choices(classes.astype(np.int32), found)
