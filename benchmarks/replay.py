"""Makes a large model with random weights do the work of a small trained one.

The large model computes all its logits, which are then overwritten by those that the small model
gave at the same point. So it makes the same passes, over sequences of the same lengths.
"""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from fairseq_natlev.models.base import Sentences

from .systems import System

Tape = dict[str, list[Tensor]]


@contextmanager
def _watching(system: System, watch: Callable[[str, Tensor], None]) -> Iterator[None]:
    def wrap(owner: Any, name: str) -> None:
        method = getattr(owner, name)

        def watched(*args: Any, **kwargs: Any) -> Any:
            result = method(*args, **kwargs)
            watch(name, result[0] if isinstance(result, tuple) else result)
            return result

        setattr(owner, name, watched)

    for owner, name in system.heads:
        wrap(owner, name)
    try:
        yield
    finally:
        for owner, name in system.heads:
            delattr(owner, name)


def record(small: System, batches: list[Sentences]) -> tuple[Tape, list[list[list[int]]]]:
    tape: Tape = {name: [] for _, name in small.heads}
    with _watching(small, lambda name, logits: tape[name].append(logits.clone())):
        return tape, [small.translate(batch) for batch in batches]


def replay(large: System, tape: Tape, batches: list[Sentences]) -> list[list[list[int]]]:
    waiting = {name: deque(recorded) for name, recorded in tape.items()}

    def overwrite(name: str, logits: Tensor) -> None:
        done = 0
        while done < len(logits):  # the two models may split their rows into different blocks
            recorded = waiting[name].popleft()
            rows = min(len(recorded), len(logits) - done)
            logits[done : done + rows, ..., : recorded.shape[-1]] = recorded[:rows]
            if rows < len(recorded):
                waiting[name].appendleft(recorded[rows:])
            done += rows
        logits[..., recorded.shape[-1] :] = torch.finfo(logits.dtype).min

    with _watching(large, overwrite):
        return [large.translate(batch) for batch in batches]
