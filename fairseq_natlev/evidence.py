"""What the heads of a one-pass editor know of each token. Training and decoding share it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .batches import Floats, Packing, Sentences, flatten
from .symbols import BLANK, EOS, FIRST_WORD, PAD

AHEAD = 5
WINDOW = 5
"""The next tokens that the reader scores after each token, and the tokens in a convolution."""
_BOUNDARY_BITS = np.array([1, 2, 4, 8], np.uint8)
EVIDENCE = 2 * AHEAD + 2 * len(_BOUNDARY_BITS) + 8
FAR_BEHIND = 5.0
"""The second best token need not be found if it is further behind."""
_LONGEST_REPEAT = 10
_TIE = 1e-4


class Reading(NamedTuple):
    """A reader's pass over sequences that stand end to end."""

    states: Any
    classes: NDArray[np.int32]
    """[T, 2]: its best two for the next token."""
    scores: Floats
    """[T, 2]: their log-probabilities."""
    margins: Floats
    """[T, AHEAD]: how far each of the next tokens is behind the best."""


class Evidence(NamedTuple):
    states: Any
    evidence: Floats
    """[T, EVIDENCE]."""
    windows: NDArray[np.int64]
    """[T, WINDOW]."""
    fills: NDArray[np.int32]
    """[T]: the token that the reader would put after each, or PAD."""
    scores: Floats
    """[T]: its log-probability."""


def _around(sequences: Sentences, offsets: NDArray[np.int64]) -> NDArray[np.int64]:
    """[T, offsets]: the places at those distances from each token, kept within its sequence."""
    packing = Packing([*map(len, sequences)])
    starts, lengths = (side.repeat(packing.lengths) for side in (packing.starts, packing.lengths))
    return starts[:, None] + (packing.positions[:, None] + offsets).clip(0, lengths[:, None] - 1)


def classes_ahead(sequences: Sentences) -> NDArray[np.int64]:
    """[T, AHEAD]. The reader writes the blank for </s>."""
    tokens = flatten(sequences)[_around(sequences, np.arange(1, AHEAD + 1))]
    return np.where(tokens <= EOS, BLANK, tokens) - FIRST_WORD


def repeats(tokens: Sequence[int]) -> NDArray[np.bool_]:
    """[N, 2]: whether a token is in the first or the second of two equal stretches in a row."""
    found = np.zeros((len(tokens), 2), bool)
    own = list(tokens)
    for start, token in enumerate(own):
        for second in range(start + 1, min(start + 1 + _LONGEST_REPEAT, len(own))):
            end = 2 * second - start
            if own[second] == token and own[start:second] == own[second:end]:
                found[start:second, 0] = found[second:end, 1] = True
    return found


def gather_evidence(
    reading: Reading, sequences: Sentences, are_own: Sequence[bool], boundaries: NDArray[np.uint8]
) -> Evidence:
    """`are_own` says which sequences began as a first pass. `boundaries` are the tokens' flags."""
    tokens = flatten(sequences)
    best = reading.classes[:, 0] + FIRST_WORD
    lead = (reading.scores[:, 0] - reading.scores[:, 1]).clip(max=FAR_BEHIND)
    margins = reading.margins.clip(min=0)
    columns = [
        np.log1p(margins),
        margins < _TIE,
        reading.scores[:, 0],
        np.log1p(lead),
        np.concatenate([*map(repeats, sequences)]),
        boundaries[tokens, None] & _BOUNDARY_BITS > 0,
        boundaries[best, None] & _BOUNDARY_BITS > 0,
        best == BLANK,
        tokens == EOS,
        tokens < EOS,
        np.repeat(are_own, [*map(len, sequences)]),
    ]
    # The letters that the teacher lacks all have one score, so it cannot say which it wants.
    fills = np.where((best == BLANK) | (lead < _TIE), PAD, best).astype(np.int32)
    windows = _around(sequences, np.arange(WINDOW) - WINDOW // 2)
    evidence = np.column_stack(columns).astype(np.float32)
    return Evidence(reading.states, evidence, windows, fills, reading.scores[:, 0])
