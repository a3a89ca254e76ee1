"""Training the fertility NAT (Gu, Bradbury, Xiong, Li and Socher 2018, arXiv 1711.02281)."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..edits.randomness import SentenceRandom, sample_classes
from ..errors import NatlevError
from ..generators.copying import copy_indices, least_sure_of_zero
from ..modules import Layout, send, to_device
from ..modules.heads import FertilityNetwork
from ..modules.network import Encoded, unpad
from ..utils.batching import Sentences
from .base import HostBatch, Prediction, SoftPrediction, register_with_sizes
from .config import FertilityConfig
from .fertility_pass import FertilityPass, PassOutput

TeacherScores = Callable[[Sequence[int], Sentences], Tensor]
"""From source rows and outputs to [T, words]: the teacher's log-probabilities at each token."""


class Rewards(NamedTuple):
    """R, the student's expected log-probability under the teacher. Each is [B]."""

    aligned: Tensor
    """Summed over the output, at the aligner's fertilities. The only one with a gradient."""
    sampled: Tensor
    """For each output token, at sampled fertilities."""
    expected: Tensor
    """For each output token, at the rounded expected fertilities."""
    sample_log_probability: Tensor


class FertilityOutput(NamedTuple):
    fertility: Prediction
    token: Prediction | SoftPrediction
    capped_fertilities: int
    rewards: Rewards | None


@register_with_sizes
class FertilityModel(FertilityPass, FertilityNetwork):
    config_class = FertilityConfig
    cfg: FertilityConfig

    def forward(
        self,
        src_tokens: Tensor,
        target: Tensor,
        random: SentenceRandom,
        fertilities: Sentences | None = None,
        teacher: TeacherScores | None = None,
        on_host: HostBatch | None = None,
    ) -> FertilityOutput:
        """One training step. With a `teacher` it also gives the rewards for fine-tuning."""
        if teacher is not None and self.cfg.spare_slots:
            raise NatlevError("the paper's fine-tuning does not apply to --spare-slots")
        if on_host is not None:
            src_tokens, target = on_host.source, on_host.target
        encoded = self.encode(unpad(src_tokens))
        output = self.train_pass(encoded, unpad(target), fertilities, random)
        rewards = None if teacher is None else self._all_rewards(encoded, output, random, teacher)
        return FertilityOutput(output.fertility, output.token, output.labels.capped, rewards)

    def _all_rewards(
        self, encoded: Encoded, output: PassOutput, random: SentenceRandom, teacher: TeacherScores
    ) -> Rewards:
        logits, labels = output.fertility_logits, output.labels
        has_glanced = self.training and self.cfg.glancing_ratio_at(self.num_updates)
        word_logits = (
            self.pass_logits(encoded, labels.copies) if has_glanced else output.token.logits
        )
        aligned = self._rewards(word_logits, labels.copies, teacher)

        uniforms = send(random.uniform("plan", logits.shape[1]), self.device)
        drawn = sample_classes(logits.detach(), uniforms[..., None])
        classes = torch.arange(logits.shape[-1], device=self.device)
        means = (logits.softmax(-1, dtype=torch.float32) * classes).sum(-1)
        with self.as_in_decoding():
            sampled = self.mean_rewards(encoded, drawn[..., 0], logits, teacher)
            expected = self.mean_rewards(encoded, (means + 0.5).long(), logits, teacher)

        chosen = logits.log_softmax(-1, dtype=torch.float32).gather(2, drawn)[..., 0]
        lengths = to_device(list(map(len, labels.classes)), self.device)
        is_padding = torch.arange(logits.shape[1], device=self.device) >= lengths[:, None]
        return Rewards(aligned, sampled, expected, chosen.masked_fill(is_padding, 0).sum(1))

    def mean_rewards(
        self, encoded: Encoded, fertilities: Tensor, logits: Tensor, teacher: TeacherScores
    ) -> Tensor:
        """[B]: R divided by the output length, for fertilities [B, S]."""
        copies = []
        for row, counts in enumerate(fertilities.tolist()):
            length = len(encoded.sources[row])
            own = copy_indices(counts, length, self.cfg.uniform_copy)[: self.info.target_limit]
            copies.append(
                own or [least_sure_of_zero(logits[row, :length].float().numpy(force=True))]
            )
        rewards = self._rewards(self.pass_logits(encoded, copies), copies, teacher)
        return rewards / to_device(list(map(len, copies)), self.device)

    def _rewards(self, logits: Tensor, copies: Sentences, teacher: TeacherScores) -> Tensor:
        scores = teacher(range(len(copies)), self.best_tokens(logits, copies))
        per_token = (logits.softmax(-1, dtype=torch.float32) * scores).sum(1)
        return Layout(list(map(len, copies)), self.device).pad(per_token).sum(1)
