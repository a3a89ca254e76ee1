"""Random numbers that belong to a sentence, whatever batch or worker it falls in."""

import zlib

import torch
from torch import Tensor

# The constants of SplitMix64 (Steele, Lea and Flood 2014), as signed integers.
_STEP = 0x9E3779B97F4A7C15 - (1 << 64)
_MULTIPLIERS = (0xBF58476D1CE4E5B9 - (1 << 64), 0x94D049BB133111EB - (1 << 64))


def _shift_right(bits: Tensor, places: int) -> Tensor:
    return (bits >> places) & ((1 << (64 - places)) - 1)


def mix(bits: Tensor) -> Tensor:
    bits = (bits ^ _shift_right(bits, 30)) * _MULTIPLIERS[0]
    bits = (bits ^ _shift_right(bits, 27)) * _MULTIPLIERS[1]
    return bits ^ _shift_right(bits, 31)


class SentenceRandom:
    """A counter-based generator: each number is a hash of a sentence's key, a purpose and a place.

    fairseq gives every worker one seed, so torch's generator would repeat the same draws on each,
    and would make them depend on how a batch is split.
    """

    def __init__(self, keys: Tensor) -> None:
        self.keys = keys

    @classmethod
    def for_update(cls, sentence_ids: Tensor, seed: int, update: int) -> "SentenceRandom":
        return cls(mix(mix(mix(sentence_ids * _STEP) + seed) + update))

    def uniform(self, purpose: str, width: int = 1) -> Tensor:
        """float [B, width] in [0, 1). A wider draw starts with the narrower one."""
        start = mix(self.keys + zlib.crc32(purpose.encode()))
        places = torch.arange(1, width + 1, device=start.device)
        return _shift_right(mix(start[:, None] + places * _STEP), 40).float() / (1 << 24)

    def chance(self, purpose: str, probability: float) -> Tensor:
        """bool [B]."""
        if probability == 0:  # most extensions are off
            return torch.zeros_like(self.keys, dtype=torch.bool)
        return self.uniform(purpose)[:, 0] < probability

    def choose(self, purpose: str, eligible: Tensor, counts: Tensor) -> Tensor:
        """bool [B, N]: `counts[b]` of each row's eligible positions, picked evenly."""
        return self.ranks(purpose, eligible) < counts[:, None]

    def ranks(self, purpose: str, eligible: Tensor) -> Tensor:
        """int64 [B, N]: a random order of each row's eligible positions. The others rank at N."""
        scores = self.uniform(purpose, eligible.shape[1]).masked_fill(~eligible, 2)
        order = scores.argsort(dim=1, stable=True).argsort(1)
        return order.masked_fill(~eligible, eligible.shape[1])


def sample_classes(logits: Tensor, uniforms: Tensor) -> Tensor:
    """int64 [..., S]: a class of `logits` [..., C] for each of `uniforms` [..., S]."""
    cumulative = logits.softmax(-1, dtype=torch.float32).cumsum_(-1)
    drawn = torch.searchsorted(cumulative, uniforms * cumulative[..., -1:], right=True)
    return drawn.clamp_(max=logits.shape[-1] - 1)
