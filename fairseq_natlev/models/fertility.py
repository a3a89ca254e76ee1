"""Training the fertility NAT (Gu, Bradbury, Xiong, Li and Socher 2018, arXiv 1711.02281)."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from ..edits.randomness import SentenceRandom, sample_classes
from ..errors import NatlevError
from ..generators.plans import least_sure_of_zero, plan_copies, uniform_copies
from ..modules import Layout, send, to_device
from ..modules.heads import FertilityNetwork
from ..modules.scoring import best_classes
from ..symbols import FIRST_WORD
from .base import (
    Encoded,
    HostBatch,
    NatlevModel,
    Prediction,
    Sentences,
    SoftPrediction,
    pack,
    register_with_sizes,
    unpad,
)
from .config import FertilityConfig
from .copying import fertility_labels, plan_prediction, uniform_labels
from .ctc import Alignments, spare_copies

__all__ = ["FertilityModel", "FertilityOutput", "uniform_copies"]


class Judge(Protocol):
    def __call__(self, rows: Sequence[int], outputs: Sentences) -> Tensor:
        """[T, words]: the teacher's log-probabilities at each output token, given those before."""


class Rewards(NamedTuple):
    """R, the student's expected log-probability under the teacher, for three plans. Each [B]."""

    aligned: Tensor
    """Summed over the output, at the aligner's plan. The only one with a gradient."""
    sampled: Tensor
    """For each output token, at a sampled plan."""
    expected: Tensor
    """For each output token, at the rounded expected plan."""
    sample_log_probability: Tensor


class FertilityOutput(NamedTuple):
    fertility: Prediction
    token: Prediction | SoftPrediction
    capped_fertilities: int
    rewards: Rewards | None


def expected_plans(logits: Tensor) -> Tensor:
    classes = torch.arange(logits.shape[-1], device=logits.device)
    return ((logits.softmax(-1, dtype=torch.float32) * classes).sum(-1) + 0.5).long()


