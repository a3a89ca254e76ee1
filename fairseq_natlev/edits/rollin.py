"""The states that dual-policy learning trains on, with the expert's labels."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from torch import Tensor

from .operations import delete_tokens, rank_within_run, words
from .oracle import Actions, oracle_actions
from .randomness import SentenceRandom

Expert = Callable[[Tensor, Tensor], Actions]

# A draft gets one of these numbers of planted errors. Many drafts need no edit.
_ERROR_COUNTS = (0, 0, 0, 1, 1, 1, 1, 2, 3, 5)
PLANTING_DRAWS = 1 + 3 * max(_ERROR_COUNTS)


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


def random_share(target: Tensor, random: SentenceRandom) -> Tensor:
    """bool [B, M]: from none to all of each target's tokens, every number equally often."""
    droppable = words(target)
    counts = (random.uniform("share")[:, 0] * (droppable.sum(1) + 1)).long()
    return random.choose("drop", droppable, counts)


def drop_random_share(target: Tensor, random: SentenceRandom) -> Tensor:
    return delete_tokens(target, random_share(target, random))


def with_errors(
    sentence: Sequence[Sequence[int]], others: Sequence[Sequence[int]], draws: Sequence[float]
) -> list[int]:
    """The tokens of a sentence's words, with a few dropped, doubled or replaced by `others`.

    `draws` are PLANTING_DRAWS uniform numbers.
    """
    changed, draw = list(sentence), iter(draws)

    def pick(count: int) -> int:
        return int(next(draw) * count)

    for _ in range(_ERROR_COUNTS[pick(len(_ERROR_COUNTS))]):
        place, other = pick(len(sentence)), others[pick(len(others))]
        changed[place] = ([], [*sentence[place]] * 2, other)[pick(3)]
    return [token for word in changed for token in word]


def insertion_labels(
    start: Tensor, target: Tensor, max_insertions: int, expert: Expert = oracle_actions
) -> InsertionLabels:
    """Apply the expert's deletions to `start` and label what is left to insert."""
    actions = expert(start, target)
    # A gap over the limit gets its first tokens, so that label and input agree.
    surplus = rank_within_run(actions.inserted) > max_insertions
    return InsertionLabels(
        state=delete_tokens(start, actions.delete),
        counts=actions.placeholders.clamp(max=max_insertions),
        completed=delete_tokens(target, surplus),
        inserted=delete_tokens(actions.inserted, surplus, filler=False),
        capped_gaps=(actions.placeholders > max_insertions).sum(),
    )
