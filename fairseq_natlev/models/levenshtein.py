"""Training the Levenshtein Transformer (Gu, Wang and Zhao 2019, arXiv 1905.11006).

Sequences are padded batches on the host, so that editing them never waits for a GPU. Only the
model's sampled fills stay on its device, where the oracle labels them.
"""

import functools
from typing import NamedTuple, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from ..backends.torch import TorchBackend
from ..edits import Actions, oracle_actions
from ..edits.operations import (
    as_batch,
    delete_tokens,
    empty_sequences,
    insert_placeholders,
    select,
    with_rows,
    words,
)
from ..edits.randomness import SentenceRandom, sample_classes
from ..edits.rollin import (
    PLANTING_DRAWS,
    drop_random_share,
    insertion_labels,
    random_share,
    with_errors,
)
from ..edits.words import Words, word_actions
from ..formats.tables import Tables
from ..generators import FertilityGenerator, Request, WordBoundaries
from ..modules import Layout, SourceCache, send
from ..modules.heads import LevenshteinNetwork
from ..modules.network import Encoded, unpad
from ..modules.scoring import best_classes
from ..options import DecodingOptions
from ..symbols import BOS, CHANGE_MARK, EOS, FIRST_WORD, PAD
from ..utils.batching import Sentences
from .base import HostBatch, Prediction, SoftPrediction, register_with_sizes
from .config import LevenshteinConfig
from .fertility_pass import FertilityPass

# An untrained head asks for dozens of copies of each token, so the length has a limit.
_FIRST_PASS = functools.partial(
    DecodingOptions, max_len_a=5, max_len_b=5, eos_penalty=1, length_bonus=1, collapse_repeats=True
)
# Of the targets with planted errors, so many are the real reference and not the teacher's.
_REFERENCE_SHARE = 0.7


