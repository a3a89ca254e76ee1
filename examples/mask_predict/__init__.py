"""Mask-predict (Ghazvininejad, Levy, Liu and Zettlemoyer 2019), as a plugin with its own decoding.

    fairseq-train DATA --user-dir examples/mask_predict --task natlev_levenshtein \\
        --arch mask_predict_tiny --criterion mask_predict ...
    fairseq-generate DATA --user-dir examples/mask_predict --task natlev_levenshtein \\
        --path checkpoint_last.pt --mask-iterations 4 --iter-decode-with-beam 5
    natlev export DATA --user-dir examples/mask_predict --path checkpoint_last.pt --destdir MODEL
    natlev translate MODEL --user-dir examples/mask_predict --mask-iterations 4 --candidates 5

It needs two parts of LevT's network. The placeholder is its mask. And where the paper reads the
length from a token in the encoder, it asks how many placeholders the empty sequence needs.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch.nn.functional as F
from fairseq.criterions import register_criterion
from torch import Tensor

from fairseq_natlev.backends.base import Encoding
from fairseq_natlev.criterions.base import Log, NatlevCriterion
from fairseq_natlev.criterions.config import CriterionConfig
from fairseq_natlev.edits.operations import empty_sequences, words
from fairseq_natlev.edits.randomness import SentenceRandom
from fairseq_natlev.generators import Generator, Hypothesis, Request
from fairseq_natlev.generators.base import best_distinct, spans
from fairseq_natlev.messages import NatlevError
from fairseq_natlev.models import LevenshteinModel, register_with_sizes
from fairseq_natlev.modules.network import Encoded
from fairseq_natlev.modules.scoring import Prediction
from fairseq_natlev.options import DecodingOptions, option, register_options
from fairseq_natlev.symbols import BOS, EOS, FIRST_WORD


@register_options
@dataclass(frozen=True)
class MaskPredictOptions(DecodingOptions):
    mask_iterations: int = option(10, "passes of mask-predict", (1, 1000))


class Candidate(NamedTuple):
    """One length for the source in `row`."""

    row: int
    tokens: np.ndarray
    scores: np.ndarray
    """Each token's log-probability when it was last predicted."""


class MaskPredict(Generator):
    options_class = MaskPredictOptions
    options: MaskPredictOptions

    def decode(
        self, requests: Sequence[Request], encoding: Encoding, trace: bool
    ) -> list[list[Hypothesis]]:
        """Section 3: each pass predicts anew the tokens that are least sure, ever fewer of them."""
        if any(request.draft or request.terms or request.prefix for request in requests):
            raise NatlevError("mask-predict takes no drafts, terms or prefixes")
        candidates = self.empty_candidates(requests, encoding)
        passes = self.options.mask_iterations
        for done in range(passes):
            counts = (len(c.tokens) * (passes - done) // passes for c in candidates)
            masks = [
                np.sort(c.scores.argsort()[:n]) for c, n in zip(candidates, counts, strict=True)
            ]
            self.predict(candidates, masks, encoding)
        ranked: list[list[Hypothesis]] = [[] for _ in requests]
        for row, tokens, scores in candidates:
            # With their mean as the score of </s>, candidates rank by that mean, as in the paper.
            token_scores = [*scores.tolist(), float(scores.mean())]
            ranked[row].append(Hypothesis(tokens.tolist(), token_scores, passes))
        return [best_distinct(hypotheses, self.options.nbest) for hypotheses in ranked]

    def empty_candidates(self, requests: Sequence[Request], encoding: Encoding) -> list[Candidate]:
        """Section 3.3: one for each of a source's likeliest lengths."""
        rows = range(len(requests))
        empty = [[BOS, EOS]] * len(requests)
        _, gap_logits = self.backend.edit_pass(encoding, rows, empty, "placeholder")
        candidates = []
        # Every second gap lies between two sequences.
        for row, request, logits in zip(rows, requests, gap_logits[::2], strict=True):
            allowed = logits[1 : 1 + max(1, self.length_limit(request))]
            for length in 1 + (-allowed).argsort()[: self.options.candidates]:
                candidates.append(Candidate(row, np.zeros(length, int), np.zeros(length)))
        return candidates

    def predict(
        self, candidates: list[Candidate], masks: list[np.ndarray], encoding: Encoding
    ) -> None:
        """One pass. `masks` has each candidate's places to predict."""
        sequences = []
        places = []
        start = 0
        for candidate, mask in zip(candidates, masks, strict=True):
            candidate.tokens[mask] = self.backend.info.target_size
            sequences.append([BOS, *candidate.tokens.tolist(), EOS])
            places += (start + 1 + mask).tolist()
            start += len(sequences[-1])
        if not places:
            return
        states = self.backend.fill_pass(encoding, [c.row for c in candidates], sequences, places)
        best = self.best_tokens(states, len(places))
        for candidate, mask, part in zip(candidates, masks, spans(map(len, masks)), strict=True):
            candidate.tokens[mask] = best.classes[part, 0]
            candidate.scores[mask] = best.scores[part, 0]


class MaskedOutput(NamedTuple):
    length: Prediction
    token: Prediction


class ConditionalMaskedModel(LevenshteinModel):
    generator_class = MaskPredict

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        # Nothing is deleted, and several workers would wait for this head's gradient.
        self.deletion_head.requires_grad_(False)

    def imitate(  # type: ignore[override]
        self, encoded: Encoded, target: Tensor, random: SentenceRandom, draft: Any, **sides: Any
    ) -> MaskedOutput:
        """Section 2.2: from one to all of the target's tokens are masked, and predicted."""
        target = F.pad(target.cpu(), (1, 0), value=BOS)
        lengths = words(target).sum(1)
        counts = 1 + (random.uniform("mask count")[:, 0] * lengths).long()
        is_masked = random.choose("masks", words(target), counts)
        masked = target.masked_fill(is_masked, self.placeholder)
        token_logits = self.words_at_placeholders(masked, encoded.source_cache)
        length_logits = self.counts_at_gaps(empty_sequences(target), encoded.source_cache)
        return MaskedOutput(
            Prediction(length_logits, lengths.clamp(max=self.cfg.max_insertions).to(self.device)),
            Prediction(token_logits, (target[is_masked] - FIRST_WORD).to(self.device)),
        )


register_with_sizes(ConditionalMaskedModel, "mask_predict")


@register_criterion("mask_predict", dataclass=CriterionConfig)
class MaskPredictCriterion(NatlevCriterion):
    kind = "levenshtein"
    heads = ("length", "token")
    counters = ()

    def loss(self, output: MaskedOutput, log: Log) -> Tensor:
        length = self.head_loss("length", output.length, log)
        return length + self.head_loss("token", output.token, log, self.cfg.label_smoothing)
