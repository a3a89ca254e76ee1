"""The fertility NAT's decoding (Gu, Bradbury, Xiong, Li and Socher 2018, section 3.4).

It chooses fertilities, copies the source by them, and takes the likeliest token in each slot.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..backends.base import Backend, Choices, Encoding, Scorer, States
from ..batches import Floats, Sentences, log_softmax
from ..copies import copy_indices, least_sure_of_zero, mean_fertilities
from ..formats.tables import Tables
from ..options import GENERATOR_OPTIONS, GeneratorOptions
from .base import (
    TOKENS_PER_PASS,
    BestTokens,
    Generator,
    Hypothesis,
    Request,
    Resume,
    TokenStep,
    best_distinct,
    rescore,
    spans,
)
from .boundaries import WordBoundaries

_SAMPLES_PER_DRAW = 256


class Plan(NamedTuple):
    """One choice of fertilities for the source in `row`, as the source position of each slot."""

    row: int
    source: Sequence[int]
    copies: tuple[int, ...]
    is_cut: bool


@dataclass
class Written:
    """A plan's token and log-probability in each slot."""

    tokens: list[int]
    scores: list[float]
    kept: list[int]
    """The slots that make up the output."""
    end_score: float = 0.0
    resume: Resume | None = None


class Fertilities:
    """How many copies each source token gets, from the logits of its fertility."""

    def __init__(self, options: GeneratorOptions) -> None:
        self.options = options

    def copies(self, fertilities: list[int], source_length: int, uniform: bool) -> list[list[int]]:
        """The copy indices to try for one choice. The paper has just one."""
        return [copy_indices(fertilities, source_length, uniform)]

    def penalised(self, logits: Floats) -> Floats:
        """The paper has no penalty on fertility 0, and by default nor have we."""
        logits[..., 0] -= self.options.eos_penalty
        return logits

    def choose(self, logits: Floats) -> NDArray[np.int64]:
        """Equation 6 takes the likeliest, and equation 7 the rounded expectation."""
        if self.options.fertility_decoding == "average":
            return (mean_fertilities(logits) + 0.5).astype(np.int64)
        return logits.argmax(-1)

    def sample(self, logits: Floats, uniforms: Floats) -> NDArray[np.int64]:
        """NPD's [samples, S], from logits [S, classes] and uniform numbers [samples, S]."""
        cumulative = np.exp(log_softmax(logits / self.options.temperature)).cumsum(-1)
        drawn = (cumulative <= uniforms[..., None] * cumulative[:, -1:]).sum(-1)
        return np.minimum(drawn, logits.shape[-1] - 1)


SlotScorer = Callable[[States, Sequence[Plan]], Choices]
"""Gives the likeliest tokens in each slot."""
SlotWriter = Callable[[States, Sequence[Plan]], list[Written]]
"""Gives each plan's tokens."""


@dataclass
class AllWords:
    """A `SlotScorer` for the whole vocabulary."""

    best_tokens: BestTokens

    def __call__(self, states: States, plans: Sequence[Plan]) -> Choices:
        return self.best_tokens(states, sum(len(plan.copies) for plan in plans))


@dataclass
class LikeliestTokens:
    """The paper's `SlotWriter`: each slot takes its likeliest token, whatever the others take."""

    score: SlotScorer

    def __call__(self, states: States, plans: Sequence[Plan]) -> list[Written]:
        return as_written(self.score(states, plans), plans)


