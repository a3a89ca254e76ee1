"""Remedies for the one pass's dropped and repeated words: merging, and spare slots.

A model that was trained with CTC gets more slots than it needs, and writes a blank in the rest.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...backends.base import Backend, Restrictions, States
from ...batches import Floats
from ...copies import mean_fertilities, round_fertilities
from ...options import GeneratorOptions
from ...symbols import BLANK, DIGIT
from ..base import as_tokens, spans
from ..boundaries import WordBoundaries
from ..fertility import Fertilities, Plan, SlotWriter, Written


class SpareSlots(Fertilities):
    """Each source token gets its expected fertility, and `spare` more."""

    def __init__(self, options: GeneratorOptions, spare: float) -> None:
        super().__init__(options)
        self.spare = spare

    def penalised(self, logits: Floats) -> Floats:
        """The penalty is on the blank instead."""
        return logits

    def choose(self, logits: Floats) -> NDArray[np.int64]:
        return round_fertilities(mean_fertilities(logits) + self.spare)

    def sample(self, logits: Floats, uniforms: Floats) -> NDArray[np.int64]:
        return round_fertilities(super().sample(logits, uniforms) + self.spare)


@dataclass
class MergingRepeats:
    """`--collapse-repeats`. Equal digits stay, since 11 is not 1."""

    write: SlotWriter
    boundaries: WordBoundaries

    def __call__(self, states: States, plans: Sequence[Plan]) -> list[Written]:
        found = self.write(states, plans)
        for written in found:
            tokens = written.tokens
            written.kept = [
                slot
                for slot, token in enumerate(tokens)
                if slot == 0 or token != tokens[slot - 1] or self.boundaries(token) & DIGIT
            ]
        return found


@dataclass
class DroppingBlanks:
    write: SlotWriter

    def __call__(self, states: States, plans: Sequence[Plan]) -> list[Written]:
        found = self.write(states, plans)
        for written in found:
            written.kept = without_blanks(written.tokens)
        return found


@dataclass
class NeverEmpty:
    """A sentence whose slots are all unused gets its likeliest word."""

    write: SlotWriter
    backend: Backend

    def __call__(self, states: States, plans: Sequence[Plan]) -> list[Written]:
        found = self.write(states, plans)
        for written, part in zip(found, spans(len(plan.copies) for plan in plans), strict=True):
            if written.kept:
                continue
            logits = self.backend.word_logits(states, part)
            tokens, scores = as_tokens(self.backend.top_k(logits, 1, Restrictions(math.inf)))
            slot = int(scores.argmax())
            written.tokens[slot] = int(tokens[slot, 0])
            written.scores[slot] = float(scores[slot, 0])
            written.kept = [slot]
        return found


@dataclass
class ScoringUnusedSlots:
    """Doubt about a blank is doubt about a missing word, so the unused slots count too."""

    write: SlotWriter
    blank_penalty: float

    def __call__(self, states: States, plans: Sequence[Plan]) -> list[Written]:
        found = self.write(states, plans)
        for written in found:
            unused = sum(written.scores) - sum(written.scores[slot] for slot in written.kept)
            written.end_score = unused + self.blank_penalty * written.tokens.count(BLANK)
        return found


def without_blanks(tokens: Sequence[int]) -> list[int]:
    """The slots that are left when equal neighbours merge, and blanks go."""
    return [
        slot
        for slot, token in enumerate(tokens)
        if token != BLANK and (slot == 0 or token != tokens[slot - 1])
    ]
