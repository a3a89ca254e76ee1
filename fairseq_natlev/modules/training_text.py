"""What our extensions ask of the task while they train. The papers' models ask nothing."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ..batches import Sentences
from ..evidence import Evidence


class Boundaries(Protocol):
    @property
    def flags(self) -> NDArray[np.uint8]:
        """For each token, how it joins its neighbours."""

    def words(self, tokens: Sequence[int]) -> Sentences: ...


class TrainingText(Protocol):
    @property
    def boundaries(self) -> Boundaries: ...

    @property
    def words(self) -> Sentences:
        """The tokens of each word in a sample of the targets."""

    @property
    def seen_tokens(self) -> NDArray[np.bool_]:
        """Whether each token is the blank or in a training target."""

    @property
    def drafts_are_first_passes(self) -> bool: ...

    def first_pass(self, network: Any, sources: Sentences) -> Sentences:
        """What the network's fertility pass writes in decoding."""

    def read(
        self, network: Any, encoded: Any, rows: list[int], sequences: Sentences, are_own: list[bool]
    ) -> Evidence:
        """What a one-pass editor's reader says of the sequences in decoding."""