@register_with_sizes
class FertilityModel(NatlevModel, FertilityNetwork):
    config_class = FertilityConfig
    cfg: FertilityConfig

    def copies(self, plan: Sequence[int], source: Sequence[int], logits: Tensor) -> list[int]:
        """Never empty."""
        copies = plan_copies(plan, len(source), self.uniform_copy)
        return copies or [least_sure_of_zero(logits[: len(source)].detach().float().cpu().numpy())]

    def forward(
        self,
        src_tokens: Tensor,
        target: Tensor,
        random: SentenceRandom,
        fertilities: Sentences | None = None,
        judge: Judge | None = None,
        on_host: HostBatch | None = None,
    ) -> FertilityOutput:
        """One training step. With a `judge` it also gives the rewards for fine-tuning."""
        if on_host is not None:
            src_tokens, target = on_host.source, on_host.target
        sources, given = unpad(src_tokens), unpad(target)
        encoded, rows = self.encode(sources), range(len(sources))
        plans, copies, targets, capped = (
            uniform_labels(sources, given)
            if fertilities is None or self.uniform_copy
            else fertility_labels(fertilities, given, self.cfg.max_fertility)
        )
        logits = self.plan_logits(encoded)
        fertility = plan_prediction(logits, plans)

        ratio = self.cfg.glancing_ratio_at(self.num_updates) if self.training else 0
        if self.cfg.spare_slots:
            if judge is not None:
                raise NatlevError("the paper's fine-tuning does not apply to --spare-slots")
            spread = self._with_spare_slots(encoded, logits, given, ratio, random)
            return FertilityOutput(fertility, spread, capped, None)

        inputs, layout = self.decoder_input(encoded, rows, copies)
        labels = pack(targets, self.device)[0]
        if ratio > 0:
            token = self._glance(encoded, inputs, layout, labels, ratio, random)
        else:
            states = self.decode(encoded, rows, inputs, layout)
            token = Prediction(self.word_logits(states), labels - FIRST_WORD)
        if judge is None:
            return FertilityOutput(fertility, token, capped, None)

        aligned = self._rewards(encoded, copies, judge, None if ratio > 0 else token.logits)
        uniforms = send(random.uniform("plan", logits.shape[1]), self.device)
        drawn = sample_classes(logits.detach(), uniforms[..., None])
        with self.as_in_decoding():
            sampled = self.mean_rewards(encoded, drawn[..., 0], logits, judge)
            expected = self.mean_rewards(encoded, expected_plans(logits), logits, judge)
        chosen = logits.log_softmax(-1, dtype=torch.float32).gather(2, drawn)[..., 0]
        lengths = to_device([len(plan) for plan in plans], self.device)
        in_plan = torch.arange(logits.shape[1], device=self.device) < lengths[:, None]
        rewards = Rewards(aligned, sampled, expected, chosen.masked_fill(~in_plan, 0).sum(1))
        return FertilityOutput(fertility, token, capped, rewards)

    def mean_rewards(self, encoded: Encoded, plans: Tensor, logits: Tensor, judge: Judge) -> Tensor:
        """[B]: R divided by the output length, for plans [B, P]."""
        entries = zip(plans.tolist(), encoded.sources, logits, strict=True)
        copies = [self.copies(*entry)[: self.cfg.max_target_positions - 1] for entry in entries]
        return self._rewards(encoded, copies, judge) / to_device(
            list(map(len, copies)), self.device
        )

    def _rewards(
        self, encoded: Encoded, copies: Sentences, judge: Judge, logits: Tensor | None = None
    ) -> Tensor:
        rows = range(len(copies))
        inputs, layout = self.decoder_input(encoded, rows, copies)
        if logits is None:
            logits = self.word_logits(self.decode(encoded, rows, inputs, layout))
        tokens = iter((best_classes(logits.detach()) + FIRST_WORD).tolist())
        outputs = [list(itertools.islice(tokens, len(entry))) for entry in copies]
        per_token = (logits.softmax(-1, dtype=torch.float32) * judge(rows, outputs)).sum(1)
        return layout.pad(per_token).sum(1)

    def _glance(
        self,
        encoded: Encoded,
        inputs: Tensor,
        layout: Layout,
        labels: Tensor,
        ratio: float,
        random: SentenceRandom,
    ) -> Prediction:
        """The prediction at the slots that are not revealed."""
        guesses = best_classes(self._logits_as_in_decoding(encoded, inputs, layout)) + FIRST_WORD
        inputs, revealed = self._reveal(inputs, layout, labels, guesses, ratio, random)
        states = self.decode(encoded, range(layout.rows), inputs, layout)
        hidden = (~revealed).nonzero()[:, 0]
        return Prediction(
            self.word_logits(states.index_select(0, hidden)),
            labels.index_select(0, hidden) - FIRST_WORD,
        )

    def _with_spare_slots(
        self,
        encoded: Encoded,
        plan_logits: Tensor,
        targets: Sentences,
        ratio: float,
        random: SentenceRandom,
    ) -> SoftPrediction:
        """Glancing reveals each slot's likeliest label (Gu and Kong 2021)."""
        rows, limit = range(len(targets)), self.cfg.max_target_positions - 1
        copies = spare_copies(plan_logits, encoded.sources, targets, self.cfg.spare_slots, limit)
        inputs, layout = self.decoder_input(encoded, rows, copies)
        alignments = Alignments(targets, layout)
        if ratio > 0:
            logits = self._logits_as_in_decoding(encoded, inputs, layout)
            labels = alignments.prediction(logits).labels + FIRST_WORD
            guesses = best_classes(logits) + FIRST_WORD
            inputs, _ = self._reveal(inputs, layout, labels, guesses, ratio, random)
        return alignments.prediction(self.word_logits(self.decode(encoded, rows, inputs, layout)))

    def _logits_as_in_decoding(self, encoded: Encoded, inputs: Tensor, layout: Layout) -> Tensor:
        with self.as_in_decoding():
            return self.word_logits(self.decode(encoded, range(layout.rows), inputs, layout))

    def _reveal(
        self,
        inputs: Tensor,
        layout: Layout,
        labels: Tensor,
        guesses: Tensor,
        ratio: float,
        random: SentenceRandom,
    ) -> tuple[Tensor, Tensor]:
        """Some of the target, more where the model errs more (Qian et al. 2021), and where."""
        counts = (layout.pad(guesses != labels).sum(1) * ratio).long()
        slots = torch.arange(layout.width) < torch.tensor(layout.lengths)[:, None]
        revealed = layout.pack(send(random.ranks("glance", slots), self.device) < counts[:, None])
        return torch.where(revealed, self.decoder.embed.look_up(labels), inputs), revealed
