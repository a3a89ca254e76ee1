"""The two models' networks: what each puts on top of the encoder and the decoder."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..symbols import COPY_RANKS, LENGTH_OFFSET
from ..utils.batching import Sentences, locate_copies
from .config import (
    MAX_FERTILITY,
    CopyingSettings,
    FertilitySettings,
    LevenshteinSettings,
    NetworkSettings,
)
from .layout import Layout, to_device
from .network import Encoded, Network, Vocabularies
from .projection import Projection, with_scale
from .source_cache import SourceCache


class Slots(NamedTuple):
    """What the decoder starts from in a fertility pass."""

    inputs: Tensor
    """[T, D], before positions are added."""
    layout: Layout
    anchors: Tensor
    """[T]: the source position that each was copied from."""


class CopyAdapter(nn.Module):
    """Gives an encoder's states the size of the embeddings that a pretrained decoder expects."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.projection = Projection(width, width, bias=False)
        self.ranks = nn.Parameter(torch.zeros(COPY_RANKS, width))
        """Added to a token's first copy, its second, and so on."""
        self.start_at(1.0)

    def start_at(self, size: float) -> None:
        self.projection.weight.data.copy_(size * torch.eye(self.projection.in_features))
        vars(self.ranks)["scale"] = size

    def forward(self, states: Tensor) -> Tensor:
        return self.projection(F.rms_norm(states, states.shape[-1:], eps=1e-6)).to(states.dtype)


class CopyingNetwork(Network):
    """Its decoder can start from copies of the source, as many of each token as its fertility."""

    cfg: CopyingSettings
    copies_encoder_states = True

    def add_fertility_pass(self, classes: int) -> None:
        width = self.cfg.encoder_embed_dim
        self.plan_head = nn.Linear(width, classes)  # checkpoints know the fertility head so
        self.adapter = CopyAdapter(width) if self.cfg.adapt_copies else None
        if self.cfg.adapt_copies:
            # It starts near one copy of each token, since dozens would make the first steps slow.
            self.plan_head.weight = with_scale(torch.zeros(classes, width), 2)
            self.plan_head.bias = with_scale(-(torch.arange(classes) - 1.0).abs(), 3)

    def plan_logits(self, encoded: Encoded) -> Tensor:
        """[B, S, classes]: each source token's fertility. With uniform copy, S is 1: the length."""
        states = encoded.layout.pad(encoded.states, -1)
        if self.info.uniform_copy:
            lengths = to_device(encoded.layout.lengths, self.device)
            return self.plan_head(states.sum(1, keepdim=True) / lengths[:, None, None])
        return self.plan_head(states[:, self.info.source_start : -1])

    def copyable(self, tokens: Tensor, states: Tensor) -> Tensor:
        """[S, D]: what a slot takes from each source token."""
        vectors = states if self.copies_encoder_states else self.encoder.embed.look_up(tokens)
        return vectors if self.adapter is None else self.adapter(vectors)

    def slot_inputs(self, copyable: Tensor, tokens: Tensor, ranks: Tensor) -> Tensor:
        inputs = copyable.index_select(0, tokens)
        if self.adapter is None:
            return inputs
        return inputs + F.embedding(ranks.clamp(max=COPY_RANKS - 1), self.adapter.ranks)

    def slots(self, encoded: Encoded, rows: Sequence[int], copies: Sentences) -> Slots:
        """`rows` says which source each entry of `copies` copies from."""
        starts = list(itertools.accumulate(encoded.layout.lengths, initial=0))
        located = locate_copies(copies, [starts[row] for row in rows], self.info.source_start)
        anchors, tokens, ranks = to_device(located, self.device)
        inputs = self.slot_inputs(self.copyable(encoded.tokens, encoded.states), tokens, ranks)
        return Slots(inputs, Layout(list(map(len, copies)), self.device), anchors)

    def decode(
        self, slots: Slots, memory: SourceCache, attention: list[Tensor] | None = None
    ) -> Tensor:
        """The fertility pass: its output states, [T, D]."""
        states = self.decoder.embed.add_positions(slots.inputs, slots.layout)
        layers = range(self.cfg.decoder_layers)
        return self.decoder(states, slots.layout, memory, layers, None, attention, slots.anchors)


