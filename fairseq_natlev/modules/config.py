"""The networks' settings and named sizes. They are also the models' flags.

fairseq reads these annotations at run time, so they stay old-fashioned. No bool defaults to True,
because fairseq would make its flag switch it off.
"""

import re
from dataclasses import dataclass, field, fields
from typing import Any, Optional, TypeVar

from ..messages import NatlevError, flag
from .blocks import ACTIVATIONS, StackShape

MAX_FERTILITY = 49
TRAINING_ONLY = re.compile(
    r"_name|.*dropout|rollin_.*|glancing_.*|freeze_.*|train_on_seen_words|imitate_encoder"
    r"|apply_bert_init|needs_drafts"
)
"""The settings that leave the network as it is."""
Settings = TypeVar("Settings", bound="NetworkSettings")


def setting(default: Any, help: str) -> Any:
    return field(default=default, metadata={"help": help})


def _size(width: int, ffn: int, layers: int, heads: int, **more: Any) -> dict[str, Any]:
    stack = {"embed_dim": width, "ffn_embed_dim": ffn, "layers": layers, "attention_heads": heads}
    sides = ("encoder", "decoder")
    return {f"{side}_{name}": value for side in sides for name, value in stack.items()} | more


SIZES = {
    "tiny": _size(128, 512, 3, 4, encoder_normalize_before=True, decoder_normalize_before=True),
    "iwslt": _size(278, 507, 5, 2),
    "base": _size(512, 2048, 6, 8),
    "big": _size(1024, 4096, 6, 16, dropout=0.3),
}


def require_range(config: Any, low: float, high: float, *names: str) -> None:
    for name in names:
        if not low <= getattr(config, name) <= high:
            value = getattr(config, name)
            raise NatlevError(f"{flag(name)} must be from {low:g} to {high:g}, not {value}")


@dataclass
class NetworkSettings:
    encoder_embed_dim: int = setting(512, "encoder width")
    encoder_ffn_embed_dim: int = setting(2048, "encoder feed-forward width")
    encoder_layers: int = setting(6, "encoder layers")
    encoder_attention_heads: int = setting(8, "encoder attention heads")
    encoder_normalize_before: bool = setting(False, "pre-norm encoder")
    encoder_learned_pos: bool = setting(False, "learned encoder positions")
    decoder_embed_dim: int = setting(512, "decoder width")
    decoder_ffn_embed_dim: int = setting(2048, "decoder feed-forward width")
    decoder_layers: int = setting(6, "decoder layers")
    decoder_attention_heads: int = setting(8, "decoder attention heads")
    decoder_normalize_before: bool = setting(False, "pre-norm decoder")
    decoder_learned_pos: bool = setting(False, "learned decoder positions")
    post_norm: bool = setting(False, "post-norm layers, also where the size has pre-norm")
    activation_fn: str = setting("relu", "relu, gelu, swish or gated-gelu")
    t5_layers: bool = setting(False, "T5's layers: RMS pre-norms, no biases, relative positions")
    attention_head_dim: int = setting(0, "width of a head (default: the stack's, shared evenly)")
    output_bias: bool = setting(False, "give the output layer a bias")
    prompt_ids: str = setting("", "tokens that the encoder reads before each source; see --prompt")
    skip_prompt: bool = setting(False, "read no prompt, though the teacher does")
    apply_bert_init: bool = setting(False, "draw the first weights as BERT does")
    freeze_encoder: bool = setting(False, "do not train the encoder's layers")
    freeze_embeddings: bool = setting(False, "do not train the token tables")
    dropout: float = setting(0.1, "dropout on embeddings and residuals")
    attention_dropout: float = setting(0.0, "dropout on attention weights")
    activation_dropout: float = setting(0.0, "dropout inside the feed-forward blocks")
    share_all_embeddings: bool = setting(False, "insist on one table (default with one dictionary)")
    no_share_embeddings: bool = setting(False, "separate source, target and output tables")
    share_decoder_input_output_embed: bool = setting(
        False, "with --no-share-embeddings, still tie the target and output tables"
    )
    source_bos: bool = setting(False, "put <s> before the source, as stock LevT does")
    max_source_positions: int = setting(1024, "longest source, with its </s>")
    max_target_positions: int = setting(1024, "longest target, with its </s>")

    @classmethod
    def rebuild(cls: type[Settings], stored: Any) -> Settings:
        """From flags or a checkpoint. Fields that it lacks get their defaults."""
        values = {option.name: getattr(stored, option.name, None) for option in fields(cls)}
        config = cls(**{name: value for name, value in values.items() if value is not None})
        config.check()
        return config

    def check(self) -> None:
        require_range(self, 0, 0.99, "dropout", "attention_dropout", "activation_dropout")
        require_range(self, 2, 4095, "max_target_positions")  # the oracle's limit, less <s>
        require_range(self, 0, 4096, "attention_head_dim")
        if not re.fullmatch(r"[0-9 ]*", self.prompt_ids):
            raise NatlevError("--prompt-ids must be token ids with spaces between them")
        if self.activation_fn not in ACTIVATIONS:
            raise NatlevError(f"--activation-fn must be one of {', '.join(ACTIVATIONS)}")
        if self.share_all_embeddings and self.no_share_embeddings:
            raise NatlevError("--share-all-embeddings contradicts --no-share-embeddings")
        for side in ("encoder", "decoder"):
            require_range(self, 1, 1000, f"{side}_layers", f"{side}_attention_heads")
            if not self.attention_head_dim and self.shape(side).width % self.shape(side).heads:
                raise NatlevError(f"--{side}-attention-heads must divide --{side}-embed-dim")

    def shape(self, side: str) -> StackShape:
        return StackShape(
            width=getattr(self, f"{side}_embed_dim"),
            ffn_width=getattr(self, f"{side}_ffn_embed_dim"),
            heads=getattr(self, f"{side}_attention_heads"),
            layers=getattr(self, f"{side}_layers"),
            pre_norm=self.t5_layers
            or (getattr(self, f"{side}_normalize_before") and not self.post_norm),
            activation=self.activation_fn,
            dropout=self.dropout,
            attention_dropout=self.attention_dropout,
            activation_dropout=self.activation_dropout,
            is_t5=self.t5_layers,
            head_width=self.attention_head_dim,
        )


