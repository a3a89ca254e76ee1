"""Further sequences for LevT to train on, which are nearer to those that it meets in decoding."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...batches import Sentences
from ...edits.operations import (
    as_batch,
    delete_tokens,
    empty_sequences,
    gaps,
    insert_placeholders,
    select,
    with_rows,
    words,
)
from ...edits.randomness import SentenceRandom
from ...modules.layout import SourceCache
from ...modules.network import Encoded, unpad
from ...modules.scoring import Prediction, best_classes
from ...symbols import CHANGE_MARK, FIRST_WORD
from ..levenshtein import LevenshteinOutput
from .word_edits import WordEdits

# A draft gets one of these numbers of planted errors. Many drafts need no edit.
_ERROR_COUNTS = (0, 0, 0, 1, 1, 1, 1, 2, 3, 5)
PLANTING_DRAWS = 1 + 3 * max(_ERROR_COUNTS)
# Of the targets with planted errors, so many are the real reference and not the teacher's.
_REFERENCE_SHARE = 0.7


class EditingRollIns(WordEdits):
    def abilities(self) -> dict[str, Any]:
        own = {"reads_change_marks": self.cfg.change_marks, "needs_drafts": self.cfg.needs_drafts}
        return super().abilities() | own

    def has_planted_errors(self, random: SentenceRandom) -> Tensor:
        return random.chance("planted", self.cfg.rollin_planted)

    def imitate(
        self,
        encoded: Encoded,
        target: Tensor,
        random: SentenceRandom,
        draft: Tensor | None,
        **sides: Any,
    ) -> LevenshteinOutput:
        if "reference" in sides:
            is_real = self.has_planted_errors(random) & random.chance("reference", _REFERENCE_SHARE)
            target = select(is_real, sides["reference"], target)
        return super().imitate(encoded, target, random, draft, **sides)

    def initial_sequences(
        self, encoded: Encoded, target: Tensor, draft: Tensor | None, random: SentenceRandom
    ) -> Tensor:
        """`--draft-dropout` empties some drafts, and `--rollin-planted` spoils some targets."""
        initial = super().initial_sequences(encoded, target, draft, random)
        is_dropped = random.chance("draft", self.cfg.draft_dropout) | ~words(initial).any(1)
        initial = select(is_dropped, empty_sequences(target), initial)
        rows = self.has_planted_errors(random).nonzero()[:, 0]
        if len(rows) == 0:
            return initial
        draws = random.uniform("errors", PLANTING_DRAWS)
        return with_rows(initial, rows, self._with_errors(target[rows], draws[rows]))

    def _with_errors(self, target: Tensor, all_draws: Tensor) -> Tensor:
        text = self.target_text
        pairs = zip(map(text.boundaries.words, unpad(target)), all_draws.tolist(), strict=True)
        drafts = (with_errors(sentence, text.words, draws) for sentence, draws in pairs)
        return as_batch([draft[: self.info.target_limit] for draft in drafts])

    def roll_in(
        self,
        source_cache: SourceCache,
        initial: Tensor,
        target: Tensor,
        random: SentenceRandom,
        deletes_from_initial: Tensor,
    ) -> LevenshteinOutput:
        """`--rollin-own` lets the model refine some initial sequences once before they are used.

        With `--rollin-twice`, deletion trains on all of those and again after the fills, and
        insertion trains on what the model's own deletions leave.
        """
        is_used = deletes_from_initial | random.chance("beta", self.cfg.rollin_beta)
        rows = (random.chance("own", self.cfg.rollin_own) & is_used).nonzero()[:, 0]
        if len(rows):
            with self.as_in_decoding():
                refined = self._refine(initial[rows], source_cache.select(rows.tolist()))
            initial = with_rows(initial, rows, refined)
        if not self.cfg.rollin_twice:
            return super().roll_in(source_cache, initial, target, random, deletes_from_initial)
        first = self.predict_deletions(initial, target, source_cache)
        initial = self._after_deleting(initial, first.logits.detach())
        no_row = torch.zeros_like(deletes_from_initial)
        output = super().roll_in(source_cache, initial, target, random, no_row)
        both = map(torch.cat, zip(first, output.deletion, strict=True))
        return output._replace(deletion=Prediction(*both))

    def deletion_roll_in(
        self, initial: Tensor, target: Tensor, random: SentenceRandom, from_initial: Tensor
    ) -> tuple[Tensor, Tensor]:
        """With `--rollin-denoising`, deletion never meets the model's own fills."""
        if not self.cfg.rollin_denoising:
            return super().deletion_roll_in(initial, target, random, from_initial)
        noisy = self._with_errors(target, random.uniform("errors", PLANTING_DRAWS))
        return noisy, torch.ones_like(from_initial)

    def _after_deleting(self, batch: Tensor, logits: Tensor) -> Tensor:
        delete = words(batch).masked_scatter(words(batch), best_classes(logits).cpu().bool())
        if self.cfg.word_edits:
            delete = self.words_of(batch).whole(delete)
        delete[:, 1:] |= batch[:, 1:] == CHANGE_MARK
        return delete_tokens(batch, delete)

    def _refine(self, batch: Tensor, source_cache: SourceCache) -> Tensor:
        """One iteration of greedy decoding."""
        if batch.shape[1] > 2:
            batch = self._after_deleting(batch, self.deletions_at_words(batch, source_cache))
        wanted = best_classes(self.counts_at_gaps(batch, source_cache)).cpu()
        counts = gaps(batch).long().masked_scatter(gaps(batch), wanted)
        # An untrained head asks for hundreds of tokens, and a step's memory must stay predictable.
        limit = (2 * torch.tensor(source_cache.lengths) + 10).clamp(max=self.info.target_limit)
        room = (limit - words(batch).sum(1)).clamp(min=0)
        counts = F.pad(counts.cumsum(1).minimum(room[:, None]), (1, 0)).diff(dim=1)
        batch = insert_placeholders(batch, counts, self.placeholder)
        fills = best_classes(self.words_at_placeholders(batch, source_cache)).cpu() + FIRST_WORD
        return batch.masked_scatter(batch == self.placeholder, fills)


def with_errors(sentence: Sentences, others: Sentences, draws: Sequence[float]) -> list[int]:
    """The tokens of a sentence's words, with a few dropped, doubled or replaced by `others`.

    `draws` are PLANTING_DRAWS uniform numbers.
    """
    changed, draw = list(sentence), iter(draws)

    def pick(count: int) -> int:
        return int(next(draw) * count)

    for _ in range(_ERROR_COUNTS[pick(len(_ERROR_COUNTS))]):
        place, other = pick(len(sentence)), others[pick(len(others))]
        changed[place] = ([], [*sentence[place]] * 2, other)[pick(3)]
    return [token for word in changed for token in word]
