"""What both models are made of, and how fairseq builds them."""

import itertools
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, TypeVar

import torch
from fairseq.models import BaseFairseqModel, register_model, register_model_architecture
from torch import Tensor, nn

from ..errors import NatlevError
from ..modules import (
    Decoder,
    Embedder,
    Encoder,
    Layout,
    Memory,
    StackShape,
    TableProjection,
    make_table,
    to_device,
)
from ..symbols import BOS, EOS, FIRST_WORD
from .config import SIZES, NetworkConfig

Sentences = Sequence[Sequence[int]]
"""Token ids on the host, without <s>, </s> or padding unless stated."""


class Prediction(NamedTuple):
    logits: Tensor
    """[N, classes]."""
    labels: Tensor
    """[N]."""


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

    def __init__(
        self,
        cfg: NetworkConfig,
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

    def encode(self, sources: Sentences) -> Encoded:
        start = [BOS] if self.cfg.source_bos else []
        tokens, layout = pack([[*start, *source, EOS] for source in sources], self.device)
        states = self.encoder(tokens, layout)
        return Encoded(sources, tokens, layout, states, self.decoder.remember(states, layout))

    def word_logits(self, states: Tensor) -> Tensor:
        """[N, D] to [N, words]. Class c is the token FIRST_WORD + c."""
        return self.word_output(states, self.output_table)


class NatlevModel(Network, BaseFairseqModel):
    kind: ClassVar[str]
    config_class: ClassVar[type[NetworkConfig]]
    num_updates = 0

    @classmethod
    def build_model(cls, cfg: Any, task: Any) -> "NatlevModel":
        if getattr(task, "kind", None) != cls.kind:
            raise NatlevError(f"this is a {cls.kind} model: pass --task natlev_{cls.kind}")
        return cls(cls.config_class.rebuild(cfg), task.vocabularies)

    def set_num_updates(self, num_updates: int) -> None:
        self.num_updates = num_updates

    def max_positions(self) -> tuple[int, int]:
        return self.cfg.max_source_positions, self.cfg.max_target_positions

    def prepare_for_inference_(self, cfg: Any) -> None:
        self.eval()

    @contextmanager
    def acting(self) -> Iterator[None]:
        """Inside a training step, run as in decoding: no gradient and no dropout."""
        was_training = self.training
        self.eval()
        try:
            with torch.no_grad():
                yield
        finally:
            self.train(was_training)
            torch.clear_autocast_cache()  # its casts of the weights have no gradient


Model = TypeVar("Model", bound=NatlevModel)


def register_with_sizes(model: type[Model]) -> type[Model]:
    name = f"natlev_{model.kind}"
    register_model(name, dataclass=model.config_class)(model)
    for size, values in SIZES.items():
        register_model_architecture(name, f"{name}_{size}")(_filling_in(values))
    return model


def _filling_in(values: dict[str, Any]) -> Callable[[Namespace], None]:
    def fill_in(args: Namespace) -> None:
        for name, value in values.items():
            if getattr(args, name, None) is None:
                setattr(args, name, value)

    return fill_in
