"""What a generator takes and gives, and what both generators do."""

import itertools
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Indel

from ..backends.base import (
    Backend,
    Choices,
    Encoding,
    Restrictions,
    ScoredSources,
    Scorer,
    States,
    Teacher,
)
from ..batches import Floats
from ..formats.tables import Tables
from ..messages import NatlevError
from ..options import DecodingOptions, GeneratorOptions
from ..symbols import BOS, EOS, FIRST_WORD, UNK
from .boundaries import WordBoundaries


@dataclass
class Request:
    """One sentence, as ids without <s> and </s>.

    In the draft and the terms a negative id stands for a token that the dictionary lacks. The model
    reads it as <unk>, and it comes back unchanged if it is kept.
    """

    source: Sequence[int]
    draft: Sequence[int] = ()
    terms: Sequence[Sequence[int]] = ()
    prefix: Sequence[int] = ()
    """May end with </s>, and is then the whole output."""
    unknown_boundaries: Mapping[int, int] = field(default_factory=dict)
    """Each negative id's word boundary flags."""
    unknown_as: int = UNK
    """What the model reads for a negative id."""
    whole_words: bool = False
    """Whether a word of the draft is kept or deleted whole."""
    locked: Container[int] = ()
    """The places in the draft whose words are never deleted."""
    changes: Sequence[int] = ()
    """The places in the draft where a stretch that differs from its match begins or ends."""
    draft_scores: Sequence[float] = ()
    """The log-probabilities of a draft that a first pass wrote."""
    is_own_draft: bool = False
    """Whether a first pass or a drafter wrote it, and not the user."""

    @property
    def has_a_users_draft(self) -> bool:
        return bool(self.draft) and not self.is_own_draft

    def boundary(self, token: int, boundaries: WordBoundaries) -> int:
        return boundaries(token) if token >= 0 else self.unknown_boundaries[token]


class TokenStep(NamedTuple):
    """See `results.Step`, which is this with text."""

    iteration: int
    action: str
    tokens: Sequence[int]
    marks: Sequence[int]


Resume = Callable[[Sequence[int], int], tuple[list[int], list[float]]]
"""From another start of the text to at most so many tokens that follow it, and their scores."""


@dataclass
class Hypothesis:
    tokens: list[int]
    token_scores: list[float]
    """One more than `tokens`, for </s>. It holds CTC's unused slots, or doubts about a draft."""
    iterations: int
    converged: bool = True
    hit_length_limit: bool = False
    steps: list[TokenStep] = field(default_factory=list)
    copies: Sequence[int] = ()
    """Of a fertility pass: the source position of each slot."""
    slots: Sequence[int] = ()
    """Of a fertility pass: the slot of each token."""
    resume: Resume | None = None
    """Of a fertility pass with the search."""
    verified: bool = False
    """Whether the teacher wrote it. The scores are then the teacher's."""
    is_doubtful: bool = False
    """Whether the student is unsure of it, and no teacher has read it."""

    @property
    def score(self) -> float:
        return sum(self.token_scores) / len(self.token_scores)


# Target tokens in one pass over candidates. It bounds memory for any number of them.
TOKENS_PER_PASS = 4096
_OPTION_MARGIN = 5.0  # as in csrc/search.cpp
_READ_FOR_EVERY_GENERATOR = (
    *("max_len_a", "max_len_b", "unkpen", "int8"),
    *("verify", "verify_margin", "doubt_below"),
)


def known(tokens: Sequence[int], unknown: int = UNK) -> list[int]:
    return [unknown if token < 0 else token for token in tokens]


