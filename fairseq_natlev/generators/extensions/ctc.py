"""Remedies for the one pass's dropped and repeated words: a penalty, merging, and spare slots.

A model that was trained with CTC gets more slots than it needs, and writes a blank in the rest.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...backends.base import Encoding, Restrictions, States
from ...batches import Floats
from ...copies import mean_fertilities, round_fertilities
from ...symbols import BLANK, DIGIT
from ..base import as_tokens, spans
from ..fertility import ParallelDecoding, Plan, Written


class SpareSlotDecoding(ParallelDecoding):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.spare_slots = self.backend.info.spare_slots
        if self.spare_slots:  # <unk> serves as the blank
            self.restrictions = self.restrictions._replace(unknown_penalty=self.options.eos_penalty)

    def fertility_logits(self, encoding: Encoding) -> Floats:
        logits = super().fertility_logits(encoding)
        if not self.spare_slots:
            logits[..., 0] -= self.options.eos_penalty
        return logits

    def choose_fertilities(self, logits: Floats) -> NDArray[np.int64]:
        if not self.spare_slots:
            return super().choose_fertilities(logits)
        return round_fertilities(mean_fertilities(logits) + self.spare_slots)

    def sample_fertilities(self, logits: Floats, uniforms: Floats) -> NDArray[np.int64]:
        return round_fertilities(super().sample_fertilities(logits, uniforms) + self.spare_slots)

    def choose_tokens(self, states: States, plans: Sequence[Plan]) -> list[Written]:
        found = super().choose_tokens(states, plans)
        for written, part in zip(found, spans(len(plan.copies) for plan in plans), strict=True):
            if not self.options.search:  # the search drops slots itself
                written.kept = self._without_repeats(written.tokens)
            if not written.kept:
                self._write_the_likeliest_word(written, states, part)
            if self.spare_slots:
                # Doubt about a blank is doubt about a missing word, so the unused slots count too.
                unused = sum(written.scores) - sum(written.scores[slot] for slot in written.kept)
                written.end_score = unused + self.options.eos_penalty * written.tokens.count(BLANK)
        return found

    def _without_repeats(self, tokens: list[int]) -> list[int]:
        if self.spare_slots:
            return without_blanks(tokens)
        if not self.options.collapse_repeats:
            return list(range(len(tokens)))
        return [
            slot
            for slot, token in enumerate(tokens)
            if slot == 0 or token != tokens[slot - 1] or self.boundaries(token) & DIGIT
        ]

    def _write_the_likeliest_word(self, written: Written, states: States, part: slice) -> None:
        """For a sentence whose slots are all blank."""
        logits = self.backend.word_logits(states, part)
        tokens, scores = as_tokens(self.backend.top_k(logits, 1, Restrictions(math.inf)))
        slot = int(scores.argmax())
        written.tokens[slot], written.scores[slot] = int(tokens[slot, 0]), float(scores[slot, 0])
        written.kept = [slot]


def without_blanks(tokens: Sequence[int]) -> list[int]:
    """The slots that are left when equal neighbours merge, and blanks go."""
    return [
        slot
        for slot, token in enumerate(tokens)
        if token != BLANK and (slot == 0 or token != tokens[slot - 1])
    ]
