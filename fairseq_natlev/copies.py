"""From fertilities to copy indices: the source position that each decoder slot starts from.

With uniform copy, one length class stands in place of a sentence's fertilities.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .batches import Floats, log_softmax
from .symbols import LENGTH_OFFSET


def uniform_copy_indices(source_length: int, target_length: int) -> list[int]:
    """Slot t takes source position round(T' t / T), halves up."""
    return [
        min((2 * source_length * slot + target_length) // (2 * target_length), source_length - 1)
        for slot in range(target_length)
    ]


def copy_indices(fertilities: Sequence[int], source_length: int, uniform: bool) -> list[int]:
    if uniform:
        return uniform_copy_indices(
            source_length, max(1, source_length + fertilities[0] - LENGTH_OFFSET)
        )
    copies: list[int] = []
    for position in range(source_length):
        copies += [position] * fertilities[position]
    return copies


def fixed_multiple(source_length: int, spare: float) -> int:
    """The slots of CTC with uniform copy, which predicts no length."""
    return int((1 + spare) * source_length + 0.5)


def least_sure_of_zero(logits: Floats) -> int:
    """The word that gets one copy if every fertility is zero."""
    return int(log_softmax(logits)[:, 0].argmin())


def mean_fertilities(logits: Floats) -> Floats:
    weights = np.exp(logits - logits.max(-1, keepdims=True))
    return weights @ np.arange(logits.shape[-1], dtype=np.float32) / weights.sum(-1)


def round_fertilities(slots: NDArray[Any]) -> NDArray[np.int64]:
    """Whole numbers whose running total stays within a half of that of `slots` [..., P]."""
    counts = (slots.cumsum(-1) + 0.5).astype(np.int64)
    counts[..., 1:] -= counts[..., :-1].copy()
    return counts
