"""What both models, and a teacher that scores, are made of."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from ..batches import Sentences, flatten
from ..formats.manifests import ModelInfo
from ..messages import NatlevError
from ..symbols import EOS, FIRST_WORD
from .blocks import StackShape
from .config import NetworkSettings
from .layout import Layout, SourceCache, to_device
from .projection import TableProjection
from .stacks import Decoder, Embedder, Encoder, make_table
from .training_text import TrainingText

BERT_DEVIATION = 0.02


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
    source_cache: SourceCache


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
    generator_class: ClassVar[Any] = None
    """Hook: a subclass of `generators.Generator` that decodes in place of ours."""
    num_updates = 0
    training_text: TrainingText
    """Only a model that a task has built knows it."""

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
        shape = decoder_shape or cfg.shape("decoder")
        self.decoder = Decoder(shape, target, cfg.encoder_embed_dim, **decoder_options)
        self.word_output = TableProjection(slice(FIRST_WORD, self.target_size), cfg.output_bias)
        self.encoder.requires_grad_(not cfg.freeze_encoder)
        for table in (source_table, target_table, self.output_table):
            table.requires_grad_(not cfg.freeze_embeddings)

    @torch.no_grad()
    def draw_weights_as_bert(self) -> None:
        """Matrices, tokens and learned positions are normal and small, and biases are zero."""
        for weight in self.parameters():
            if weight.dim() == 2:
                weight.normal_(0, BERT_DEVIATION)
        for module in self.modules():
            if isinstance(module, nn.Linear) and module.bias is not None:
                module.bias.zero_()

    @cached_property
    def info(self) -> ModelInfo:
        """What this network can do. Back ends and searches ask nothing else."""
        cfg = self.cfg
        prompt = () if cfg.skip_prompt else tuple(map(int, cfg.prompt_ids.split()))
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

    def train(self, mode: bool = True) -> Any:
        """fairseq asks twice in each step, and looking is far quicker than setting."""
        if all(module.training == mode for module in self.modules()):
            return self
        return super().train(mode)

    def max_positions(self) -> tuple[int, int]:
        return self.info.source_limit + 1, self.info.target_limit + 1

    def encode(self, sources: Sentences) -> Encoded:
        tokens, layout = pack(self.info.framed(sources), self.device)
        states = self.encoder(tokens, layout)
        source_cache = self.decoder.project_source(states, layout)
        return Encoded(sources, tokens, layout, states, source_cache)

    def word_logits(self, states: Tensor) -> Tensor:
        """[N, D] to [N, words]. Class c is the token FIRST_WORD + c."""
        return self.word_output(states, self.output_table)

    @contextmanager
    def as_in_decoding(self, with_dropout: bool = False) -> Iterator[None]:
        """Inside a training step, run with no gradient."""
        for part in self.children():
            part.train(self.training and with_dropout)
        try:
            with torch.no_grad():
                yield
        finally:
            self.train(self.training)
            torch.clear_autocast_cache()  # its casts of the weights have no gradient


class ScoringNetwork(Network):
    """An autoregressive teacher. Unlike a student, it predicts </s>."""

    kind = "teacher"

    def __init__(self, cfg: NetworkSettings, vocabularies: Vocabularies) -> None:
        super().__init__(cfg, vocabularies, mask_kind="earlier")
        self.word_output.rows = slice(0, self.target_size)

    def read_targets(self, targets: Sentences, source_cache: SourceCache) -> Tensor:
        """[T, D]: the states after the start token, and after each token of the targets."""
        tokens, layout = pack([[self.start_token, *target] for target in targets], self.device)
        return self.decoder(self.decoder.embed(tokens, layout), layout, source_cache)
