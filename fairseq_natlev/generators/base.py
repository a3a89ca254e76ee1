"""What both generators take, give and do."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

from ..errors import NatlevError, flag
from ..models import NatlevModel
from ..modules import kernels
from ..modules.scoring import best_and_normaliser, best_classes, mixture, row_blocks
from ..options import DecodingOptions
from ..symbols import FIRST_WORD, UNK
from ..teacher import Reading, Teacher

Model = TypeVar("Model", bound=NatlevModel)

# Target tokens in one pass over candidates. It bounds memory for any number of them.
TOKENS_PER_PASS = 4096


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
    glued_unknowns: frozenset[int] = frozenset()
    """The negative ids that do not end a word."""


class TokenStep(NamedTuple):
    """See `results.Step`, which is this with text."""

    iteration: int
    action: str
    tokens: Sequence[int]
    marks: Sequence[int]


@dataclass
class Hypothesis:
    tokens: list[int]
    token_scores: list[float]
    """One more than `tokens`, for </s>. Tokens that were given and not chosen score 0."""
    iterations: int
    converged: bool = True
    hit_length_limit: bool = False
    steps: list[TokenStep] = field(default_factory=list)

    @property
    def score(self) -> float:
        return sum(self.token_scores) / len(self.token_scores)


def known(tokens: Sequence[int]) -> list[int]:
    return [UNK if token < 0 else token for token in tokens]


def rescore(reading: Reading, rows: Sequence[int], hypotheses: Sequence[Hypothesis]) -> None:
    """Replace the hypotheses' scores by the teacher's."""
    size = max(1, TOKENS_PER_PASS // max(len(h.token_scores) for h in hypotheses))
    for start in range(0, len(rows), size):
        part = hypotheses[start : start + size]
        scores = reading.token_scores(rows[start : start + size], [known(h.tokens) for h in part])
        for hypothesis, token_scores in zip(part, scores, strict=True):
            hypothesis.token_scores = token_scores


def best_distinct(hypotheses: Sequence[Hypothesis], count: int) -> list[Hypothesis]:
    distinct: dict[tuple[int, ...], Hypothesis] = {}
    for hypothesis in sorted(hypotheses, key=lambda hypothesis: -hypothesis.score):
        distinct.setdefault(tuple(hypothesis.tokens), hypothesis)
    return list(distinct.values())[:count]


class Generator(Generic[Model]):
    must_agree: tuple[str, ...] = ()
    """Settings that an ensemble's models must share."""

    def __init__(
        self,
        models: Sequence[Model],
        options: DecodingOptions,
        continuations: Sequence[bool],
        teacher: Teacher | None,
    ) -> None:
        for name in self.must_agree:
            if len({getattr(model.cfg, name) for model in models}) > 1:
                raise NatlevError(f"an ensemble's models must have the same {flag(name)}")
        if options.int8 and not (kernels.available() and models[0].output_table.is_cpu):
            raise NatlevError(
                f"--int8 needs a CPU and our kernels for it, which are {kernels.status}"
            )
        self.models, self.options, self.teacher = models, options, teacher
        self.continuations = continuations
        limits: list[Any] = [[limit - 1 for limit in model.max_positions()] for model in models]
        limits += [teacher.limits] if teacher else []
        self.source_limit, self.target_limit = map(min, zip(*limits, strict=True))

    def fits(self, request: Request) -> bool:
        given = len(request.draft) + len(request.prefix) + sum(map(len, request.terms))
        return len(request.source) <= self.source_limit and given <= self.target_limit

    @torch.inference_mode()
    def generate(self, requests: Sequence[Request], trace: bool = False) -> list[list[Hypothesis]]:
        """Ranked hypotheses for each request; an empty one if it is empty or does not fit."""
        usable = [bool(request.source) and self.fits(request) for request in requests]
        chosen = [request for request, wanted in zip(requests, usable, strict=True) if wanted]
        if self.teacher is not None:
            self.teacher.to(self.models[0].device, self.models[0].output_table.dtype)
        with kernels.precision(self.options.int8):
            results = iter(self._search(chosen, trace) if chosen else [])
        return [next(results) if wanted else [Hypothesis([], [0.0], 0)] for wanted in usable]

    def _search(self, requests: Sequence[Request], trace: bool) -> list[list[Hypothesis]]:
        raise NotImplementedError

    def _length_limit(self, request: Request) -> int:
        return self.options.length_limit(len(request.source), self.target_limit)

    def _best_words(
        self, states: Sequence[Tensor], banned: tuple[Tensor, Tensor] | None = None
    ) -> tuple[list[int], list[float]]:
        """The likeliest token and its log-probability for each model's states [N, D].

        `banned` is bool [N] and bool [words]: at those rows, those classes are not chosen.
        """
        parts = []
        for block in row_blocks(len(states[0]), self.models[0].target_size, states[0].device):
            logits = mixture(
                [m.word_logits(s[block]) for m, s in zip(self.models, states, strict=True)]
            )
            best, normaliser = best_and_normaliser(logits)
            if self.options.unkpen or banned is not None:
                logits[:, UNK - FIRST_WORD] -= self.options.unkpen
                if banned is not None:
                    logits.masked_fill_(banned[0][block, None] & banned[1], -torch.inf)
                best = best_classes(logits)[:, None]
            # In one tensor, for one trip to the host.
            parts.append(torch.cat([best, logits.gather(1, best) - normaliser], 1))
        classes, log_probabilities = (parts[0] if len(parts) == 1 else torch.cat(parts)).T.tolist()
        return [int(best) + FIRST_WORD for best in classes], log_probabilities
