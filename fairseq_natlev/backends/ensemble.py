"""Several models as one, whose distributions are the mean of theirs."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from ..batches import Floats, Sentences
from ..messages import NatlevError, flag
from .base import Backend, Choices, Encoding, Restrictions, States, mixture


def together(members: Sequence[Backend]) -> Backend:
    return members[0] if len(members) == 1 else Ensemble(members)


class Ensemble(Backend):
    def __init__(self, members: Sequence[Backend]) -> None:
        infos = [member.info for member in members]
        if len({info.kind for info in infos}) != 1:
            raise NatlevError("an ensemble needs models of one kind")
        if any(info.edits_in_one_pass for info in infos):
            raise NatlevError("a model with --one-pass-edits cannot be in an ensemble")
        for name in ("uniform_copy", "max_fertility", "max_insertions", "spare_slots"):
            if len({getattr(info, name) for info in infos}) > 1:
                is_start = name == "max_fertility" and infos[0].kind == "levenshtein"
                setting = flag("fertility_start" if is_start else name)
                raise NatlevError(f"an ensemble's models must have the same {setting}")
        if len({info.source_start for info in infos}) > 1 and any(info.prompt for info in infos):
            raise NatlevError("an ensemble's models must have the same prompt")
        self.members = members
        self.rows_at_once = members[0].rows_at_once
        self.tokens_at_once = members[0].tokens_at_once
        self.models = [model for member in members for model in member.models]
        # If any member's two edit heads read different layers, the ensemble's do.
        apart = (i for i in infos if i.layers.get("deletion") != i.layers.get("placeholder"))
        self.info = replace(
            infos[0],
            source_limit=min(info.source_limit for info in infos),
            target_limit=min(info.target_limit for info in infos),
            layers=next(apart, infos[0]).layers,
        )

    def _with(self, parts: Sequence[Any]) -> Iterator[tuple[Backend, Any]]:
        return zip(self.members, parts, strict=True)

    def encode(self, sources: Sentences) -> Encoding:
        return [member.encode(sources) for member in self.members]

    def plan_logits(self, encoding: Encoding) -> Floats:
        return mixture([member.plan_logits(part) for member, part in self._with(encoding)])

    def copy_pass(self, encoding: Encoding, rows: Sequence[int], copies: Sentences) -> States:
        return [member.copy_pass(part, rows, copies) for member, part in self._with(encoding)]

    def fill_pass(
        self, encoding: Encoding, rows: Sequence[int], sequences: Sentences, places: Sequence[int]
    ) -> States:
        return [m.fill_pass(part, rows, sequences, places) for m, part in self._with(encoding)]

    def edit_pass(
        self, encoding: Encoding, rows: Sequence[int], sequences: Sentences, head: str
    ) -> tuple[Floats, Floats]:
        found = [m.edit_pass(part, rows, sequences, head) for m, part in self._with(encoding)]
        deletion, gaps = zip(*found, strict=True)
        return mixture(deletion), mixture(gaps)

    def attention(self, encoding: Encoding, sequence: Sequence[int], are_copies: bool) -> Floats:
        return self.members[0].attention(encoding[0], sequence, are_copies)

    def word_logits(
        self, states: States, block: slice, classes: NDArray[np.int64] | None = None
    ) -> Any:
        logits = [member.word_logits(part, block, classes) for member, part in self._with(states)]
        return self.members[0].mixture(logits)

    def top_k(self, logits: Any, count: int, restrictions: Restrictions) -> Choices:
        return self.members[0].top_k(logits, count, restrictions)
