"""The Levenshtein Transformer (Gu, Wang and Zhao 2019, arXiv 1905.11006)."""

from dataclasses import replace
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..edits import oracle_actions
from ..edits.operations import (
    delete_tokens,
    empty_sequences,
    insert_placeholders,
    pad_to,
    select,
    words,
)
from ..edits.randomness import SentenceRandom, sample_classes
from ..edits.rollin import drop_random_share, insertion_lesson
from ..modules import Layout, Memory, Projection, to_device
from ..modules.scoring import best_classes
from ..symbols import BOS, EOS, FIRST_WORD, PAD
from .base import NatlevModel, Prediction, Vocabularies, register_with_sizes, unpad
from .config import LevenshteinConfig


class LevenshteinOutput(NamedTuple):
    deletion: Prediction
    placeholder: Prediction
    token: Prediction
    capped_gaps: Tensor


@register_with_sizes
class LevenshteinModel(NatlevModel):
    kind = "levenshtein"
    config_class = LevenshteinConfig
    cfg: LevenshteinConfig

    def __init__(self, cfg: LevenshteinConfig, vocabularies: Vocabularies) -> None:
        deletion_layers, placeholder_layers = cfg.head_layers()
        layers = max(cfg.decoder_layers, deletion_layers.stop, placeholder_layers.stop)
        shape = replace(cfg.shape("decoder"), layers=layers)
        super().__init__(cfg, vocabularies, shape, input_only_rows=1)
        self.placeholder = vocabularies.target_size
        self.deletion_layers, self.placeholder_layers = deletion_layers, placeholder_layers
        self.token_layers = range(cfg.decoder_layers)
        self.deletion_head = Projection(shape.width, 2, bias=False)
        self.placeholder_head = Projection(2 * shape.width, cfg.max_insertions + 1, bias=False)

    def read(
        self,
        tokens: Tensor,
        layout: Layout,
        memory: Memory,
        layers: range,
        places: Tensor | None = None,
    ) -> Tensor:
        """One decoder pass: [T] to [T, D], or to the states at `places` alone."""
        return self.decoder(self.decoder.embed(tokens, layout), layout, memory, layers, places)

    def deletion_logits(self, states: Tensor) -> Tensor:
        """[T, D] to [T, 2]: keep, delete."""
        return self.deletion_head(states)

    def gap_logits(self, states: Tensor) -> Tensor:
        """[T, D] to [T - 1, K_max + 1]. The gaps between two sentences mean nothing."""
        return self.placeholder_head(torch.cat([states[:-1], states[1:]], 1))

    def forward(
        self,
        src_tokens: Tensor,
        target: Tensor,
        random: SentenceRandom,
        draft: Tensor | None = None,
    ) -> LevenshteinOutput:
        """One step of dual-policy learning. `target` and `draft` are [B, M], ending in </s>."""
        cfg = self.cfg
        memory = self.encode(unpad(src_tokens)).memory
        target = F.pad(target, (1, 0), value=BOS)
        delete_from_initial = random.chance("alpha", cfg.rollin_alpha)
        insert_into_initial = random.chance("beta", cfg.rollin_beta)

        initial = empty_sequences(target)
        if draft is not None:
            dropped = random.chance("draft", cfg.draft_dropout)
            initial = select(dropped, initial, F.pad(draft, (1, 0), value=BOS))
        own = random.chance("own", cfg.rollin_own) & (delete_from_initial | insert_into_initial)
        initial = self._refine_rows(initial, own.nonzero()[:, 0], memory)

        start = select(insert_into_initial, initial, drop_random_share(target, random))
        lesson = insertion_lesson(start, target, cfg.max_insertions)
        placeholder = Prediction(
            self._counts_at_gaps(lesson.state, memory), lesson.counts[_gaps(lesson.state)]
        )
        unfilled = lesson.completed.masked_fill(lesson.inserted, self.placeholder)
        token = Prediction(
            self._words_at_placeholders(unfilled, memory),
            lesson.completed[lesson.inserted] - FIRST_WORD,
        )

        if cfg.rollin_argmax:
            fills = best_classes(token.logits.detach())
        else:
            uniforms = random.uniform("fill", unfilled.shape[1])[lesson.inserted]
            fills = sample_classes(token.logits.detach(), uniforms[:, None])[:, 0]
        filled = unfilled.masked_scatter(lesson.inserted, fills + FIRST_WORD)
        # An empty initial sequence has nothing to teach about deletion.
        noisy = select(delete_from_initial & words(initial).any(1), initial, filled)
        labels = oracle_actions(noisy, target).delete[words(noisy)].long()
        deletion = Prediction(self._deletion_at_words(noisy, memory), labels)
        return LevenshteinOutput(deletion, placeholder, token, lesson.capped_gaps)

    def _deletion_at_words(self, batch: Tensor, memory: Memory) -> Tensor:
        """At every word of a padded batch."""
        tokens, layout = Layout.pack_tokens(batch)
        places = words(tokens).nonzero()[:, 0]
        return self.deletion_logits(self.read(tokens, layout, memory, self.deletion_layers, places))

    def _counts_at_gaps(self, batch: Tensor, memory: Memory) -> Tensor:
        """At every gap of a padded batch."""
        tokens, layout = Layout.pack_tokens(batch)
        states = self.read(tokens, layout, memory, self.placeholder_layers)
        return self.gap_logits(states).index_select(0, (tokens != EOS).nonzero()[:, 0])

    def _words_at_placeholders(self, batch: Tensor, memory: Memory) -> Tensor:
        """At every placeholder of a padded batch. It runs for none too: workers need gradients."""
        tokens, layout = Layout.pack_tokens(batch)
        places = (tokens == self.placeholder).nonzero()[:, 0]
        return self.word_logits(self.read(tokens, layout, memory, self.token_layers, places))

    def _refine_rows(self, batch: Tensor, rows: Tensor, memory: Memory) -> Tensor:
        """The batch, with the given rows after one iteration of the model's own decoding."""
        if len(rows) == 0:
            return batch
        with self.acting():
            refined = self._refine(batch[rows], memory.select(rows.tolist()))
        width = max(batch.shape[1], refined.shape[1])
        return pad_to(batch, width).index_copy(0, rows, pad_to(refined, width))

    def _refine(self, batch: Tensor, memory: Memory) -> Tensor:
        if batch.shape[1] > 2:
            delete = best_classes(self._deletion_at_words(batch, memory)).bool()
            batch = delete_tokens(batch, words(batch).masked_scatter(words(batch), delete))
        gaps = _gaps(batch)
        counts = gaps.long().masked_scatter(gaps, best_classes(self._counts_at_gaps(batch, memory)))
        # An untrained head asks for hundreds of tokens, and a step's memory must stay predictable.
        source_lengths = to_device(memory.spans[1::2], batch.device)
        limit = (2 * source_lengths + 10).clamp(max=self.cfg.max_target_positions - 1)
        room = (limit - words(batch).sum(1)).clamp(min=0)
        counts = F.pad(counts.cumsum(1).minimum(room[:, None]), (1, 0)).diff(dim=1)
        batch = insert_placeholders(batch, counts, self.placeholder)
        fills = best_classes(self._words_at_placeholders(batch, memory)) + FIRST_WORD
        return batch.masked_scatter(batch == self.placeholder, fills)


def _gaps(batch: Tensor) -> Tensor:
    """bool [B, N - 1]: the places between two tokens."""
    return batch[:, 1:] != PAD
