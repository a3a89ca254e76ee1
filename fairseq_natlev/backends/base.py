"""What a generator asks of a model."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from ..batches import Floats, Sentences, log_softmax
from ..evidence import FAR_BEHIND, Reading, classes_ahead
from ..formats.manifests import ModelInfo
from ..symbols import EOS
from . import native

Encoding = Any
"""A batch of sources, in the back end's own form."""
States = Any
"""A pass's output for N positions, in the back end's own form."""


class Restrictions(NamedTuple):
    unknown_penalty: float = 0.0
    bans: NDArray[np.uint8] | None = None
    """[N]: a row gets no class whose boundary has one of these bits."""
    boundaries: NDArray[np.uint8] | None = None
    """[classes]."""
    margin: float = math.inf
    """Classes that are further behind the best need not be found."""


class Shortlist:
    """A sentence's classes are the frequent ones, and a row of translations for each token."""

    def __init__(self, frequent: NDArray[np.bool_], translations: NDArray[np.int32]) -> None:
        self.frequent = frequent
        self.translations = translations
        addresses = map(native.address, (frequent, translations))
        self.native = native.Shortlist(*addresses, len(frequent), translations.shape[1])

    def classes(self, source: Sequence[int]) -> NDArray[np.int64]:
        listed = self.frequent.copy()
        listed[self.translations.take(source, 0)] = True
        return listed.nonzero()[0]


class Choices(NamedTuple):
    """Each [N, count], best first."""

    classes: NDArray[np.int32]
    scores: Floats

    @classmethod
    def empty(cls, rows: int, count: int) -> "Choices":
        return cls(np.empty((rows, count), np.int32), np.empty((rows, count), np.float32))

    @classmethod
    def joined(cls, parts: Sequence["Choices"]) -> "Choices":
        if len(parts) == 1:
            return parts[0]
        sides: Any = zip(*parts, strict=True)
        return cls(*map(np.concatenate, sides))


class Backend:
    """`rows` says which source of the encoding each sequence belongs to."""

    info: ModelInfo
    models: Sequence[Any] = ()
    """The torch modules, if it has any."""
    tokens_at_once = 16_384
    """Padded tokens in a batch, so that a few long sentences cannot exhaust memory."""
    rows_at_once = 96
    """Positions whose logits are made together. So many stay in a CPU's cache."""

    def encode(self, sources: Sentences) -> Encoding:
        raise NotImplementedError

    def encoder_states(self, encoding: Encoding, row: int) -> States | None:
        """One source's, for a teacher that has the same encoder."""
        return None

    def plan_logits(self, encoding: Encoding) -> Floats:
        """[B, S, classes]: each source token's fertility, or with uniform copy the length."""
        raise NotImplementedError

    def copy_pass(self, encoding: Encoding, rows: Sequence[int], copies: Sentences) -> States:
        raise NotImplementedError

    def fill_pass(
        self, encoding: Encoding, rows: Sequence[int], sequences: Sentences, places: Sequence[int]
    ) -> States:
        raise NotImplementedError

    def edit_pass(
        self, encoding: Encoding, rows: Sequence[int], sequences: Sentences, head: str
    ) -> tuple[Floats, Floats]:
        """Deletion logits [T, 2] and gap logits [T - 1, K + 1], from the layers of `head`."""
        raise NotImplementedError

    def reader_states(
        self, encoding: Encoding, rows: Sequence[int], sequences: Sentences
    ) -> States:
        """This and the next three are for a model with `--one-pass-edits`."""
        raise NotImplementedError

    def reader_logits(self, states: States) -> Any:
        raise NotImplementedError

    def reader_pass(self, encoding: Encoding, rows: Sequence[int], sequences: Sentences) -> Reading:
        states = self.reader_states(encoding, rows, sequences)
        ahead = classes_ahead(sequences)
        parts = []
        margins = []
        for start in range(0, len(ahead), self.rows_at_once):
            block = slice(start, start + self.rows_at_once)
            logits = self.reader_logits(states[block])
            parts.append(self.top_k(logits, 2, Restrictions(margin=FAR_BEHIND)))
            classes = np.column_stack([parts[-1].classes[:, 0], ahead[block]])
            found = np.array(logits[np.arange(len(classes))[:, None], classes].tolist(), np.float32)
            margins.append(found[:, :1] - found[:, 1:])
        return Reading(states, *Choices.joined(parts), np.concatenate(margins))

    def edit_logits(self, states: States, evidence: Floats, windows: NDArray[np.int64]) -> Floats:
        """[T, 4]: keep or delete each token, and then insert nothing after it or one token."""
        raise NotImplementedError

    def attention(self, encoding: Encoding, sequence: Sequence[int], are_copies: bool) -> Floats:
        """[layers, T, S]: how a sequence attends to the first source, with its <s> and </s>."""
        raise NotImplementedError

    def word_logits(
        self, states: States, block: Any, classes: NDArray[np.int64] | None = None
    ) -> Any:
        """For `top_k`: of all the classes, or of the given ones. `block` indexes the states."""
        raise NotImplementedError

    def mixture(self, logits: Sequence[Any]) -> Any:
        """Logits of the mean of several distributions."""
        return mixture(logits)

    def top_k(self, logits: Any, count: int, restrictions: Restrictions) -> Choices:
        best = Choices.empty(len(logits), count)
        penalty, bans, boundaries, margin = restrictions
        arrays = map(native.address, (bans, boundaries, *best))
        library = native.library()
        library.natlev_best(native.address(logits), *logits.shape, count, penalty, margin, *arrays)
        return best

    def best_listed(
        self,
        states: States,
        lengths: Sequence[int],
        sources: Sentences,
        shortlist: Shortlist,
        count: int,
        restrictions: Restrictions,
    ) -> Choices:
        """Like `top_k`, where each sentence's positions score only its source's shortlist."""
        parts = []
        start = 0
        for length, source in zip(lengths, sources, strict=True):
            classes = shortlist.classes(source)
            logits = self.word_logits(states, slice(start, start + length), classes)
            best = self.top_k(logits, count, restrictions)
            parts.append(Choices(classes.astype(np.int32).take(best.classes), best.scores))
            start += length
        return Choices.joined(parts)


