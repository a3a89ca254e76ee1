"""From logits to choices and losses, with few passes over the vocabulary."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor


class Prediction(NamedTuple):
    logits: Tensor
    """[N, classes]."""
    labels: Tensor
    """[N]."""


class SoftPrediction(NamedTuple):
    """Each row has several labels, whose shares add up to 1."""

    logits: Tensor
    classes: Tensor
    """[N, K]."""
    shares: Tensor
    """[N, K]."""

    @property
    def labels(self) -> Tensor:
        """[N]: the likeliest."""
        return self.classes.gather(1, self.shares.argmax(1, keepdim=True))[:, 0]


class ExtraHead(NamedTuple):
    """A prediction beyond the paper's, whose loss the criterion adds."""

    name: str
    prediction: Prediction | SoftPrediction
    is_smoothed: bool


def best_classes(logits: Tensor) -> Tensor:
    """The argmax of the last dimension. On a CPU numpy's is vectorised and torch's is not."""
    if logits.is_cpu:
        return torch.from_numpy(logits.float().numpy().argmax(-1))
    return logits.argmax(-1)


def rows_at_once(classes: int, device: torch.device) -> int:
    """So many rows' logits stay in a CPU's cache, or take little of a GPU's memory."""
    return 96 if device.type == "cpu" else max(1, (1 << 26) // classes)


def mixture(logits: Sequence[Tensor]) -> Tensor:
    """Logits of the mean of an ensemble's distributions."""
    stacked = torch.stack([part.log_softmax(-1, dtype=torch.float32) for part in logits])
    return stacked.logsumexp(0) - math.log(len(logits))


class _SmoothedCrossEntropy(torch.autograd.Function):
    """Keeps one [N, classes] tensor, and turns that very tensor into the gradient."""

    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, labels: Tensor, shares: Tensor, smoothing: float
    ) -> tuple[Tensor, Tensor]:
        log_probabilities = logits.log_softmax(-1, dtype=torch.float32)
        plain = -(log_probabilities.gather(1, labels) * shares).sum()
        spread = -log_probabilities.sum() / logits.shape[1] if smoothing else 0
        ctx.save_for_backward(log_probabilities, labels, shares)
        ctx.smoothing = smoothing
        ctx.dtype = logits.dtype
        loss = (1 - smoothing) * plain + smoothing * spread
        ctx.mark_non_differentiable(plain)
        return loss, plain

    @staticmethod
    def backward(ctx: Any, scale: Tensor, _: Tensor) -> tuple[Tensor, None, None, None]:
        log_probabilities, labels, shares = ctx.saved_tensors
        gradient = log_probabilities.exp_().sub_(ctx.smoothing / log_probabilities.shape[1])
        gradient.scatter_add_(1, labels, shares * (ctx.smoothing - 1))
        return gradient.mul_(scale).to(ctx.dtype), None, None, None


def smoothed_cross_entropy(
    logits: Tensor, labels: Tensor, smoothing: float, shares: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The summed fp32 loss of logits [N, classes] with label smoothing, and without.

    The labels are [N], or [N, K] with their `shares`.
    """
    if shares is None and not smoothing:  # torch's own takes a third of the launches
        loss = F.cross_entropy(logits.float(), labels, reduction="sum")
        return loss, loss.detach()
    if shares is None:
        labels, shares = labels[:, None], torch.ones(len(labels), 1, device=logits.device)
    return _SmoothedCrossEntropy.apply(logits, labels, shares, smoothing)  # type: ignore[no-any-return]
