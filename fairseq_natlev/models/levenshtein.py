"""Training the Levenshtein Transformer (Gu, Wang and Zhao 2019, arXiv 1905.11006).

Sequences are padded batches on the host, so that editing them never waits for a GPU. Only the
model's sampled fills stay on its device, where the oracle labels them.
"""

import itertools
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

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
from ..edits.rollin import drop_random_share, insertion_labels
from ..generators.copying import copy_indices, mean_fertilities, round_fertilities
from ..modules import Layout, SourceCache, send
from ..modules.heads import LevenshteinNetwork
from ..modules.network import Encoded, unpad
from ..modules.scoring import best_classes
from ..symbols import BLANK, BOS, EOS, FIRST_WORD, PAD
from ..utils.batching import Sentences
from .base import HostBatch, Prediction, SoftPrediction, register_with_sizes
from .config import LevenshteinConfig
from .fertility_pass import FertilityPass

# The most copies of a token in a first pass that is rolled in. An untrained head asks for dozens.
_MOST_ROLLED_IN_COPIES = 5


class LevenshteinOutput(NamedTuple):
    deletion: Prediction
    placeholder: Prediction
    token: Prediction
    capped_gaps: Tensor
    first_pass: tuple[Prediction, Prediction | SoftPrediction] | None = None
    """With --fertility-start: the fertilities, and the tokens of that pass."""


