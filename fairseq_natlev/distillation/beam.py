"""Beam search in our own layers. It gives fairseq's text, with all its bookkeeping on the device.

A sentence's hypotheses are one row of a pass, so they share the source's keys and values. Their own
are never reordered: each step adds a slot for each, and a hypothesis reads its ancestors' slots.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import torch
import torch.nn.functional as F
from torch import Tensor

from ..backends.torch_steps import cached_pass, empty_past, with_room
from ..backends.torch_teacher import TorchTeacher
from ..batches import Sentences
from ..modules import to_device
from ..modules.network import ScoringNetwork, unpad
from ..symbols import EOS, PAD, UNK

# Dropping finished sentences copies the others' keys and values, so it waits for this share.
_SHARE_TO_DROP = 0.25


@dataclass
class _Beams:
    """B sentences with K hypotheses each."""

    tokens: Tensor
    """[B, K, 1 + steps], from the start token on."""
    scores: Tensor
    """[B, K]."""
    ancestors: Tensor
    """[B, K, steps * K]: 0 for the slots that a hypothesis reads, and else minus infinity."""
    ended: Tensor
    """[B]: how many hypotheses have ended."""
    best_score: Tensor
    """[B]: that of the best of those, divided by its length."""
    best: Tensor
    """[B, limit]: its tokens, padded."""

    def select(self, rows: Tensor) -> "_Beams":
        return _Beams(*(getattr(self, part.name)[rows] for part in fields(self)))

    def extend(self, log_probabilities: Tensor, length_penalty: float) -> None:
        """One step, from each hypothesis's log-probabilities [B, K, words]."""
        _, beam, words = log_probabilities.shape
        totals = log_probabilities.add_(self.scores[..., None]).flatten(1)
        # Twice the beam, so that enough go on even if each hypothesis ends.
        scores, choices = totals.topk(2 * beam)
        parents = choices // words
        tokens = choices % words
        ends = tokens == EOS
        self._end(
            scores[:, :beam].masked_fill(~ends[:, :beam], -torch.inf), parents, length_penalty
        )

        going_on = ends.to(torch.uint8).argsort(dim=1, stable=True)[:, :beam]
        parents = parents.gather(1, going_on)
        last = tokens.gather(1, going_on)[..., None]
        self.tokens = torch.cat([_of_parents(self.tokens, parents), last], 2)
        self.scores = scores.gather(1, going_on)
        self.ancestors = _of_parents(self.ancestors, parents)

    def _end(self, scores: Tensor, parents: Tensor, length_penalty: float) -> None:
        """`scores` [B, K] is finite for the best candidates that end."""
        _, beam, length = self.tokens.shape
        top, choice = scores.max(1, keepdim=True)
        normalised = top[:, 0] / length**length_penalty
        is_better = (normalised > self.best_score) & (self.ended < beam)
        written = _of_parents(self.tokens, parents.gather(1, choice))[:, 0]
        self.best[:, :length] = torch.where(is_better[:, None], written, self.best[:, :length])
        self.best_score = torch.where(is_better, normalised, self.best_score)
        self.ended += (scores > -torch.inf).sum(1)


def _of_parents(values: Tensor, parents: Tensor) -> Tensor:
    return values.gather(1, parents[..., None].expand(-1, -1, values.shape[2]))


@torch.inference_mode()
def beam_search(
    network: ScoringNetwork, sources: Sentences, beam: int, length_penalty: float, limit: int
) -> list[list[int]]:
    """Each source's best translation. One with `limit` tokens has not ended."""
    device = network.device
    count = len(sources)
    whole = source_cache = network.encode(sources).source_cache
    past = empty_past(network, count, beam * max(map(len, sources)))
    beams = _Beams(
        tokens=torch.full((count, beam, 1), network.start_token, device=device),
        scores=F.pad(torch.zeros(count, 1, device=device), (0, beam - 1), value=-torch.inf),
        ancestors=past.new_zeros(count, beam, 0),
        ended=torch.zeros(count, dtype=torch.int64, device=device),
        best_score=torch.full((count,), -torch.inf, device=device),
        best=torch.full((count, limit), PAD, device=device),
    )
    own_slots = past.new_full((beam, beam), -torch.inf).fill_diagonal_(0)
    rows = list(range(count))
    found = beams.best.clone()
    for step in range(limit):
        slots = torch.arange(step * beam, (step + 1) * beam, device=device)
        past = with_room(past, (step + 1) * beam)
        beams.ancestors = torch.cat([beams.ancestors, own_slots.expand(len(rows), -1, -1)], 2)
        last = beams.tokens[:, :, -1]
        bias = beams.ancestors[:, None]
        scores = cached_pass(network, last, slots // beam, slots, bias, past, source_cache)
        scores[:, PAD] = -torch.inf
        if step == 0:
            scores[:, EOS] = -torch.inf
        beams.extend(scores.view(len(rows), beam, -1), length_penalty)

        active = (beams.ended < beam).nonzero()[:, 0]
        if len(active) == 0:
            break
        if len(active) <= (1 - _SHARE_TO_DROP) * len(rows):
            found[to_device(rows, device)] = beams.best
            rows = [rows[row] for row in active.tolist()]
            beams = beams.select(active)
            past = past.index_select(1, active)
            source_cache = whole.select(rows)
    never_ended = beams.ended[:, None] == 0
    found[to_device(rows, device)] = beams.best.masked_fill(never_ended, UNK)
    return unpad(found)


def greedy_search(teacher: TorchTeacher, source: Sequence[int], limit: int) -> list[int]:
    """For one source, whose steps are CUDA graphs on a GPU."""
    cache = teacher.begin([source], [None])
    tokens = [teacher.network.start_token]
    for step in range(limit):
        (verdicts,) = cache.step([tokens[-1:]], [step], [[EOS]], 0)
        best = verdicts[0][0]
        if best == EOS:
            break
        tokens.append(best)
    return tokens[1:]
