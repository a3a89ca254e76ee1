"""The one rule for when a teacher's text loops, in distillation and in verifying."""

from collections.abc import Sequence
from typing import NamedTuple

_FEWEST_COPIES = 4
_FEWEST_TOKENS = 12
# To drop a pair from a training text does less harm than to cut a translation.
_FEWEST_TOKENS_TO_DROP = 8
# A translation may spell a source's repeats in more tokens.
_SLACK = 2


class Repeat(NamedTuple):
    """Copies of one stretch in a row."""

    period: int
    length: int


def final_repeat(tokens: Sequence[int], fewest: int = _FEWEST_TOKENS) -> Repeat:
    """The repeat that the tokens end with. Its length is 0 if it is too short to count."""
    if len(tokens) < fewest or tokens.count(tokens[-1]) < _FEWEST_COPIES:  # nearly always
        return Repeat(0, 0)
    for period in range(1, len(tokens) // _FEWEST_COPIES + 1):
        length = period
        while length < len(tokens) and tokens[-1 - length] == tokens[-1 - length + period]:
            length += 1
        if length >= max(_FEWEST_COPIES * period, fewest):
            return Repeat(period, length)
    return Repeat(0, 0)


def looping_tokens(
    tokens: Sequence[int], source: Sequence[int], fewest: int = _FEWEST_TOKENS
) -> int:
    """How many of the last tokens are a loop that the source does not explain."""
    period, length = final_repeat(tokens, fewest)
    if not length:
        return 0
    of_source = max(final_repeat(source[:end], fewest).length for end in range(len(source) + 1))
    return length - max(period, of_source) if length > _SLACK * of_source else 0


def has_a_loop(tokens: Sequence[int], source: Sequence[int]) -> bool:
    ends = range(_FEWEST_TOKENS_TO_DROP, len(tokens) + 1)
    return any(looping_tokens(tokens[:end], source, _FEWEST_TOKENS_TO_DROP) for end in ends)


def ends_in_a_repeat(tokens: Sequence[int], source: Sequence[int]) -> bool:
    """Whether the text stops there though its source goes on. A final stop does not count."""

    def ends_so(side: Sequence[int]) -> bool:
        return bool(final_repeat(side).length or final_repeat(side[:-1]).length)

    return ends_so(tokens) and not ends_so(source)