class FertilityGenerator(Generator):
    """Without `fertilities` and `write` it decodes as the paper does."""

    reads = GENERATOR_OPTIONS  # each says in its declaration which model it needs

    def __init__(
        self,
        backend: Backend,
        options: GeneratorOptions,
        boundaries: WordBoundaries,
        teacher: Scorer | None,
        tables: Tables,
        fertilities: Fertilities | None = None,
        write: SlotWriter | None = None,
    ) -> None:
        super().__init__(backend, options, boundaries, teacher, tables)
        self.fertilities = fertilities or Fertilities(options)
        self.write = write or LikeliestTokens(AllWords(self.best_tokens))

    def decode(
        self, requests: Sequence[Request], encoding: Encoding, trace: bool
    ) -> list[list[Hypothesis]]:
        sources = [request.source for request in requests]
        passes = _in_passes(self._plans(requests, encoding), sources)
        if self.teacher is None and not self.options.ranks_candidates:
            return [[found] for plans in passes for found in self._run(plans, encoding, trace)]

        # Equation 8, noisy parallel decoding (NPD): the teacher picks among the plans' outputs.
        scored = None if self.teacher is None else self.teacher.read(sources)
        ranked: list[list[Hypothesis]] = [[] for _ in requests]
        for plans in passes:
            # Different fertilities often give one output, which the teacher need score only once.
            distinct: dict[tuple[int, ...], Hypothesis] = {}
            for plan, found in zip(plans, self._run(plans, encoding, trace), strict=True):
                distinct.setdefault((plan.row, *found.tokens), found)
            rows = [key[0] for key in distinct]
            hypotheses = list(distinct.values())
            if scored is not None:
                rescore(scored, rows, hypotheses)
            for row, hypothesis in zip(rows, hypotheses, strict=True):
                ranked[row].append(hypothesis)
            for row in set(rows):
                ranked[row] = best_distinct(ranked[row], self.options.nbest)
        return ranked

    def choose_fertilities(self, logits: Floats) -> NDArray[np.int64]:
        """Hook: [B, S], from logits [B, S, classes]."""
        return self.fertilities.choose(logits)

    def choose_tokens(self, states: States, plans: Sequence[Plan]) -> list[Written]:
        """Hook: each plan's tokens, from the states of all the slots."""
        return self.write(states, plans)

    def _plans(self, requests: Sequence[Request], encoding: Encoding) -> Iterator[Plan]:
        """Each sentence's distinct plans, made as they are needed."""
        all_logits = self.fertilities.penalised(self.backend.plan_logits(encoding))
        firsts = self.choose_fertilities(all_logits).tolist()
        for row, request in enumerate(requests):
            source = request.source
            limit = max(1, self.length_limit(request))
            logits = all_logits[row, : len(source)]
            seen = set()
            choices: Iterable[list[int]] = [firsts[row]]
            if self.options.fertility_decoding == "npd":
                choices = itertools.chain(choices, self._samples(source, logits))
            uniform = self.backend.info.uniform_copy
            tried = (self.fertilities.copies(choice, len(source), uniform) for choice in choices)
            for copies in itertools.chain.from_iterable(tried):
                copies = copies or [least_sure_of_zero(logits)]
                if (allowed := tuple(copies[:limit])) not in seen:
                    seen.add(allowed)
                    yield Plan(row, source, allowed, len(copies) > limit)

    def _samples(self, source: Sequence[int], logits: Floats) -> Iterator[list[int]]:
        """They depend on the seed and the sentence alone. More samples begin with the fewer."""
        random = np.random.default_rng([self.options.seed, *source])
        for done in range(1, self.options.npd_samples, _SAMPLES_PER_DRAW):
            shape = (min(_SAMPLES_PER_DRAW, self.options.npd_samples - done), len(logits))
            uniforms = random.random(shape, np.float32)
            yield from self.fertilities.sample(logits, uniforms).tolist()

    def _run(self, plans: Sequence[Plan], encoding: Encoding, trace: bool) -> Iterator[Hypothesis]:
        """One decoder pass."""
        rows = [plan.row for plan in plans]
        copies = [plan.copies for plan in plans]
        states = self.backend.copy_pass(encoding, rows, copies)
        for plan, written in zip(plans, self.choose_tokens(states, plans), strict=True):
            yield Hypothesis(
                [written.tokens[slot] for slot in written.kept],
                [*(written.scores[slot] for slot in written.kept), written.end_score],
                iterations=1,
                hit_length_limit=plan.is_cut,
                steps=_steps(plan, written) if trace else [],
                copies=plan.copies,
                slots=written.kept,
                resume=written.resume,
            )


def as_written(choices: Choices, plans: Sequence[Plan]) -> list[Written]:
    """Each slot with its first choice."""
    tokens = choices.classes[:, 0].tolist()
    scores = choices.scores[:, 0].tolist()
    parts = spans(len(plan.copies) for plan in plans)
    return [Written(tokens[p], scores[p], list(range(p.stop - p.start))) for p in parts]


def _steps(plan: Plan, written: Written) -> list[TokenStep]:
    counts = Counter(plan.copies)
    tokens = written.tokens
    steps = [
        TokenStep(1, "fertility", plan.source, [counts[n] for n in range(len(plan.source))]),
        TokenStep(1, "fill", tokens, [1] * len(tokens)),
    ]
    dropped = [int(slot not in written.kept) for slot in range(len(tokens))]
    return [*steps, TokenStep(1, "delete", tokens, dropped)] if any(dropped) else steps


def _in_passes(plans: Iterator[Plan], sources: Sentences) -> Iterator[list[Plan]]:
    """One pass if there is a plan for each source, and passes of bounded size for any more."""
    source_width = 1 + max(map(len, sources))  # a row also holds its source's keys and values
    budget = max(TOKENS_PER_PASS, 2 * len(sources) * source_width)
    batch: list[Plan] = []
    width = source_width
    for plan in plans:
        if batch and (len(batch) + 1) * max(width, len(plan.copies)) > budget:
            yield batch
            batch = []
            width = source_width
        batch.append(plan)
        width = max(width, len(plan.copies))
    yield batch