def _copying_decoder(cfg: CopyingSettings) -> dict[str, Any]:
    return {
        "mask_kind": "all" if cfg.no_diagonal_mask else "others",
        "positional_attention": not cfg.no_positional_attention,
        "alignment_prior": cfg.adapt_copies,
    }


class FertilityNetwork(CopyingNetwork):
    kind = "fertility"
    cfg: FertilitySettings

    def __init__(self, cfg: FertilitySettings, vocabularies: Vocabularies) -> None:
        # Only glancing reads target embeddings, so they are always the output layer's.
        super().__init__(cfg, vocabularies, always_tied=True, **_copying_decoder(cfg))
        self.copies_encoder_states = cfg.copy_encoder_states
        self.add_fertility_pass(2 * LENGTH_OFFSET if cfg.uniform_copy else cfg.max_fertility + 1)

    def abilities(self) -> dict[str, Any]:
        return {
            "uniform_copy": self.cfg.uniform_copy,
            "max_fertility": self.plan_head.out_features - 1,
            "spare_slots": self.cfg.spare_slots,
        }


class LevenshteinNetwork(CopyingNetwork):
    """With `fertility_start` it has the fertility model's decoder and head too."""

    kind = "levenshtein"
    cfg: LevenshteinSettings

    def __init__(self, cfg: LevenshteinSettings, vocabularies: Vocabularies) -> None:
        deletion_layers, placeholder_layers = cfg.head_layers()
        layers = max(cfg.decoder_layers, deletion_layers.stop, placeholder_layers.stop)
        shape = replace(cfg.shape("decoder"), layers=layers)
        options = _copying_decoder(cfg) if cfg.fertility_start else {}
        super().__init__(cfg, vocabularies, shape, input_only_rows=1, **options)
        self.placeholder = vocabularies.target_size
        self.deletion_layers, self.placeholder_layers = deletion_layers, placeholder_layers
        self.token_layers = range(cfg.decoder_layers)
        self.deletion_head = Projection(shape.width, 2, bias=False)
        self.placeholder_head = Projection(2 * shape.width, cfg.max_insertions + 1, bias=False)
        if cfg.adapt_copies:
            # Beside pretrained layers, steps in proportion to random first weights are too small.
            for head in (self.deletion_head, self.placeholder_head):
                head.weight = with_scale(torch.zeros_like(head.weight), 0.5)
        if cfg.fertility_start:
            self.add_fertility_pass(MAX_FERTILITY + 1)

    def abilities(self) -> dict[str, Any]:
        ranges = {
            "token": self.token_layers,
            "deletion": self.deletion_layers,
            "placeholder": self.placeholder_layers,
        }
        return {
            "layers": {head: (used.start, used.stop) for head, used in ranges.items()},
            "max_fertility": MAX_FERTILITY if self.cfg.fertility_start else None,
            "max_insertions": self.cfg.max_insertions,
            "edits_words": self.cfg.word_edits,
            "reads_change_marks": self.cfg.change_marks,
            "spare_slots": self.cfg.spare_slots,
        }

    def read(
        self,
        tokens: Tensor,
        layout: Layout,
        memory: SourceCache,
        layers: range,
        places: Tensor | None = None,
        attention: list[Tensor] | None = None,
    ) -> Tensor:
        """One decoder pass: [T] to [T, D], or to the states at `places` alone."""
        states = self.decoder.embed(tokens, layout)
        return self.decoder(states, layout, memory, layers, places, attention)

    def deletion_logits(self, states: Tensor) -> Tensor:
        """[T, D] to [T, 2]: keep, delete."""
        return self.deletion_head(states)

    def gap_logits(self, states: Tensor) -> Tensor:
        """[T, D] to [T - 1, K_max + 1]. The gaps between two sentences mean nothing."""
        return self.placeholder_head(torch.cat([states[:-1], states[1:]], 1))


class ScoringNetwork(Network):
    """An autoregressive teacher. Unlike a student, it predicts </s>."""

    kind = "teacher"

    def __init__(self, cfg: NetworkSettings, vocabularies: Vocabularies) -> None:
        super().__init__(cfg, vocabularies, mask_kind="earlier")
        self.word_output.rows = slice(0, self.target_size)


NETWORKS: dict[str, tuple[type[Network], type[NetworkSettings]]] = {
    "fertility": (FertilityNetwork, FertilitySettings),
    "levenshtein": (LevenshteinNetwork, LevenshteinSettings),
    "teacher": (ScoringNetwork, NetworkSettings),
}