def rescore(scored: ScoredSources, rows: Sequence[int], hypotheses: Sequence[Hypothesis]) -> None:
    """Replace the hypotheses' scores by the teacher's."""
    size = max(1, TOKENS_PER_PASS // max(len(h.token_scores) for h in hypotheses))
    for start in range(0, len(rows), size):
        part = hypotheses[start : start + size]
        scores = scored.token_scores(rows[start : start + size], [known(h.tokens) for h in part])
        for hypothesis, token_scores in zip(part, scores, strict=True):
            hypothesis.token_scores = token_scores


def steps_between(iteration: int, draft: Sequence[int], tokens: Sequence[int]) -> list[TokenStep]:
    """What was taken out of the draft, and what was put in. Each is a step only if any was."""
    edits = Indel.editops(draft, tokens)
    deleted = {edit.src_pos for edit in edits if edit.tag == "delete"}
    new = {edit.dest_pos for edit in edits if edit.tag == "insert"}
    steps = [
        TokenStep(iteration, "delete", draft, [int(n in deleted) for n in range(len(draft))]),
        TokenStep(iteration, "fill", tokens, [int(n in new) for n in range(len(tokens))]),
    ]
    return [step for step in steps if any(step.marks)]


def best_distinct(hypotheses: Sequence[Hypothesis], count: int) -> list[Hypothesis]:
    distinct: dict[tuple[int, ...], Hypothesis] = {}
    for hypothesis in sorted(hypotheses, key=lambda hypothesis: -hypothesis.score):
        distinct.setdefault(tuple(hypothesis.tokens), hypothesis)
    return list(distinct.values())[:count]


def length_limits(backend: Backend, teacher: Scorer | None) -> tuple[int, int]:
    """The longest source and target that both the model and a ranking teacher can read."""
    info = backend.info
    if teacher is None:
        return info.source_limit, info.target_limit
    return min(info.source_limit, teacher.limits[0]), min(info.target_limit, teacher.limits[1])


class BestTokens:
    """The `count` likeliest tokens for each of a pass's states."""

    def __init__(
        self, backend: Backend, boundaries: WordBoundaries, unknown_penalty: float, count: int = 1
    ) -> None:
        self.backend = backend
        self.boundaries = boundaries
        self.restrictions = Restrictions(unknown_penalty, margin=_OPTION_MARGIN)
        self.count = count

    def __call__(
        self, states: States, positions: int, bans: NDArray[np.uint8] | None = None
    ) -> Choices:
        """`bans` holds, for each state, the word boundary flags to leave out."""
        parts = []
        for start in range(0, positions, self.backend.rows_at_once):
            block = slice(start, start + self.backend.rows_at_once)
            restrictions = self.restrictions
            if bans is not None:
                flags = self.boundaries.flags[FIRST_WORD:]
                restrictions = restrictions._replace(bans=bans[block], boundaries=flags)
            logits = self.backend.word_logits(states, block)
            parts.append(self.backend.top_k(logits, self.count, restrictions))
        return as_tokens(Choices.joined(parts))


class Generator:
    """Sequences live on the host as lists, and the back end only runs passes.

    A subclass writes `decode`. `teacher` ranks candidates.
    """

    verifier: Teacher | None = None
    """The teacher that verifies lines, if one does."""
    options_class: type[DecodingOptions] = DecodingOptions
    """A plugin's generator may have a subclass with options of its own."""
    reads: ClassVar[Collection[str]] = _READ_FOR_EVERY_GENERATOR
    """The options that this class obeys beyond those that `names_read_by` finds."""

    def __init__(
        self,
        backend: Backend,
        options: GeneratorOptions,
        boundaries: WordBoundaries,
        teacher: Scorer | None,
        tables: Tables,
    ) -> None:
        self.backend = backend
        self.options = options
        self.boundaries = boundaries
        self.teacher = teacher
        self.tables = tables
        self.best_tokens = BestTokens(backend, boundaries, options.unkpen)
        self.source_limit, self.target_limit = length_limits(backend, teacher)

    def names_read(self) -> frozenset[str]:
        return names_read_by(type(self))

    def check_can_start_from_nothing(self, how_to_give_drafts: str) -> None:
        if self.backend.info.needs_drafts and not self.options.from_nothing:
            raise NatlevError(
                f"this model was trained with --draft-dropout 0, so it needs {how_to_give_drafts}; "
                "--from-nothing tries without"
            )

    @property
    def models(self) -> Sequence[Any]:
        """The torch back end's networks."""
        return self.backend.models

    @property
    def tokens_at_once(self) -> int:
        """The padded source tokens that a call of `generate` should get."""
        return self.backend.tokens_at_once

    def fits(self, request: Request) -> bool:
        given = len(request.draft) + len(request.prefix) + sum(map(len, request.terms))
        return len(request.source) <= self.source_limit and given <= self.target_limit

    def generate(self, requests: Sequence[Request], trace: bool = False) -> list[list[Hypothesis]]:
        """Ranked hypotheses for each request; an empty one if it is empty or does not fit."""
        edits = self.backend.info.kind == "levenshtein"
        if not edits and any(r.draft or r.terms or r.prefix for r in requests):
            raise NatlevError("drafts, terms and prefixes need a Levenshtein model")
        usable = [bool(request.source) and self.fits(request) for request in requests]
        chosen = list(itertools.compress(requests, usable))
        results = iter(self.encode_and_decode(chosen, trace) if chosen else [])
        return [next(results) if wanted else [Hypothesis([], [0.0], 0)] for wanted in usable]

    def encode_and_decode(self, requests: Sequence[Request], trace: bool) -> list[list[Hypothesis]]:
        return self.decode(requests, self.backend.encode([r.source for r in requests]), trace)

    def decode(
        self, requests: Sequence[Request], encoding: Encoding, trace: bool
    ) -> list[list[Hypothesis]]:
        """Ranked hypotheses for each request. With `trace` they keep their steps."""
        raise NotImplementedError

    def attention(self, request: Request, found: Hypothesis) -> Floats:
        """[tokens, source]: how much each output token reads each source token.

        Localisation places tags and terms by it.
        """
        encoding = self.backend.encode([request.source])
        if found.copies:
            layers = self.backend.attention(encoding, found.copies, are_copies=True)
            weights = layers.mean(0)[list(found.slots)]
        else:
            weights = self._attention_of_placeholders(encoding, request, found)
        return weights[:, self.backend.info.source_start : -1]

    def _attention_of_placeholders(
        self, encoding: Encoding, request: Request, found: Hypothesis
    ) -> Floats:
        """Only a placeholder must find its source word, so every second token is hidden in turn."""
        tokens = np.array([BOS, *known(found.tokens, request.unknown_as), EOS])
        weights = np.zeros((len(tokens), len(request.source) + self.backend.info.source_start + 1))
        for hidden in (slice(1, -1, 2), slice(2, -1, 2)):
            sequence = tokens.copy()
            sequence[hidden] = self.backend.info.target_size
            layers = self.backend.attention(encoding, sequence.tolist(), are_copies=False)
            weights[hidden] = layers.mean(0)[hidden]
        return weights[1:-1].astype(np.float32)

    def length_limit(self, request: Request) -> int:
        return self.options.length_limit(len(request.source), self.target_limit)


class Wrapper(Generator):
    """A generator that adds to what another one does."""

    def __init__(self, inner: Generator) -> None:
        super().__init__(
            inner.backend, inner.options, inner.boundaries, inner.teacher, inner.tables
        )
        self.inner = inner
        self.options_class = inner.options_class

    def names_read(self) -> frozenset[str]:
        return self.inner.names_read()

    def attention(self, request: Request, found: Hypothesis) -> Floats:
        return self.inner.attention(request, found)


def names_read_by(kind: type[Generator]) -> frozenset[str]:
    """The attributes that its code names. Any other option, or `teacher`, is refused."""
    names = set[str]()
    for base in kind.__mro__:
        names.update(vars(base).get("reads", ()))
        for member in vars(base).values() if base is not Generator else ():
            names.update(_names_in(getattr(member, "__code__", None)))
    return frozenset(names)


def _names_in(code: Any) -> Iterator[str]:
    """Also those of its comprehensions and inner functions."""
    if isinstance(code, CodeType):
        yield from code.co_names
        for constant in code.co_consts:
            yield from _names_in(constant)


def as_tokens(choices: Choices) -> Choices:
    return Choices(choices.classes + np.int32(FIRST_WORD), choices.scores)


def spans(lengths: Iterable[int]) -> Iterator[slice]:
    """Where each of some sequences stands when they are packed end to end."""
    return itertools.starmap(slice, itertools.pairwise(itertools.accumulate(lengths, initial=0)))
