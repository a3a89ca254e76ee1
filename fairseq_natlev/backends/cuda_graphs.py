"""A student's passes over one sentence, as CUDA graphs."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..batches import Sentences, locate_copies
from ..models.fertility import Slots, fertility_pass_of
from ..modules import Layout, SourceCache
from ..modules.network import Encoded, Network
from .replays import Bucket, Replays, bucket_width, bucketed_source
from .torch import TorchBackend

_CAPTURED = ("encode", "slots", "copyable", "slot_inputs", "decode", "read")
"""The methods that a graph runs, or stands in for. The heads run outside it."""
_OUR_CODE = ("fairseq_natlev.", "torch.")


def can_capture(model: Network) -> bool:
    """A plugin's own code may read tensors on the host, or count on sentences with no padding."""
    methods = [getattr(model, name) for name in _CAPTURED if hasattr(model, name)]
    stacks = [*model.encoder.modules(), *model.decoder.modules()]
    return all(part.__module__.startswith(_OUR_CODE) for part in [*methods, *stacks])


@dataclass
class _Padded(Encoded):
    """An encoding that also has its tensors at a bucket's width."""

    copyable: Tensor
    projected: Tensor


class GraphedBackend(TorchBackend):
    """A pass over several sequences, or over one that no bucket holds, runs kernel by kernel."""

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._replay = Replays(model)

    def _bucketed(self, sequences: Sentences, source_length: int = 0) -> Tensor | None:
        """The source's length, the sequence's, and then the padded sequence."""
        sequence, *others = sequences
        width = bucket_width(len(sequence), self.model)
        if others or width is None:
            return None
        padding = [0] * (width - len(sequence))
        return torch.tensor([source_length, len(sequence), *sequence, *padding])

    def _for_decoder(self, encoding: Encoded, sequences: Sentences) -> Tensor | None:
        is_padded = isinstance(encoding, _Padded)
        return self._bucketed(sequences, encoding.layout.width) if is_padded else None

    @torch.inference_mode()
    def encode(self, sources: Sentences) -> Encoded:
        framed = self.info.framed(sources)
        numbers = self._bucketed(framed)
        if numbers is None:
            return super().encode(sources)
        tokens, states, copyable, projected = self._replay("encoder", self._encode, numbers)
        length = len(framed[0])
        layout = Layout([length], states.device)
        shape = self.model.decoder.shape
        source_cache = SourceCache(projected[:length], layout, shape.layers, shape.heads)
        return _Padded(
            sources, tokens[:length], layout, states[:length], source_cache, copyable, projected
        )

    @torch.inference_mode()
    def copy_pass(self, encoding: Any, rows: Sequence[int], copies: Sentences) -> Tensor:
        numbers = self._for_decoder(encoding, copies)
        if numbers is None:
            return super().copy_pass(encoding, rows, copies)
        located = torch.from_numpy(np.stack(locate_copies(copies, [0], self.info.source_start)))
        located = F.pad(located, (0, len(numbers) - 2 - len(copies[0])))
        inputs = numbers, located, encoding.projected, encoding.copyable
        (states,) = self._replay("copy", self._copy, *inputs)
        return states[: len(copies[0])]

    def _read(
        self,
        encoding: Any,
        rows: Sequence[int],
        sequences: Sentences,
        head: str,
        places: Tensor | None = None,
        attention: list[Tensor] | None = None,
    ) -> Tensor:
        numbers = self._for_decoder(encoding, sequences)
        if numbers is None or attention is not None:
            return super()._read(encoding, rows, sequences, head, places, attention)
        layers = range(*self.info.layers[head])
        run = functools.partial(self._read_tokens, layers)
        (states,) = self._replay(str(layers), run, numbers, encoding.projected)
        return states[: len(sequences[0])] if places is None else states.index_select(0, places)

    # What is captured

    def _encode(self, numbers: Tensor) -> tuple[Tensor, ...]:
        tokens, layout = _sequence(numbers)
        states = self.model.encoder(tokens, layout)
        copyable = states
        if self.info.has_fertility_pass:
            copyable = fertility_pass_of(self.model).copyable(tokens, states)
        return tokens, states, copyable, self.model.decoder.source_input(states)

    def _copy(
        self, numbers: Tensor, located: Tensor, projected: Tensor, copyable: Tensor
    ) -> tuple[Tensor]:
        anchors, tokens, ranks = located
        one_pass = fertility_pass_of(self.model)
        inputs = one_pass.slot_inputs(copyable, tokens, ranks)
        slots = Slots(inputs, _sequence(numbers)[1], anchors)
        return (one_pass.decode(slots, bucketed_source(self.model, projected, numbers[0])),)

    def _read_tokens(self, layers: range, numbers: Tensor, projected: Tensor) -> tuple[Tensor]:
        source_cache = bucketed_source(self.model, projected, numbers[0])
        return (self.model.read(*_sequence(numbers), source_cache, layers),)


def _sequence(numbers: Tensor) -> tuple[Tensor, Layout]:
    return numbers[2:], Bucket(numbers[1], len(numbers) - 2)
