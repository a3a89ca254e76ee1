"""`--shortlist`: a slot scores only the likely translations of its sentence's tokens."""

from collections.abc import Sequence

import numpy as np

from ...backends.base import Choices, Shortlist, States
from ...formats.tables import Tables
from ...messages import NatlevError
from ..base import BestTokens, as_tokens
from ..fertility import Plan


class ShortlistedWords:
    """A `SlotScorer`. If it `widens`, the slots of a rare source token score every word."""

    def __init__(self, best_tokens: BestTokens, tables: Tables, widens: bool) -> None:
        if "shortlist" not in tables:
            raise NatlevError("--shortlist needs a model that was exported with it")
        self._backend = best_tokens.backend
        self._wanted = (best_tokens.count, best_tokens.restrictions)
        self._shortlist = Shortlist(tables["frequent"], tables["shortlist"])
        self._is_rare = tables.get("rare") if widens else None

    def __call__(self, states: States, plans: Sequence[Plan]) -> Choices:
        backend = self._backend
        lengths = [len(plan.copies) for plan in plans]
        sources = [plan.source for plan in plans]
        listed = backend.best_listed(states, lengths, sources, self._shortlist, *self._wanted)
        choices = as_tokens(listed)
        if self._is_rare is None:
            return choices
        is_rare = [self._is_rare.take(plan.source).take(plan.copies) for plan in plans]
        slots = np.flatnonzero(np.concatenate(is_rare))
        if len(slots):
            best = as_tokens(backend.top_k(backend.word_logits(states, slots), *self._wanted))
            choices = choices._replace(scores=choices.scores.copy())  # a back end may cache them
            choices.classes[slots] = best.classes
            choices.scores[slots] = best.scores
        return choices
