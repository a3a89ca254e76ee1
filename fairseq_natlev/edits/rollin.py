"""The states that dual-policy learning trains the insertion heads on, with the expert's labels."""

from typing import NamedTuple

from torch import Tensor

from .operations import delete_tokens, rank_within_run, words
from .oracle import oracle_actions
from .randomness import SentenceRandom


class InsertionLabels(NamedTuple):
    state: Tensor
    """[B, N]: what the placeholder head reads."""
    counts: Tensor
    """[B, N-1]: its labels."""
    completed: Tensor
    """[B, M]: the state after the expert's insertions."""
    inserted: Tensor
    """bool [B, M]: where `completed` has placeholders before they are filled."""
    capped_gaps: Tensor
    """How many gaps wanted more than K_max tokens."""


def drop_random_share(target: Tensor, random: SentenceRandom) -> Tensor:
    """Drop from none to all of each target's words, every number equally often."""
    droppable = words(target)
    counts = (random.uniform("share")[:, 0] * (droppable.sum(1) + 1)).long()
    return delete_tokens(target, random.choose("drop", droppable, counts))


def insertion_labels(start: Tensor, target: Tensor, max_insertions: int) -> InsertionLabels:
    """Apply the expert's deletions to `start` and label what is left to insert."""
    actions = oracle_actions(start, target)
    # A gap over the limit gets its first tokens, so that label and input agree.
    surplus = rank_within_run(actions.inserted) > max_insertions
    return InsertionLabels(
        state=delete_tokens(start, actions.delete),
        counts=actions.placeholders.clamp(max=max_insertions),
        completed=delete_tokens(target, surplus),
        inserted=delete_tokens(actions.inserted, surplus, filler=False),
        capped_gaps=(actions.placeholders > max_insertions).sum(),
    )
