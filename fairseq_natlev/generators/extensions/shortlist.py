"""`--shortlist`: a slot scores only the likely translations of its sentence's tokens."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...backends.base import Choices, Shortlist, States
from ...messages import NatlevError
from ..base import as_tokens
from ..fertility import ParallelDecoding, Plan


class Shortlisting(ParallelDecoding):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        if self.options.shortlist:
            if "shortlist" not in self.tables:
                raise NatlevError("--shortlist needs a model that was exported with it")
            self._shortlist = Shortlist(self.tables["frequent"], self.tables["shortlist"])

    def slot_choices(self, states: States, plans: Sequence[Plan]) -> Choices:
        if not self.options.shortlist:
            return super().slot_choices(states, plans)
        lengths, sources = [len(plan.copies) for plan in plans], [plan.source for plan in plans]
        wanted = self.choices_per_slot, self.restrictions
        listed = self.backend.best_listed(states, lengths, sources, self._shortlist, *wanted)
        choices = as_tokens(listed)
        if "rare" not in self.tables:
            return choices
        # The shortlist has no translations of a rare token, so its slots score every word.
        is_rare = [self.tables["rare"].take(plan.source).take(plan.copies) for plan in plans]
        slots = np.flatnonzero(np.concatenate(is_rare))
        if len(slots):
            best = as_tokens(self.backend.top_k(self.backend.word_logits(states, slots), *wanted))
            choices = choices._replace(scores=choices.scores.copy())  # a back end may cache them
            choices.classes[slots], choices.scores[slots] = best
        return choices
