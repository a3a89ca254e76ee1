"""One-pass decoding: argmax, average and noisy parallel decoding (NPD)."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..edits.randomness import sample_classes
from ..errors import NatlevError
from ..models import FertilityModel
from ..models.base import Encoded
from ..models.fertility import expected_plans
from ..modules import Layout
from ..modules.scoring import best_classes, mixture
from ..options import spelling
from .base import TOKENS_PER_PASS, Generator, Hypothesis, Request, TokenStep, best_distinct, rescore

_SAMPLES_PER_DRAW = 256


class _Candidate(NamedTuple):
    row: int
    copies: tuple[int, ...]
    cut: bool


class FertilityGenerator(Generator[FertilityModel]):
    must_agree = ("uniform_copy", "max_fertility")

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        if self.options.fertility_decoding == "npd" and self.teacher is None:
            raise NatlevError("--fertility-decoding npd needs a --teacher to choose the winner")
        if self.options.eos_penalty and self.models[0].cfg.uniform_copy:
            raise NatlevError(f"{spelling('eos_penalty')} does not apply to --uniform-copy")

    def _search(self, requests: Sequence[Request], trace: bool) -> list[list[Hypothesis]]:
        if any(request.draft or request.terms or request.prefix for request in requests):
            raise NatlevError("drafts, terms and prefixes need a Levenshtein model")
        sources = [request.source for request in requests]
        encoded = [model.encode(sources) for model in self.models]
        reading = self.teacher.read(sources) if self.teacher else None
        ranked: list[list[Hypothesis]] = [[] for _ in requests]
        for candidates in _passes(self._candidates(requests, encoded), encoded[0].layout):
            # Different fertilities often give one output, which the teacher need score only once.
            distinct: dict[tuple[int, ...], Hypothesis] = {}
            for candidate, found in zip(
                candidates, self._decode(candidates, encoded, trace), strict=True
            ):
                distinct.setdefault((candidate.row, *found.tokens), found)
            rows, hypotheses = [key[0] for key in distinct], list(distinct.values())
            if reading is not None:
                rescore(reading, rows, hypotheses)
            for row, hypothesis in zip(rows, hypotheses, strict=True):
                ranked[row].append(hypothesis)
            for row in set(rows):
                if len(ranked[row]) > 1:
                    ranked[row] = best_distinct(ranked[row], self.options.nbest)
        return ranked

    def _candidates(
        self, requests: Sequence[Request], encoded: list[Encoded]
    ) -> Iterator[_Candidate]:
        """Each sentence's distinct decoder inputs, made as they are needed."""
        options, model = self.options, self.models[0]
        logits = mixture([m.plan_logits(e) for m, e in zip(self.models, encoded, strict=True)])
        logits = logits.float().cpu()
        if options.eos_penalty:
            logits[..., 0] -= options.eos_penalty
        choose = expected_plans if options.fertility_decoding == "average" else best_classes
        for row, (request, first) in enumerate(zip(requests, choose(logits).tolist(), strict=True)):
            source, own_logits, limit = (
                request.source,
                logits[row],
                max(1, self._length_limit(request)),
            )
            seen = set()
            for plan in itertools.chain([first], self._samples(source, own_logits)):
                copies = model.copies(plan, source, own_logits)
                if (allowed := tuple(copies[:limit])) not in seen:
                    seen.add(allowed)
                    yield _Candidate(row, allowed, len(copies) > limit)

    def _samples(self, source: Sequence[int], logits: Tensor) -> Iterator[list[int]]:
        """They depend on the seed and the sentence alone. More samples begin with the fewer."""
        options = self.options
        if options.fertility_decoding != "npd":
            return
        logits = logits[: self.models[0].plan_length(source)] / options.temperature
        random = np.random.default_rng([options.seed, *source])
        for done in range(1, options.npd_samples, _SAMPLES_PER_DRAW):
            shape = (min(_SAMPLES_PER_DRAW, options.npd_samples - done), len(logits))
            uniforms = torch.from_numpy(random.random(shape, np.float32).T.copy())
            yield from sample_classes(logits, uniforms).T.tolist()

    def _decode(
        self, candidates: Sequence[_Candidate], encoded: list[Encoded], trace: bool
    ) -> Iterator[Hypothesis]:
        rows, copies = [c.row for c in candidates], [c.copies for c in candidates]
        states = [
            model.decode(source, rows, *model.decoder_input(source, rows, copies))
            for model, source in zip(self.models, encoded, strict=True)
        ]
        all_tokens, all_scores = self._best_words(states)
        end = 0
        for candidate in candidates:
            start, end = end, end + len(candidate.copies)
            tokens, scores = all_tokens[start:end], all_scores[start:end]
            repeats = [False, *(left == right for left, right in itertools.pairwise(tokens))]
            steps = []
            if trace:
                source, counts = encoded[0].sources[candidate.row], Counter(candidate.copies)
                steps.append(
                    TokenStep(1, "fertility", source, [counts[p] for p in range(len(source))])
                )
                steps.append(TokenStep(1, "fill", tokens, [1] * len(tokens)))
            if self.options.collapse_repeats and True in repeats:
                if trace:
                    steps.append(TokenStep(1, "delete", tokens, [*map(int, repeats)]))
                kept = [place for place, repeat in enumerate(repeats) if not repeat]
                tokens, scores = [tokens[p] for p in kept], [scores[p] for p in kept]
            yield Hypothesis(tokens, [*scores, 0.0], 1, True, candidate.cut, steps)


def _passes(candidates: Iterator[_Candidate], sources: Layout) -> Iterator[list[_Candidate]]:
    """One pass if there is a candidate for each source, and bounded ones for any more."""
    budget = max(TOKENS_PER_PASS, 2 * sources.rows * sources.width)
    batch: list[_Candidate] = []
    width = sources.width  # a row also holds its source's keys and values
    for candidate in candidates:
        if batch and (len(batch) + 1) * max(width, len(candidate.copies)) > budget:
            yield batch
            batch, width = [], sources.width
        batch.append(candidate)
        width = max(width, len(candidate.copies))
    yield batch
