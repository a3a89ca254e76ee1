"""What both models, and a teacher that scores, are made of."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from ..errors import NatlevError
from ..formats.manifests import ModelInfo
from ..symbols import EOS, FIRST_WORD
from ..utils.batching import Sentences, flatten
from .blocks import StackShape
from .config import NetworkSettings
from .embedding import Embedder, make_table
from .layout import Layout, to_device
from .projection import TableProjection
from .source_cache import SourceCache
from .stacks import Decoder, Encoder


class Vocabularies(NamedTuple):
    source_size: int
    target_size: int
    joint: bool

    @classmethod
    def of(cls, source_symbols: list[str], target_symbols: list[str]) -> "Vocabularies":
        return cls(len(source_symbols), len(target_symbols), source_symbols == target_symbols)


@dataclass
class Encoded:
    sources: Sentences
    tokens: Tensor
    """[T], with the symbols around each sentence."""
    layout: Layout
    states: Tensor
    """[T, D]."""
    memory: SourceCache


def pack(sentences: Sentences, device: torch.device) -> tuple[Tensor, Layout]:
    tokens = to_device(flatten(sentences), device)
    return tokens, Layout([len(sentence) for sentence in sentences], device)


def unpad(tokens: Tensor) -> list[list[int]]:
    """The words of a padded batch [B, N], on the host."""
    return [[token for token in row if token > EOS] for row in tokens.tolist()]


class Network(nn.Module):
    """An encoder, a parallel decoder and an output layer."""

    kind: ClassVar[Any]
    start_token = EOS
    """What an autoregressive decoder reads first."""

    def __init__(
        self,
        cfg: NetworkSettings,
        vocabularies: Vocabularies,
        decoder_shape: StackShape | None = None,
        input_only_rows: int = 0,
        always_tied: bool = False,
        **decoder_options: Any,
    ) -> None:
        super().__init__()
        self.cfg = cfg
        self.target_size = vocabularies.target_size
        can_share = vocabularies.joint and cfg.encoder_embed_dim == cfg.decoder_embed_dim
        if cfg.share_all_embeddings and not can_share:
            raise NatlevError("--share-all-embeddings needs one dictionary and equal widths")
        target_table = make_table(self.target_size + input_only_rows, cfg.decoder_embed_dim)
        source_table = self.output_table = target_table
        if cfg.no_share_embeddings or not can_share:
            source_table = make_table(vocabularies.source_size, cfg.encoder_embed_dim)
        if cfg.no_share_embeddings and not (cfg.share_decoder_input_output_embed or always_tied):
            self.output_table = make_table(self.target_size, cfg.decoder_embed_dim)

        def embedder(table: nn.Parameter, limit: int, learned: bool) -> Embedder:
            positions = None if cfg.t5_layers else limit + 1  # one more, for <s>
            return Embedder(table, positions, learned, cfg.dropout)

        source = embedder(source_table, cfg.max_source_positions, cfg.encoder_learned_pos)
        target = embedder(target_table, cfg.max_target_positions, cfg.decoder_learned_pos)
        self.encoder = Encoder(cfg.shape("encoder"), source)
        self.decoder = Decoder(
            decoder_shape or cfg.shape("decoder"), target, cfg.encoder_embed_dim, **decoder_options
        )
        self.word_output = TableProjection(slice(FIRST_WORD, self.target_size), cfg.output_bias)
        self.encoder.requires_grad_(not cfg.freeze_encoder)
        for table in (source_table, target_table, self.output_table):
            table.requires_grad_(not cfg.freeze_embeddings)

    @cached_property
    def info(self) -> ModelInfo:
        """What this network can do. Back ends and searches ask nothing else."""
        cfg, prompt = self.cfg, tuple(map(int, self.cfg.prompt_ids.split()))
        common = {
            "kind": self.kind,
            "target_size": self.target_size,
            "source_limit": cfg.max_source_positions - 1 - len(prompt),
            "target_limit": cfg.max_target_positions - 1,
            "source_bos": cfg.source_bos,
            "prompt": prompt,
            "start_token": self.start_token,
            "layers": {"token": (0, cfg.decoder_layers)},
        }
        return ModelInfo(**common | self.abilities())

    def abilities(self) -> dict[str, Any]:
        """The fields of `info` that a subclass adds or changes."""
        return {}

    @property
    def device(self) -> torch.device:
        return self.output_table.device

    def max_positions(self) -> tuple[int, int]:
        return self.info.source_limit + 1, self.info.target_limit + 1

    def encode(self, sources: Sentences) -> Encoded:
        tokens, layout = pack(self.info.framed(sources), self.device)
        states = self.encoder(tokens, layout)
        memory = self.decoder.project_source(states, layout)
        return Encoded(sources, tokens, layout, states, memory)

    def word_logits(self, states: Tensor) -> Tensor:
        """[N, D] to [N, words]. Class c is the token FIRST_WORD + c."""
        return self.word_output(states, self.output_table)