@dataclass
class CopyingSettings(NetworkSettings):
    """Those of a fertility pass, which either model may have."""

    no_positional_attention: bool = setting(False, "leave out positional attention")
    spare_slots: float = setting(
        0.0,
        "for CTC: slots for each source token beyond its fertility, or beyond 1 if uniform",
    )
    positions_alone: bool = setting(False, "give the decoder no copies of the source: an ablation")
    no_diagonal_mask: bool = setting(False, "let a position attend to itself")
    adapt_copies: bool = setting(
        False, "fit copied states to a pretrained decoder, and draw its attention to their tokens"
    )
    train_on_seen_words: bool = setting(
        False, "with CTC, let words that no training target has take turns in the softmax"
    )
    glancing_ratio: float = setting(0.0, "glancing: targets revealed for each wrong token")
    glancing_final_ratio: Optional[float] = setting(None, "the ratio after --glancing-updates")
    glancing_updates: int = setting(0, "updates over which the ratio moves to its final value")

    def check(self) -> None:
        super().check()
        require_range(self, 0, 4, "spare_slots")
        require_range(self, 0, 1, "glancing_ratio")
        if (self.glancing_final_ratio is None) != (self.glancing_updates <= 0):
            raise NatlevError("--glancing-final-ratio and --glancing-updates go together")
        if self.glancing_final_ratio is not None:
            require_range(self, 0, 1, "glancing_final_ratio")
        if self.positions_alone and self.adapt_copies:
            raise NatlevError("--positions-alone leaves no copies for --adapt-copies")
        if self.apply_bert_init and self.adapt_copies:
            raise NatlevError("--apply-bert-init would undo --adapt-copies")
        if self.train_on_seen_words and not self.spare_slots:
            raise NatlevError("--train-on-seen-words needs --spare-slots")

    @property
    def copies_encoder_states(self) -> bool:
        """LevT has no flag for it, since its first pass always does."""
        return getattr(self, "copy_encoder_states", True)

    def glancing_ratio_at(self, update: int) -> float:
        if self.glancing_final_ratio is None:
            return self.glancing_ratio
        progress = min(1, update / self.glancing_updates)
        return self.glancing_ratio + progress * (self.glancing_final_ratio - self.glancing_ratio)


FERTILITY_PASS = {f.name for f in fields(CopyingSettings)} - {
    f.name for f in fields(NetworkSettings)
}


_FOR_THREE_PASSES = (
    *("early_exit", "no_share_discriminator", "no_share_maskpredictor", "word_edits"),
    *("change_marks", "rollin_argmax", "rollin_always_drop", "rollin_denoising", "rollin_twice"),
)


