"""The two models' networks: what each puts on top of the encoder and the decoder."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from ..batching import Sentences
from ..symbols import LENGTH_OFFSET
from .config import MAX_FERTILITY, FertilitySettings, LevenshteinSettings, NetworkSettings
from .layout import Layout, to_device
from .memory import Memory
from .network import Encoded, Network, Vocabularies, pack
from .projection import Projection


class CopyingNetwork(Network):
    """Its decoder can start from copies of the source, as many of each token as a plan says."""

    uniform_copy = False
    copies_encoder_states = True
    plan_head: nn.Linear

    def silence_positional_attention(self) -> None:
        """A teacher has none, so it must start by adding nothing to the teacher's layers."""
        for name, weight in self.decoder.named_parameters():
            if name.endswith("positional_attention.output.weight"):
                nn.init.zeros_(weight)

    def plan_length(self, source: Sequence[int]) -> int:
        return 1 if self.uniform_copy else len(source)

    def plan_logits(self, encoded: Encoded) -> Tensor:
        """[B, P, classes], of which each row's first `plan_length` count."""
        states = encoded.layout.pad(encoded.states, -1)
        if self.uniform_copy:
            lengths = to_device(encoded.layout.lengths, self.device)
            return self.plan_head(states.sum(1, keepdim=True) / lengths[:, None, None])
        return self.plan_head(states[:, int(self.cfg.source_bos) : -1])

    def decoder_input(
        self, encoded: Encoded, rows: Sequence[int], copies: Sentences
    ) -> tuple[Tensor, Layout]:
        """[T, D] before positions are added. `rows` says which source each entry copies from."""
        skip = int(self.cfg.source_bos)
        starts = list(itertools.accumulate(encoded.layout.lengths, initial=skip))
        places = [[starts[row] + p for p in entry] for row, entry in zip(rows, copies, strict=True)]
        index, layout = pack(places, self.device)
        if self.copies_encoder_states:
            return encoded.states.index_select(0, index), layout
        return self.encoder.embed.look_up(encoded.tokens.index_select(0, index)), layout

    def decode(
        self,
        encoded: Encoded,
        rows: Sequence[int],
        inputs: Tensor,
        layout: Layout,
        attention: list[Tensor] | None = None,
    ) -> Tensor:
        states = self.decoder.embed.add_positions(inputs, layout)
        layers = range(self.cfg.decoder_layers)
        return self.decoder(states, layout, encoded.memory.select(rows), layers, None, attention)


class FertilityNetwork(CopyingNetwork):
    kind = "fertility"
    cfg: FertilitySettings

    def __init__(self, cfg: FertilitySettings, vocabularies: Vocabularies) -> None:
        super().__init__(
            cfg,
            vocabularies,
            always_tied=True,  # only glancing reads target embeddings
            sees="all" if cfg.no_diagonal_mask else "others",
            positional_attention=not cfg.no_positional_attention,
        )
        self.uniform_copy, self.copies_encoder_states = cfg.uniform_copy, cfg.copy_encoder_states
        classes = 2 * LENGTH_OFFSET if cfg.uniform_copy else cfg.max_fertility + 1
        self.plan_head = nn.Linear(cfg.encoder_embed_dim, classes)


class LevenshteinNetwork(CopyingNetwork):
    """With `fertility_start` its decoder is the fertility model's, and it has a plan head too."""

    kind = "levenshtein"
    cfg: LevenshteinSettings

    def __init__(self, cfg: LevenshteinSettings, vocabularies: Vocabularies) -> None:
        deletion_layers, placeholder_layers = cfg.head_layers()
        layers = max(cfg.decoder_layers, deletion_layers.stop, placeholder_layers.stop)
        shape = replace(cfg.shape("decoder"), layers=layers)
        super().__init__(
            cfg,
            vocabularies,
            shape,
            input_only_rows=1,
            sees="others" if cfg.fertility_start else "all",
            positional_attention=cfg.fertility_start and not cfg.no_positional_attention,
        )
        self.placeholder = vocabularies.target_size
        self.deletion_layers, self.placeholder_layers = deletion_layers, placeholder_layers
        self.token_layers = range(cfg.decoder_layers)
        self.deletion_head = Projection(shape.width, 2, bias=False)
        self.placeholder_head = Projection(2 * shape.width, cfg.max_insertions + 1, bias=False)
        if cfg.fertility_start:
            self.plan_head = nn.Linear(cfg.encoder_embed_dim, MAX_FERTILITY + 1)

    def read(
        self,
        tokens: Tensor,
        layout: Layout,
        memory: Memory,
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

    def __init__(self, cfg: NetworkSettings, vocabularies: Vocabularies) -> None:
        super().__init__(cfg, vocabularies, sees="earlier")
        self.word_output.rows = slice(0, self.target_size)


NETWORKS: dict[str, tuple[type[Network], type[NetworkSettings]]] = {
    "fertility": (FertilityNetwork, FertilitySettings),
    "levenshtein": (LevenshteinNetwork, LevenshteinSettings),
    "teacher": (ScoringNetwork, NetworkSettings),
}
