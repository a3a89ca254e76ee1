"""Further sequences for LevT to train on, which are nearer to those that it meets in decoding."""

from collections.abc import Sequence
from dataclasses import dataclass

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
from ..levenshtein import Batch, LevenshteinOutput, RollIn, Step
from ..levenshtein import LevenshteinTransformer as Model
from .word_edits import words_of

# A draft gets one of these numbers of planted errors. Many drafts need no edit.
_ERROR_COUNTS = (0, 0, 0, 1, 1, 1, 1, 2, 3, 5)
PLANTING_DRAWS = 1 + 3 * max(_ERROR_COUNTS)
# Of the targets with planted errors, so many are the real reference and not the teacher's.
_REFERENCE_SHARE = 0.7


def has_planted_errors(model: Model, random: SentenceRandom) -> Tensor:
    return random.chance("planted", model.cfg.rollin_planted)


class PlantingInReferences(Step):
    """Where the targets are a teacher's, most of those that get errors are a person's instead."""

    def imitate(self, model: Model, encoded: Encoded, batch: Batch) -> LevenshteinOutput:
        if "reference" in batch.sides:
            random = batch.random
            is_real = has_planted_errors(model, random) & random.chance(
                "reference", _REFERENCE_SHARE
            )
            batch = batch._replace(target=select(is_real, batch.sides["reference"], batch.target))
        return super().imitate(model, encoded, batch)


def dropping_drafts(
    model: Model, encoded: Encoded, initial: Tensor, target: Tensor, random: SentenceRandom
) -> Tensor:
    """The `Start` of `--draft-dropout`. A draft with only change marks is dropped too."""
    is_dropped = random.chance("draft", model.cfg.draft_dropout) | ~words(initial).any(1)
    return select(is_dropped, empty_sequences(target), initial)


def planting_errors(
    model: Model, encoded: Encoded, initial: Tensor, target: Tensor, random: SentenceRandom
) -> Tensor:
    """The `Start` of `--rollin-planted`."""
    rows = has_planted_errors(model, random).nonzero()[:, 0]
    if len(rows) == 0:
        return initial
    draws = random.uniform("errors", PLANTING_DRAWS)
    return with_rows(initial, rows, _spoiled(model, target[rows], draws[rows]))


def planted_noise(model: Model, target: Tensor, random: SentenceRandom) -> Tensor:
    """The `Noise` of `--rollin-denoising`."""
    return _spoiled(model, target, random.uniform("errors", PLANTING_DRAWS))


def _spoiled(model: Model, target: Tensor, all_draws: Tensor) -> Tensor:
    text = model.training_text
    pairs = zip(map(text.boundaries.words, unpad(target)), all_draws.tolist(), strict=True)
    drafts = (with_errors(sentence, text.words, draws) for sentence, draws in pairs)
    return as_batch([draft[: model.info.target_limit] for draft in drafts])


@dataclass
class OwnOutputs:
    """The `RollIn` of `--rollin-own`: the model first refines some initial sequences once."""

    roll_in: RollIn

    def __call__(
        self,
        model: Model,
        source_cache: SourceCache,
        initial: Tensor,
        target: Tensor,
        random: SentenceRandom,
        deletes_from_initial: Tensor,
    ) -> LevenshteinOutput:
        is_used = deletes_from_initial | random.chance("beta", model.cfg.rollin_beta)
        rows = (random.chance("own", model.cfg.rollin_own) & is_used).nonzero()[:, 0]
        if len(rows):
            with model.as_in_decoding():
                refined = _refined(model, initial[rows], source_cache.select(rows.tolist()))
            initial = with_rows(initial, rows, refined)
        return self.roll_in(model, source_cache, initial, target, random, deletes_from_initial)


def deleting_twice(
    model: Model,
    source_cache: SourceCache,
    initial: Tensor,
    target: Tensor,
    random: SentenceRandom,
    deletes_from_initial: Tensor,
) -> LevenshteinOutput:
    """The `RollIn` of `--rollin-twice`.

    Deletion trains on all the initial sequences and again after the fills, and insertion trains on
    what the model's own deletions leave.
    """
    first = model.predict_deletions(initial, target, source_cache)
    initial = _after_deleting(model, initial, first.logits.detach())
    no_row = torch.zeros_like(deletes_from_initial)
    output = model.dual_policy(source_cache, initial, target, random, no_row)
    logits = torch.cat([first.logits, output.deletion.logits])
    labels = torch.cat([first.labels, output.deletion.labels])
    return output._replace(deletion=Prediction(logits, labels))


def _after_deleting(model: Model, batch: Tensor, logits: Tensor) -> Tensor:
    delete = words(batch).masked_scatter(words(batch), best_classes(logits).cpu().bool())
    if model.cfg.word_edits:
        delete = words_of(model, batch).whole(delete)
    delete[:, 1:] |= batch[:, 1:] == CHANGE_MARK
    return delete_tokens(batch, delete)


def _refined(model: Model, batch: Tensor, source_cache: SourceCache) -> Tensor:
    """One iteration of greedy decoding."""
    if batch.shape[1] > 2:
        batch = _after_deleting(model, batch, model.deletions_at_words(batch, source_cache))
    wanted = best_classes(model.counts_at_gaps(batch, source_cache)).cpu()
    counts = gaps(batch).long().masked_scatter(gaps(batch), wanted)
    # An untrained head asks for hundreds of tokens, and a step's memory must stay predictable.
    limit = (2 * torch.tensor(source_cache.lengths) + 10).clamp(max=model.info.target_limit)
    room = (limit - words(batch).sum(1)).clamp(min=0)
    counts = F.pad(counts.cumsum(1).minimum(room[:, None]), (1, 0)).diff(dim=1)
    batch = insert_placeholders(batch, counts, model.placeholder)
    fills = best_classes(model.words_at_placeholders(batch, source_cache)).cpu() + FIRST_WORD
    return batch.masked_scatter(batch == model.placeholder, fills)


def with_errors(sentence: Sentences, others: Sentences, draws: Sequence[float]) -> list[int]:
    """The tokens of a sentence's words, with a few dropped, doubled or replaced by `others`.

    `draws` are PLANTING_DRAWS uniform numbers.
    """
    changed = list(sentence)
    draw = iter(draws)

    def pick(count: int) -> int:
        return int(next(draw) * count)

    for _ in range(_ERROR_COUNTS[pick(len(_ERROR_COUNTS))]):
        place = pick(len(sentence))
        other = others[pick(len(others))]
        changed[place] = ([], [*sentence[place]] * 2, other)[pick(3)]
    return [token for word in changed for token in word]
