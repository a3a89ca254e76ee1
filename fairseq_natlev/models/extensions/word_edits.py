"""`--word-edits`: an expert that keeps, deletes and inserts whole words.

Between subwords, a longest common subsequence also keeps stray letters of different words. Those
labels are noise, since decoding keeps or deletes a draft's word whole.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ...edits.oracle import Actions, oracle_actions
from ...edits.randomness import SentenceRandom, mix
from ...modules.layout import send
from ...symbols import ATTACHES, EOS, JOINS_LEFT, JOINS_RIGHT, PAD
from ..levenshtein import Expert, LevenshteinTransformer


class Words(NamedTuple):
    ids: Tensor
    """[B, N]: a number for each word, padded. A word of one token has that token's id."""
    owners: Tensor
    """[B, N]: each token's word."""

    @classmethod
    def of(cls, tokens: Tensor, boundaries: Tensor) -> "Words":
        """`boundaries` holds each token's flags."""
        places = torch.arange(tokens.shape[1], device=tokens.device).expand_as(tokens)
        starts = _word_starts(tokens, boundaries[tokens], places)
        owners = starts.cumsum(1) - 1
        offsets = places - (places * starts).cummax(1).values
        later = mix(tokens + (offsets << 32)) & ((1 << 48) - 1)
        ids = torch.full_like(tokens, PAD).scatter_reduce(
            1, owners, torch.where(starts, tokens, later), "sum", include_self=False
        )
        return cls(ids, owners)

    def spread(self, of_words: Tensor) -> Tensor:
        """Each token gets its word's value."""
        return of_words.gather(1, self.owners)

    def whole(self, marked: Tensor) -> Tensor:
        """bool [B, N]: all the tokens of the words that have a marked one."""
        return (
            self.spread(torch.zeros_like(self.ids).scatter_add(1, self.owners, marked.long())) > 0
        )


def _word_starts(tokens: Tensor, flags: Tensor, places: Tensor) -> Tensor:
    """`generators.boundaries.word_starts`, for a batch."""

    def next_place(where: Tensor) -> Tensor:
        return places.masked_fill(~where, flags.shape[1]).flip(1).cummin(1).values.flip(1)

    joins_left = flags & JOINS_LEFT > 0
    letters_follow = next_place(joins_left) < next_place(flags & ATTACHES == 0)
    after_a_joining_token = F.pad(flags[:, :-1] & JOINS_RIGHT > 0, (1, 0))
    after_a_symbol = F.pad(tokens[:, :-1] <= EOS, (1, 0), value=True)
    return after_a_symbol | ~(letters_follow | (after_a_joining_token & joins_left))


def word_actions(ours: Words, theirs: Words) -> Actions:
    """Like `oracle_actions` for a hypothesis and a reference, with a label for each token."""
    actions = oracle_actions(ours.ids, theirs.ids)
    inserted = theirs.spread(actions.inserted)
    places = ((~inserted).cumsum(1) - 1).clamp(max=ours.ids.shape[1] - 2)
    counts = torch.zeros_like(actions.placeholders).scatter_add(1, places, inserted.long())
    return Actions(ours.spread(actions.delete), counts, inserted)


def words_of(model: LevenshteinTransformer, batch: Tensor) -> Words:
    flags = torch.from_numpy(model.training_text.boundaries.flags)
    return Words.of(batch, send(flags, batch.device))


class WordExpert(Expert):
    def actions(self, model: LevenshteinTransformer, sequences: Tensor, target: Tensor) -> Actions:
        return word_actions(words_of(model, sequences), words_of(model, target))

    def random_deletions(
        self, model: LevenshteinTransformer, target: Tensor, random: SentenceRandom
    ) -> Tensor:
        whole = words_of(model, target)
        return whole.spread(model.random_share(whole.ids, random))