@register_with_sizes
class LevenshteinModel(FertilityPass, LevenshteinNetwork):
    config_class = LevenshteinConfig
    cfg: LevenshteinConfig

    def initial_sequences(
        self, encoded: Encoded, target: Tensor, draft: Tensor | None, random: SentenceRandom
    ) -> Tensor:
        """Roll-in hook: where decoding would start, as `<s> ... </s>` rows on the host."""
        initial = self._first_pass(encoded) if self.cfg.fertility_start else empty_sequences(target)
        if draft is None:
            return initial
        unused = random.chance("draft", self.cfg.draft_dropout) | ~words(draft).any(1)
        return select(unused, initial, draft)

    def corrupted_targets(self, target: Tensor, random: SentenceRandom) -> Tensor:
        """Roll-in hook: what insertion trains on where it does not get the initial sequence."""
        return drop_random_share(target, random)

    def forward(
        self,
        src_tokens: Tensor,
        target: Tensor,
        random: SentenceRandom,
        draft: Tensor | None = None,
        fertilities: Sentences | None = None,
        on_host: HostBatch | None = None,
    ) -> LevenshteinOutput:
        """One step of dual-policy learning. `target` and `draft` are [B, M], ending in </s>."""
        if on_host is not None:
            src_tokens, target, draft = on_host.source, on_host.target, on_host.draft
        cfg, encoded = self.cfg, self.encode(unpad(src_tokens))
        memory, random = encoded.memory, SentenceRandom(random.keys.cpu())
        first_pass = None
        if cfg.fertility_start:
            output = self.train_pass(encoded, unpad(target), fertilities, random)
            first_pass = output.fertility, output.token
        target = F.pad(target.cpu(), (1, 0), value=BOS)
        draft = None if draft is None else F.pad(draft.cpu(), (1, 0), value=BOS)
        delete_from_initial = random.chance("alpha", cfg.rollin_alpha)
        insert_into_initial = random.chance("beta", cfg.rollin_beta)

        initial = self.initial_sequences(encoded, target, draft, random)
        own = random.chance("own", cfg.rollin_own) & (delete_from_initial | insert_into_initial)
        initial = self._refine_rows(initial, own.nonzero()[:, 0], memory)

        start = select(insert_into_initial, initial, self.corrupted_targets(target, random))
        expert = insertion_labels(start, target, cfg.max_insertions)
        placeholder = Prediction(
            self._counts_at_gaps(expert.state, memory),
            send(expert.counts[_gaps(expert.state)], self.device),
        )
        unfilled = expert.completed.masked_fill(expert.inserted, self.placeholder)
        token = Prediction(
            self._words_at_placeholders(unfilled, memory),
            send(expert.completed[expert.inserted] - FIRST_WORD, self.device),
        )

        if cfg.rollin_argmax:
            fills = best_classes(token.logits.detach())
        else:
            uniforms = random.uniform("fill", unfilled.shape[1])[expert.inserted]
            fills = sample_classes(token.logits.detach(), send(uniforms, self.device)[:, None])[
                :, 0
            ]
        # An empty initial sequence has nothing to teach about deletion.
        from_initial = delete_from_initial & words(initial).any(1)
        used = self._places(~from_initial[expert.inserted.nonzero()[:, 0]])
        noisy = select(from_initial, initial, unfilled)
        deletion = self._deletion(noisy, fills.index_select(0, used) + FIRST_WORD, target, memory)
        return LevenshteinOutput(deletion, placeholder, token, expert.capped_gaps, first_pass)

    def _places(self, wanted: Tensor) -> Tensor:
        """The flat indexes of a mask on the host, on the model's device."""
        return send(wanted.flatten().nonzero()[:, 0], self.device)

    def _deletion(
        self, batch: Tensor, fills: Tensor, target: Tensor, memory: SourceCache
    ) -> Prediction:
        """At every word of a batch whose placeholders take the `fills`."""
        flat = send(batch, self.device).flatten()
        filled = flat.index_copy(0, self._places(batch == self.placeholder), fills)
        expert = oracle_actions(filled.view(batch.shape), send(target, self.device))
        labels = expert.delete.flatten().index_select(0, self._places(words(batch))).long()
        tokens = filled.index_select(0, self._places(batch != PAD))
        return Prediction(self._deletion_at_words(batch, memory, tokens), labels)

    def _deletion_at_words(
        self, batch: Tensor, memory: SourceCache, filled: Tensor | None = None
    ) -> Tensor:
        tokens, layout = Layout.pack_tokens(batch, self.device)
        places = self._places(words(batch[batch != PAD]))
        tokens = tokens if filled is None else filled
        return self.deletion_logits(self.read(tokens, layout, memory, self.deletion_layers, places))

    def _counts_at_gaps(self, batch: Tensor, memory: SourceCache) -> Tensor:
        states = self.read(*Layout.pack_tokens(batch, self.device), memory, self.placeholder_layers)
        return self.gap_logits(states).index_select(0, self._places(batch[batch != PAD] != EOS))

    def _words_at_placeholders(self, batch: Tensor, memory: SourceCache) -> Tensor:
        """It runs even if there is no placeholder, since every worker must have every gradient."""
        tokens, layout = Layout.pack_tokens(batch, self.device)
        places = self._places(batch[batch != PAD] == self.placeholder)
        return self.word_logits(self.read(tokens, layout, memory, self.token_layers, places))

    def _own_fertilities(self, encoded: Encoded) -> list[list[int]]:
        logits = self.plan_logits(encoded)
        if not self.cfg.spare_slots:
            return best_classes(logits).clamp(max=_MOST_ROLLED_IN_COPIES).tolist()
        means = mean_fertilities(logits.float().cpu().numpy()).clip(max=_MOST_ROLLED_IN_COPIES)
        return round_fertilities(means + self.cfg.spare_slots).tolist()

    def _first_pass(self, encoded: Encoded) -> Tensor:
        """The model's own one-pass translations, with repeats merged."""
        with self.as_in_decoding():
            copies = [
                copy_indices(counts, len(source), False)[: self.cfg.max_target_positions - 1] or [0]
                for counts, source in zip(
                    self._own_fertilities(encoded), encoded.sources, strict=True
                )
            ]
            outputs = self.best_tokens(self.pass_logits(encoded, copies), copies)
        merged = ([token for token, _ in itertools.groupby(output)] for output in outputs)
        blank = BLANK if self.cfg.spare_slots else None
        rows = [torch.tensor([BOS, *(t for t in row if t != blank), EOS]) for row in merged]
        return pad_sequence(rows, batch_first=True, padding_value=PAD)

    def _refine_rows(self, batch: Tensor, rows: Tensor, memory: SourceCache) -> Tensor:
        """The batch, with the given rows after one iteration of the model's own decoding."""
        if len(rows) == 0:
            return batch
        with self.as_in_decoding():
            refined = self._refine(batch[rows], memory.select(rows.tolist()))
        width = max(batch.shape[1], refined.shape[1])
        return pad_to(batch, width).index_copy(0, rows, pad_to(refined, width))

    def _refine(self, batch: Tensor, memory: SourceCache) -> Tensor:
        if batch.shape[1] > 2:
            delete = best_classes(self._deletion_at_words(batch, memory)).cpu().bool()
            batch = delete_tokens(batch, words(batch).masked_scatter(words(batch), delete))
        wanted = best_classes(self._counts_at_gaps(batch, memory)).cpu()
        counts = _gaps(batch).long().masked_scatter(_gaps(batch), wanted)
        # An untrained head asks for hundreds of tokens, and a step's memory must stay predictable.
        limit = (2 * torch.tensor(memory.lengths) + 10).clamp(max=self.cfg.max_target_positions - 1)
        room = (limit - words(batch).sum(1)).clamp(min=0)
        counts = F.pad(counts.cumsum(1).minimum(room[:, None]), (1, 0)).diff(dim=1)
        batch = insert_placeholders(batch, counts, self.placeholder)
        fills = best_classes(self._words_at_placeholders(batch, memory)).cpu() + FIRST_WORD
        return batch.masked_scatter(batch == self.placeholder, fills)


def _gaps(batch: Tensor) -> Tensor:
    """bool [B, N - 1]: the places between two tokens."""
    return batch[:, 1:] != PAD
