"""What both models, and a teacher that scores, are made of."""

import itertools
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from ..batching import Sentences
from ..errors import NatlevError
from ..symbols import BOS, EOS, FIRST_WORD
from .blocks import StackShape
from .config import NetworkSettings
from .embedding import Embedder, make_table
from .layout import Layout, to_device
from .memory import Memory
from .projection import TableProjection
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
    memory: Memory


def pack(sentences: Sentences, device: torch.device) -> tuple[Tensor, Layout]:
    tokens = to_device(list(itertools.chain.from_iterable(sentences)), device)
    return tokens, Layout([len(sentence) for sentence in sentences], device)


def unpad(tokens: Tensor) -> list[list[int]]:
    """The words of a padded batch [B, N], on the host."""
    return [[token for token in row if token > EOS] for row in tokens.tolist()]


class Network(nn.Module):
    """An encoder, a parallel decoder and an output layer."""

    kind: ClassVar[str] = "teacher"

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
        # One more position than the limit, for <s>.
        source = Embedder(
            source_table, cfg.max_source_positions + 1, cfg.encoder_learned_pos, cfg.dropout
        )
        target = Embedder(
            target_table, cfg.max_target_positions + 1, cfg.decoder_learned_pos, cfg.dropout
        )
        self.encoder = Encoder(cfg.shape("encoder"), source)
        self.decoder = Decoder(
            decoder_shape or cfg.shape("decoder"), target, cfg.encoder_embed_dim, **decoder_options
        )
        self.word_output = TableProjection(slice(FIRST_WORD, self.target_size))

    @property
    def device(self) -> torch.device:
        return self.output_table.device

    def max_positions(self) -> tuple[int, int]:
        return self.cfg.max_source_positions, self.cfg.max_target_positions

    def encode(self, sources: Sentences) -> Encoded:
        start = [BOS] if self.cfg.source_bos else []
        tokens, layout = pack([[*start, *source, EOS] for source in sources], self.device)
        states = self.encoder(tokens, layout)
        memory = self.decoder.project_source(states, layout)
        return Encoded(sources, tokens, layout, states, memory)

    def word_logits(self, states: Tensor) -> Tensor:
        """[N, D] to [N, words]. Class c is the token FIRST_WORD + c."""
        return self.word_output(states, self.output_table)
