"""Training a decoder that starts from copies of the source."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from ..batching import Sentences
from ..generators.plans import uniform_copies
from ..modules import to_device
from ..modules.network import pack
from ..symbols import LENGTH_OFFSET
from .base import Prediction


class CopyLabels(NamedTuple):
    plans: Sentences
    copies: Sentences
    targets: Sentences
    """Those that fit the copies."""
    capped: int
    """How many plans' classes were over the limit."""


def uniform_labels(sources: Sentences, targets: Sentences) -> CopyLabels:
    lengths = [(len(source), len(target)) for source, target in zip(sources, targets, strict=True)]
    wanted = [target - source + LENGTH_OFFSET for source, target in lengths]
    allowed = [min(max(label, 0), 2 * LENGTH_OFFSET - 1) for label in wanted]
    capped = sum(a != b for a, b in zip(wanted, allowed, strict=True))
    copies = [uniform_copies(*pair) for pair in lengths]
    return CopyLabels([[label] for label in allowed], copies, targets, capped)


def fertility_labels(fertilities: Sentences, targets: Sentences, limit: int) -> CopyLabels:
    """A fertility over the limit loses its last slots, so that label and input agree."""
    plans, copies, fitted, capped = [], [], [], 0
    for counts, target in zip(fertilities, targets, strict=True):
        if max(counts) > limit:
            kept = [n < limit for count in counts for n in range(count)]
            target = [token for token, keep in zip(target, kept, strict=True) if keep]
            capped += sum(count > limit for count in counts)
            counts = [min(count, limit) for count in counts]
        plans.append(counts)
        copies.append(np.arange(len(counts)).repeat(counts).tolist())
        fitted.append(target)
    return CopyLabels(plans, copies, fitted, capped)


def plan_prediction(logits: Tensor, plans: Sentences) -> Prediction:
    """The rows of `logits` [B, P, classes] that have a label."""
    in_plan = np.arange(logits.shape[1]) < np.array([len(plan) for plan in plans])[:, None]
    rows = to_device(np.flatnonzero(in_plan), logits.device)
    return Prediction(logits.flatten(0, 1).index_select(0, rows), pack(plans, logits.device)[0])