class TargetText(Protocol):
    """What roll-in knows of the training targets. The task provides it."""

    @property
    def boundaries(self) -> WordBoundaries: ...

    @property
    def words(self) -> Sentences:
        """A sample of running text, as each word's tokens."""

    @property
    def tables(self) -> Tables: ...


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
    target_text: TargetText | None = None

    def initial_sequences(
        self, encoded: Encoded, target: Tensor, draft: Tensor | None, random: SentenceRandom
    ) -> Tensor:
        """Roll-in hook: where decoding would start, as `<s> ... </s>` rows on the host."""
        initial, is_planted = empty_sequences(target), self._is_planted(random)
        if draft is not None:
            unused = random.chance("draft", self.cfg.draft_dropout) | ~words(draft).any(1)
            initial = select(unused, initial, draft)
        rows = (~words(initial).any(1) & ~is_planted).nonzero()[:, 0]
        if self.cfg.fertility_start and len(rows):
            sources = [encoded.sources[row] for row in rows.tolist()]
            initial = with_rows(initial, rows, self._first_pass(sources))
        if is_planted.any():
            draws = random.uniform("errors", PLANTING_DRAWS)[is_planted]
            planted = self._with_errors(target[is_planted], draws)
            initial = with_rows(initial, is_planted.nonzero()[:, 0], planted)
        return initial

    def corrupted_targets(self, target: Tensor, random: SentenceRandom) -> Tensor:
        """Roll-in hook: what insertion trains on where it does not get the initial sequence."""
        if not self.cfg.word_edits:
            return drop_random_share(target, random)
        whole = Words.of(target, self._boundaries(target))
        return delete_tokens(target, whole.spread(random_share(whole.ids, random)))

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
        reference = None
        if on_host is not None:
            src_tokens, target, draft = on_host.source, on_host.target, on_host.draft
            reference = on_host.reference
        cfg, encoded = self.cfg, self.encode(unpad(src_tokens))
        memory, random = encoded.memory, SentenceRandom(random.keys.cpu())
        first_pass = None
        if cfg.fertility_start:
            output = self.train_pass(encoded, unpad(target), fertilities, random)
            first_pass = output.fertility, output.token
        if reference is not None:
            is_real = self._is_planted(random) & random.chance("reference", _REFERENCE_SHARE)
            target = select(is_real, reference, target)
        target = F.pad(target.cpu(), (1, 0), value=BOS)
        draft = None if draft is None else F.pad(draft.cpu(), (1, 0), value=BOS)
        delete_from_initial = random.chance("alpha", cfg.rollin_alpha)
        insert_into_initial = random.chance("beta", cfg.rollin_beta)

        initial = self.initial_sequences(encoded, target, draft, random)
        own = random.chance("own", cfg.rollin_own) & (delete_from_initial | insert_into_initial)
        initial = self._refine_rows(initial, own.nonzero()[:, 0], memory)

        deletions = []
        if cfg.rollin_twice:
            deletions.append(self._deletion(initial, target, memory))
            initial = self._after_own_deletions(initial, deletions[0].logits.detach())
            delete_from_initial = torch.zeros_like(delete_from_initial)

        start = select(insert_into_initial, initial, self.corrupted_targets(target, random))
        expert = insertion_labels(start, target, cfg.max_insertions, self._expert)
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
            uniforms = random.uniform("fill", unfilled.shape[1])[expert.inserted, None]
            fills = sample_classes(token.logits.detach(), send(uniforms, self.device))[:, 0]
        # An empty initial sequence has nothing to teach about deletion.
        from_initial = delete_from_initial & words(initial).any(1)
        used = self._places(~from_initial[expert.inserted.nonzero()[:, 0]])
        noisy = select(from_initial, initial, unfilled)
        fills = fills.index_select(0, used) + FIRST_WORD
        deletions.append(self._deletion(noisy, target, memory, fills))
        deletion = Prediction(*map(torch.cat, zip(*deletions, strict=True)))
        return LevenshteinOutput(deletion, placeholder, token, expert.capped_gaps, first_pass)

    @property
    def _text(self) -> TargetText:
        assert self.target_text is not None
        return self.target_text

    def _boundaries(self, like: Tensor) -> Tensor:
        return send(torch.from_numpy(self._text.boundaries.flags), like.device)

    def _expert(self, hypothesis: Tensor, target: Tensor) -> Actions:
        if self.cfg.word_edits:
            return word_actions(self._boundaries(target), hypothesis, target)
        return oracle_actions(hypothesis, target)

    def _places(self, wanted: Tensor) -> Tensor:
        """The flat indexes of a mask on the host, on the model's device."""
        return send(wanted.flatten().nonzero()[:, 0], self.device)

    def _deletion(
        self, batch: Tensor, target: Tensor, memory: SourceCache, fills: Tensor | None = None
    ) -> Prediction:
        """At every word of a batch whose placeholders take the `fills`."""
        filled = send(batch, self.device).flatten()
        if fills is not None:
            filled = filled.index_copy(0, self._places(batch == self.placeholder), fills)
        expert = self._expert(filled.view(batch.shape), send(target, self.device))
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

    def _is_planted(self, random: SentenceRandom) -> Tensor:
        return random.chance("planted", self.cfg.rollin_planted)

    def _with_errors(self, targets: Tensor, draws: Tensor) -> Tensor:
        sentences = map(self._text.boundaries.words, unpad(targets))
        pairs = zip(sentences, draws.tolist(), strict=True)
        drafts = (with_errors(sentence, self._text.words, own) for sentence, own in pairs)
        return as_batch([draft[: self.info.target_limit] for draft in drafts])

    def _first_pass(self, sources: Sentences) -> Tensor:
        """Its own translations. With dropout, learned sentences get errors as new ones do."""
        boundaries, tables = WordBoundaries(self.target_size, lambda token: 0), Tables()
        if self.cfg.rollin_search:
            boundaries, tables = self._text.boundaries, self._text.tables
        options = _FIRST_PASS(search=self.cfg.rollin_search)
        generator = FertilityGenerator(TorchBackend(self), options, boundaries, None, tables)
        with self.as_in_decoding(with_dropout=True):
            found = generator.generate([Request(source) for source in sources])
        return as_batch([ranked[0].tokens for ranked in found])

    def _refine_rows(self, batch: Tensor, rows: Tensor, memory: SourceCache) -> Tensor:
        """The batch, with the given rows after one iteration of the model's own decoding."""
        if len(rows) == 0:
            return batch
        with self.as_in_decoding():
            return with_rows(batch, rows, self._refine(batch[rows], memory.select(rows.tolist())))

    def _after_own_deletions(self, batch: Tensor, logits: Tensor) -> Tensor:
        delete = words(batch).masked_scatter(words(batch), best_classes(logits).cpu().bool())
        if self.cfg.word_edits:
            delete = Words.of(batch, self._boundaries(batch)).whole(delete)
        delete[:, 1:] |= batch[:, 1:] == CHANGE_MARK
        return delete_tokens(batch, delete)

    def _refine(self, batch: Tensor, memory: SourceCache) -> Tensor:
        if batch.shape[1] > 2:
            batch = self._after_own_deletions(batch, self._deletion_at_words(batch, memory))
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