@dataclass
class LevenshteinSettings(CopyingSettings):
    max_insertions: int = setting(255, "K_max: most placeholders in one gap")
    early_exit: Optional[str] = setting(
        None, "D,P: decoder layers under the deletion and placeholder heads (default: all)"
    )
    no_share_discriminator: bool = setting(False, "separate layers for deletion")
    no_share_maskpredictor: bool = setting(False, "separate layers for placeholders")
    share_discriminator_maskpredictor: bool = setting(
        False, "placeholders use deletion's separate layers"
    )
    rollin_alpha: float = setting(0.5, "share of deletion training on the initial sequence")
    rollin_beta: float = setting(0.5, "share of insertion training on the initial sequence")
    rollin_own: float = setting(
        0.5, "share of initial sequences that the model first refines once itself"
    )
    rollin_argmax: bool = setting(False, "fill placeholders by argmax, not by sampling")
    rollin_always_drop: bool = setting(
        False, "insertion never trains on a whole target, as in stock fairseq"
    )
    rollin_denoising: bool = setting(
        False,
        "train deletion on targets with planted errors, not on the model's fills: an ablation",
    )
    rollin_planted: float = setting(
        0.0, "share of initial sequences that are a target with up to five planted errors"
    )
    rollin_twice: bool = setting(
        False, "train deletion before and after filling, and insertion after the model's deletions"
    )
    rollin_search: bool = setting(False, "roll in the first pass with the n-gram search")
    word_edits: bool = setting(False, "the expert keeps, deletes and inserts whole words")
    change_marks: bool = setting(False, "read what changed in a match; set for memory drafts")
    needs_drafts: bool = setting(False, "refuse to start from nothing; set by --draft-dropout 0")
    draft_dropout: float = setting(0.3, "share of training drafts replaced by the empty one")
    fertility_start: bool = setting(
        False, "start from a fertility pass through the same layers, not from the empty sequence"
    )
    one_pass_edits: bool = setting(
        False, "edit by one pass of a frozen copy of the teacher's decoder; only the heads train"
    )
    reader_layers: int = setting(0, "the layers of that copy; set from the teacher")
    reader_ffn_embed_dim: int = setting(0, "its feed-forward width; set from the teacher")

    def check(self) -> None:
        super().check()
        require_range(self, 0, 1, "rollin_alpha", "rollin_beta", "rollin_own", "draft_dropout")
        require_range(self, 0, 1, "rollin_planted")
        require_range(self, 1, 4096, "max_insertions")
        if self.share_discriminator_maskpredictor and not self.no_share_discriminator:
            raise NatlevError("--share-discriminator-maskpredictor needs --no-share-discriminator")
        if self.fertility_start and self.encoder_embed_dim != self.decoder_embed_dim:
            raise NatlevError("copying needs --encoder-embed-dim equal to --decoder-embed-dim")
        for name in (*sorted(FERTILITY_PASS), "rollin_search", "one_pass_edits"):
            if getattr(self, name) and not self.fertility_start:
                raise NatlevError(f"{flag(name)} needs --fertility-start")
        for name in _FOR_THREE_PASSES if self.one_pass_edits else ():
            if getattr(self, name):
                raise NatlevError(f"{flag(name)} cannot go with --one-pass-edits")
        self.head_layers()

    def head_layers(self) -> tuple[range, range]:
        """The decoder layers that deletion and placeholders read. Separate ones follow the rest."""
        layers = self.decoder_layers
        parts = (self.early_exit or f"{layers},{layers}").replace(" ", "").split(",")
        if parts[2:] == [str(layers)]:  # stock fairseq also lists the token head's
            parts.pop()
        if len(parts) != 2 or not all(p.isdecimal() and 1 <= int(p) <= layers for p in parts):
            raise NatlevError(f"--early-exit takes two numbers from 1 to {layers}, such as 1,2")
        deletion_depth, placeholder_depth = map(int, parts)
        deletion_start = layers if self.no_share_discriminator else 0
        placeholder_start = 0
        if self.share_discriminator_maskpredictor:
            placeholder_start = deletion_start
        elif self.no_share_maskpredictor:
            placeholder_start = max(layers, deletion_start + deletion_depth)
        return (
            range(deletion_start, deletion_start + deletion_depth),
            range(placeholder_start, placeholder_start + placeholder_depth),
        )


@dataclass
class FertilitySettings(CopyingSettings):
    max_fertility: int = setting(MAX_FERTILITY, "most copies of one source token")
    uniform_copy: bool = setting(False, "copy the source evenly to a predicted length")
    copy_encoder_states: bool = setting(False, "copy the encoder's output, not its embeddings")
    imitate_encoder: bool = setting(
        False, "train a pruned encoder, even if frozen, only to give the states that it gave before"
    )

    def check(self) -> None:
        super().check()
        require_range(self, 1, 1000, "max_fertility")
        if self.adapt_copies and not self.copy_encoder_states:
            raise NatlevError("--adapt-copies needs --copy-encoder-states")
        if self.encoder_embed_dim != self.decoder_embed_dim:
            raise NatlevError("copying needs --encoder-embed-dim equal to --decoder-embed-dim")
