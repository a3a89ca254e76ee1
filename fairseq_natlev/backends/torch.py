"""The torch back end: GPUs, fairseq's commands, and version 1 models."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..batching import Sentences
from ..errors import NatlevError
from ..modules import to_device
from ..modules.network import Encoded, pack
from ..modules.scoring import mixture, rows_at_once
from ..symbols import FIRST_WORD
from .base import Backend, Choices, Floats, ModelInfo, Restrictions
from .int8 import with_int8


def describe(model: Any) -> ModelInfo:
    cfg, layers = model.cfg, {"token": (0, model.cfg.decoder_layers)}
    if model.kind == "levenshtein":
        for head, used in zip(("deletion", "placeholder"), cfg.head_layers(), strict=True):
            layers[head] = (used.start, used.stop)
    return ModelInfo(
        kind=model.kind,
        target_size=model.target_size,
        source_limit=cfg.max_source_positions - 1,
        target_limit=cfg.max_target_positions - 1,
        source_bos=cfg.source_bos,
        uniform_copy=getattr(cfg, "uniform_copy", False),
        max_fertility=model.plan_head.out_features - 1 if hasattr(model, "plan_head") else None,
        max_insertions=getattr(cfg, "max_insertions", None),
        layers=layers,
        spare_slots=getattr(cfg, "spare_slots", 0.0),
    )


def _on_host(tensor: Tensor) -> Floats:
    return tensor.float().cpu().numpy()


class TorchBackend(Backend):
    def __init__(self, model: Any, int8: bool = False) -> None:
        if int8 and model.device.type != "cpu":
            raise NatlevError("--int8 needs a CPU; on a GPU use --fp16")
        self.model = with_int8(model) if int8 else model
        self.models, self.info = [self.model], describe(model)
        self.rows_at_once = rows_at_once(model.target_size, model.device)

    @torch.inference_mode()
    def encode(self, sources: Sentences) -> Encoded:
        return self.model.encode(sources)

    @torch.inference_mode()
    def plan_logits(self, encoding: Encoded) -> Floats:
        return _on_host(self.model.plan_logits(encoding))

    @torch.inference_mode()
    def copy_pass(self, encoding: Encoded, rows: Sequence[int], copies: Sentences) -> Tensor:
        return self.model.decode(encoding, rows, *self.model.decoder_input(encoding, rows, copies))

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
        memory = encoding.memory.select(rows)
        return self.model.read(tokens, layout, memory, layers, places, attention)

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
        deletion, gaps = self.model.deletion_logits(states), self.model.gap_logits(states)
        if states.is_cpu:
            return _on_host(deletion), _on_host(gaps)
        both = _on_host(torch.cat([deletion.flatten(), gaps.flatten()]))  # one trip to the host
        return both[: deletion.numel()].reshape(-1, 2), both[deletion.numel() :].reshape(gaps.shape)

    @torch.inference_mode()
    def attention(self, encoding: Encoded, sequence: Sequence[int], are_copies: bool) -> Floats:
        layers: list[Tensor] = []
        if are_copies:
            inputs = self.model.decoder_input(encoding, [0], [sequence])
            self.model.decode(encoding, [0], *inputs, layers)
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
        return states[block] @ self.model.output_table.index_select(0, rows).T

    def mixture(self, logits: Sequence[Tensor]) -> Tensor:
        return mixture(logits)

    @torch.inference_mode()
    def summarise(self, logits: Tensor, count: int, restrictions: Restrictions) -> Choices:
        if logits.is_cpu:
            return super().summarise(_on_host(logits.contiguous()), count, restrictions)
        return summarise_on_device(logits, count, restrictions)


def summarise_on_device(logits: Tensor, count: int, restrictions: Restrictions) -> Choices:
    scores = logits.log_softmax(1, dtype=torch.float32)
    penalty, bans, joints, _ = restrictions
    if penalty:
        scores[:, 0] -= penalty
    if bans is not None and joints is not None:
        rows, classes = (to_device(flags, scores.device, "uint8") for flags in (bans, joints))
        scores.masked_fill_((rows[:, None] & classes) != 0, -torch.inf)
    best = scores.topk(count)
    found, classes = _on_host(torch.stack([best.values, best.indices.float()]))  # one trip
    return Choices(classes.astype(np.int32), found)
