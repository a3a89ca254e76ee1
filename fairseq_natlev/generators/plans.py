"""A *plan* is a sentence's fertilities or, with uniform copy, one length class.

Its *copies* give the source position that each decoder slot starts from.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ..backends.base import log_softmax
from ..symbols import LENGTH_OFFSET


def uniform_copies(source_length: int, target_length: int) -> list[int]:
    """Slot t takes source position round(T' t / T), halves up."""
    return [
        min((2 * source_length * slot + target_length) // (2 * target_length), source_length - 1)
        for slot in range(target_length)
    ]


def plan_copies(plan: Sequence[int], source_length: int, uniform: bool) -> list[int]:
    if uniform:
        return uniform_copies(source_length, max(1, source_length + plan[0] - LENGTH_OFFSET))
    return [position for position in range(source_length) for _ in range(plan[position])]


def least_sure_of_zero(logits: NDArray[np.float32]) -> int:
    """The word that gets one copy if every fertility is zero."""
    return int(log_softmax(logits)[:, 0].argmin())


def expected_plans(logits: NDArray[np.float32]) -> NDArray[np.int64]:
    means = np.exp(log_softmax(logits)) @ np.arange(logits.shape[-1], dtype=np.float32)
    return (means + 0.5).astype(np.int64)


def sampled_plans(logits: NDArray[np.float32], uniforms: NDArray[np.float32]) -> NDArray[np.int64]:
    """[samples, P] from logits [P, classes] and uniform numbers [samples, P]."""
    cumulative = np.exp(log_softmax(logits)).cumsum(-1)
    drawn = (cumulative <= uniforms[..., None] * cumulative[:, -1:]).sum(-1)
    return np.minimum(drawn, logits.shape[-1] - 1)