class ScoredSources:
    """A batch of sources that a teacher has encoded, ready to score outputs for any of them."""

    rows_at_once = 96

    def states(self, rows: Sequence[int], outputs: Sentences) -> States:
        """The decoder's, after its start token and after each token of the outputs."""
        raise NotImplementedError

    def log_probabilities(self, states: States, labels: list[int]) -> list[float]:
        raise NotImplementedError

    def token_scores(self, rows: Sequence[int], outputs: Sentences) -> list[list[float]]:
        """The log-probability of each output's tokens and of its </s>."""
        states = self.states(rows, outputs)
        size = self.rows_at_once
        labels = [token for output in outputs for token in (*output, EOS)]
        blocks = (slice(start, start + size) for start in range(0, len(labels), size))
        scores = (
            s for block in blocks for s in self.log_probabilities(states[block], labels[block])
        )
        return [list(itertools.islice(scores, len(output) + 1)) for output in outputs]


class Scorer(Protocol):
    """An autoregressive teacher that ranks candidates."""

    @property
    def limits(self) -> tuple[int, int]:
        """The most source and target tokens, without </s>."""

    def read(self, sources: Sentences) -> ScoredSources: ...


Verdict = tuple[int, float, float]
"""After a token: the teacher's best one, its log-probability, and that of the guess."""
Verdicts = list[list[Verdict]]


class Cache(Protocol):
    """A teacher's keys and values for the texts that it is writing."""

    def step(
        self, inputs: Sentences, starts: Sequence[int], guesses: Sentences, margin: float
    ) -> Verdicts:
        """Reads `inputs` [B, W] from each row's position on, and forgets what stood there.

        A row's verdicts may end after a guess that is over `margin` behind the best.
        """

    def keep(self, rows: Sequence[int]) -> None: ...


class Teacher(Scorer, Protocol):
    """One that a model carries, which can also write."""

    start_token: int
    can_verify: bool
    unknown_tokens: frozenset[int]
    """Letters that the dictionary has, but which are all <unk> to the teacher."""

    least_chance: float
    """A drafted token is worth reading if it is so likely to be kept."""

    def lookahead(self, lines: int) -> int:
        """The most tokens of each draft that are worth reading in one pass."""

    def begin(self, sources: Sentences, states: Sequence[States | None]) -> Cache:
        """`states` are those of the student's encoder, where it has run."""

    def attention(self, source: Sequence[int], tokens: Sequence[int]) -> Floats:
        """[tokens, all that the encoder reads]."""


def mixture(logits: Sequence[Floats]) -> Floats:
    stacked = np.stack([log_softmax(part) for part in logits])
    peak = stacked.max(0)
    return peak + np.log(np.exp(stacked - peak).sum(0)) - np.float32(math.log(len(logits)))
