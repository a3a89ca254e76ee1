"""One-pass decoding: argmax, average and noisy parallel decoding (NPD)."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..backends.base import (
    Backend,
    Choices,
    Encoding,
    Floats,
    Restrictions,
    Scorer,
    Shortlist,
    States,
)
from ..errors import NatlevError
from ..formats.tables import Tables
from ..options import DecodingOptions
from ..symbols import BLANK, DIGIT
from .base import (
    TOKENS_PER_PASS,
    Generator,
    Hypothesis,
    Request,
    as_tokens,
    best_distinct,
    rescore,
)
from .boundaries import WordBoundaries
from .copying import (
    copy_indices,
    expected_fertilities,
    least_sure_of_zero,
    mean_fertilities,
    round_fertilities,
    sample_fertilities,
    without_blanks,
)
from .hypotheses import TokenStep

_SAMPLES_PER_DRAW = 256


class _Candidate(NamedTuple):
    row: int
    source: Sequence[int]
    copies: tuple[int, ...]
    cut: bool


class FertilityGenerator(Generator):
    def __init__(
        self,
        backend: Backend,
        options: DecodingOptions,
        boundaries: WordBoundaries,
        teacher: Scorer | None,
        tables: Tables,
    ) -> None:
        super().__init__(backend, options, boundaries, teacher, tables)
        if options.fertility_decoding == "npd" and teacher is None:
            raise NatlevError("--fertility-decoding npd needs a --teacher to choose the winner")
        self.spare_slots = backend.info.spare_slots
        if self.spare_slots:
            self._restrictions = self._restrictions._replace(unknown_penalty=options.eos_penalty)
        if options.shortlist:
            if "shortlist" not in tables:
                raise NatlevError("--shortlist needs a model that was exported with it")
            self._shortlist = Shortlist(tables["frequent"], tables["shortlist"])
            self._is_rare = tables.get("rare")

    def search(
        self, requests: Sequence[Request], encoding: Encoding, trace: bool
    ) -> list[list[Hypothesis]]:
        if any(request.draft or request.terms or request.prefix for request in requests):
            raise NatlevError("drafts, terms and prefixes need a Levenshtein model")
        sources = [request.source for request in requests]
        if self.teacher is None:
            return [[found] for found in self.one_pass(requests, encoding, trace)]
        scored = self.teacher.read(sources)
        ranked: list[list[Hypothesis]] = [[] for _ in requests]
        for candidates in _passes(self._candidates(requests, encoding), sources):
            # Different fertilities often give one output, which the teacher need score only once.
            distinct: dict[tuple[int, ...], Hypothesis] = {}
            decoded = self._decode(candidates, encoding, trace)
            for candidate, found in zip(candidates, decoded, strict=True):
                distinct.setdefault((candidate.row, *found.tokens), found)
            rows, hypotheses = [key[0] for key in distinct], list(distinct.values())
            rescore(scored, rows, hypotheses)
            for row, hypothesis in zip(rows, hypotheses, strict=True):
                ranked[row].append(hypothesis)
            for row in set(rows):
                ranked[row] = best_distinct(ranked[row], self.options.nbest)
        return ranked

    def one_pass(
        self, requests: Sequence[Request], encoding: Encoding, trace: bool = False
    ) -> list[Hypothesis]:
        passes = _passes(self._candidates(requests, encoding), [r.source for r in requests])
        return [found for batch in passes for found in self._decode(batch, encoding, trace)]

    def _attention(self, encoding: Encoding, request: Request, found: Hypothesis) -> Floats:
        layers = self.backend.attention(encoding, found.copies, are_copies=True)
        return layers.mean(0)[list(found.slots)]

    def _candidates(self, requests: Sequence[Request], encoding: Encoding) -> Iterator[_Candidate]:
        """Each sentence's distinct decoder inputs, made as they are needed."""
        options, uniform = self.options, self.backend.info.uniform_copy
        logits = self.backend.plan_logits(encoding)
        if self.spare_slots:
            firsts = round_fertilities(mean_fertilities(logits) + self.spare_slots).tolist()
        else:
            logits[..., 0] -= options.eos_penalty
            averages = options.fertility_decoding == "average"
            firsts = (expected_fertilities(logits) if averages else logits.argmax(-1)).tolist()
        for row, request in enumerate(requests):
            source, limit = request.source, max(1, self._length_limit(request))
            choices: Iterable[list[int]] = (firsts[row],)
            if options.fertility_decoding == "npd":
                choices = itertools.chain(
                    choices, self._samples(source, logits[row, : len(source)])
                )
            seen = set()
            for fertilities in choices:
                copies = copy_indices(fertilities, len(source), uniform)
                copies = copies or [least_sure_of_zero(logits[row, : len(source)])]
                if (allowed := tuple(copies[:limit])) not in seen:
                    seen.add(allowed)
                    yield _Candidate(row, source, allowed, len(copies) > limit)

    def _samples(self, source: Sequence[int], logits: Floats) -> Iterator[list[int]]:
        """They depend on the seed and the sentence alone. More samples begin with the fewer."""
        options = self.options
        random = np.random.default_rng([options.seed, *source])
        for done in range(1, options.npd_samples, _SAMPLES_PER_DRAW):
            shape = (min(_SAMPLES_PER_DRAW, options.npd_samples - done), len(logits))
            uniforms = random.random(shape, np.float32)
            choices = sample_fertilities(logits / options.temperature, uniforms)
            yield from round_fertilities(choices + self.spare_slots).tolist()

    def _decode(
        self, candidates: Sequence[_Candidate], encoding: Encoding, trace: bool
    ) -> Iterator[Hypothesis]:
        copies = [candidate.copies for candidate in candidates]
        states = self.backend.copy_pass(encoding, [c.row for c in candidates], copies)
        lengths, sources = list(map(len, copies)), [c.source for c in candidates]
        choices, is_kept = self._choices(states, candidates), None
        if self.ngram_search is not None:
            choices, is_kept = self.ngram_search(sources, lengths, choices, bool(self.spare_slots))
        all_tokens, all_scores = choices.classes[:, 0].tolist(), choices.scores[:, 0].tolist()
        spans = itertools.pairwise(itertools.accumulate(lengths, initial=0))
        for candidate, (start, end) in zip(candidates, spans, strict=True):
            tokens, own_scores = all_tokens[start:end], all_scores[start:end]
            if is_kept is None:
                slots = self._without_repeats(tokens)
            else:
                slots = list(itertools.compress(range(end - start), is_kept[start:end]))
            if not slots:
                slot, tokens[slot], own_scores[slot] = self._likeliest_word(states, start, end)
                slots = [slot]
            kept_scores, unused = [own_scores[slot] for slot in slots], 0.0
            if self.spare_slots:
                # Doubt about a blank is doubt about a missing word, so the unused slots count too.
                unused = sum(own_scores) - sum(kept_scores)
                unused += self.options.eos_penalty * tokens.count(BLANK)
            yield Hypothesis(
                [tokens[slot] for slot in slots],
                [*kept_scores, unused],
                iterations=1,
                hit_length_limit=candidate.cut,
                steps=_steps(candidate, tokens, slots) if trace else [],
                copies=candidate.copies,
                slots=slots,
            )

    def _choices(self, states: States, candidates: Sequence[_Candidate]) -> Choices:
        lengths, sources = [len(c.copies) for c in candidates], [c.source for c in candidates]
        if not self.options.shortlist:
            return self._best_words(states, sum(lengths))
        settings = self._shortlist, self._count, self._restrictions
        choices = as_tokens(self.backend.best_listed(states, lengths, sources, *settings))
        if self._is_rare is None:
            return choices
        # The shortlist has no translations of a rare token, so its slots score every word.
        is_rare = [self._is_rare.take(c.source).take(c.copies) for c in candidates]
        slots = np.flatnonzero(np.concatenate(is_rare))
        if len(slots):
            logits = self.backend.word_logits(states, slots)
            best = as_tokens(self.backend.top_k(logits, self._count, self._restrictions))
            choices = choices._replace(scores=choices.scores.copy())  # a back end may cache them
            choices.classes[slots], choices.scores[slots] = best
        return choices

    def _likeliest_word(self, states: States, start: int, end: int) -> tuple[int, int, float]:
        """For a sentence whose slots are all blank: a slot, its token and its score."""
        logits = self.backend.word_logits(states, slice(start, end))
        tokens, scores = as_tokens(self.backend.top_k(logits, 1, Restrictions(math.inf)))
        slot = int(scores.argmax())
        return slot, int(tokens[slot, 0]), float(scores[slot, 0])

    def _without_repeats(self, tokens: list[int]) -> list[int]:
        if self.spare_slots:
            return without_blanks(tokens)
        if not self.options.collapse_repeats:
            return list(range(len(tokens)))
        return [
            slot
            for slot, token in enumerate(tokens)
            if slot == 0 or token != tokens[slot - 1] or self.boundaries(token) & DIGIT
        ]


def _steps(candidate: _Candidate, tokens: list[int], kept: list[int]) -> list[TokenStep]:
    counts, source = Counter(candidate.copies), candidate.source
    steps = [
        TokenStep(1, "fertility", source, [counts[place] for place in range(len(source))]),
        TokenStep(1, "fill", tokens, [1] * len(tokens)),
    ]
    if len(kept) < len(tokens):
        steps.append(
            TokenStep(1, "delete", tokens, [int(s not in kept) for s in range(len(tokens))])
        )
    return steps


def _passes(
    candidates: Iterator[_Candidate], sources: Sequence[Sequence[int]]
) -> Iterator[list[_Candidate]]:
    """One pass if there is a candidate for each source, and bounded ones for any more."""
    source_width = 1 + max(map(len, sources))  # a row also holds its source's keys and values
    budget = max(TOKENS_PER_PASS, 2 * len(sources) * source_width)
    batch: list[_Candidate] = []
    width = source_width
    for candidate in candidates:
        if batch and (len(batch) + 1) * max(width, len(candidate.copies)) > budget:
            yield batch
            batch, width = [], source_width
        batch.append(candidate)
        width = max(width, len(candidate.copies))
    yield batch
