"""A back end that remembers its answers, for decoding the same lines with many settings."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..batches import Floats, Sentences
from ..evidence import Reading
from .base import Backend, Choices, Encoding, Restrictions, Shortlist, States


class _Logits(NamedTuple):
    """Logits are too large to keep, so they are made only if their top-k is new."""

    states: States
    block: slice
    classes: NDArray[np.int64] | None


def _key(value: Any) -> Hashable:
    if isinstance(value, np.ndarray):
        return value.tobytes()
    return tuple(map(_key, value)) if isinstance(value, list | tuple) else repr(value)


class CachingBackend(Backend):
    """It keeps every encoding and every pass's states, so their identities can serve as keys."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.info = backend.info
        self.models = backend.models
        self.tokens_at_once = backend.tokens_at_once
        self.rows_at_once = backend.rows_at_once
        self._answers: dict[Hashable, Any] = {}

    def _once(self, key: Hashable, compute: Callable[[], Any]) -> Any:
        if key not in self._answers:
            self._answers[key] = compute()
        return self._answers[key]

    def _call(self, method: Callable[..., Any], held: Any, *arguments: Any) -> Any:
        return self._once((method, id(held), repr(arguments)), lambda: method(held, *arguments))

    def encode(self, sources: Sentences) -> Encoding:
        return self._once(repr(sources), lambda: self.backend.encode(sources))

    def plan_logits(self, encoding: Encoding) -> Floats:
        return self.backend.plan_logits(encoding)

    def copy_pass(self, encoding: Encoding, rows: Sequence[int], copies: Sentences) -> States:
        return self._call(self.backend.copy_pass, encoding, rows, copies)

    def fill_pass(
        self, encoding: Encoding, rows: Sequence[int], sequences: Sentences, places: Sequence[int]
    ) -> States:
        return self._call(self.backend.fill_pass, encoding, rows, sequences, places)

    def edit_pass(
        self, encoding: Encoding, rows: Sequence[int], sequences: Sentences, head: str
    ) -> tuple[Floats, Floats]:
        deletion, gaps = self._call(self.backend.edit_pass, encoding, rows, sequences, head)
        return deletion.copy(), gaps.copy()  # a generator adds its penalties in place

    def reader_pass(self, encoding: Encoding, rows: Sequence[int], sequences: Sentences) -> Reading:
        return self._call(self.backend.reader_pass, encoding, rows, sequences)

    def edit_logits(self, states: States, evidence: Floats, windows: NDArray[np.int64]) -> Floats:
        return self.backend.edit_logits(states, evidence, windows)

    def attention(self, encoding: Encoding, sequence: Sequence[int], are_copies: bool) -> Floats:
        return self._call(self.backend.attention, encoding, sequence, are_copies)

    def word_logits(
        self, states: States, block: slice, classes: NDArray[np.int64] | None = None
    ) -> _Logits:
        return _Logits(states, block, classes)

    def top_k(self, logits: _Logits, count: int, restrictions: Restrictions) -> Choices:
        def compute() -> Choices:
            return self.backend.top_k(self.backend.word_logits(*logits), count, restrictions)

        return self._once((id(logits.states), _key([*logits[1:], count, restrictions])), compute)

    def best_listed(
        self,
        states: States,
        lengths: Sequence[int],
        sources: Sentences,
        shortlist: Shortlist,
        count: int,
        restrictions: Restrictions,
    ) -> Choices:
        def compute() -> Choices:
            return self.backend.best_listed(
                states, lengths, sources, shortlist, count, restrictions
            )

        return self._once((id(states), _key([count, restrictions])), compute)
