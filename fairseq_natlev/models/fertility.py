"""The fertility NAT (Gu, Bradbury, Xiong, Li and Socher 2018, arXiv 1711.02281).

A *plan* is the latent choice for one sentence: a fertility for each source word or, with uniform
copy, one length class. Its *copies* give the source position that each decoder slot starts from.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor, nn

from ..edits.randomness import SentenceRandom, sample_classes
from ..modules import Layout, to_device
from ..modules.scoring import best_classes
from ..symbols import FIRST_WORD
from .base import (
    Encoded,
    NatlevModel,
    Prediction,
    Sentences,
    Vocabularies,
    pack,
    register_with_sizes,
    unpad,
)
from .config import FertilityConfig

# With uniform copy, class c means a target that is c - LENGTH_OFFSET tokens longer than its source.
LENGTH_OFFSET = 128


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
    token: Prediction
    capped_fertilities: int
    rewards: Rewards | None


def uniform_copies(source_length: int, target_length: int) -> list[int]:
    """Slot t takes source position round(T' t / T), halves up."""
    return [
        min((2 * source_length * slot + target_length) // (2 * target_length), source_length - 1)
        for slot in range(target_length)
    ]


def expected_plans(logits: Tensor) -> Tensor:
    classes = torch.arange(logits.shape[-1], device=logits.device)
    return ((logits.softmax(-1, dtype=torch.float32) * classes).sum(-1) + 0.5).long()


@register_with_sizes
class FertilityModel(NatlevModel):
    kind = "fertility"
    config_class = FertilityConfig
    cfg: FertilityConfig

    def __init__(self, cfg: FertilityConfig, vocabularies: Vocabularies) -> None:
        super().__init__(
            cfg,
            vocabularies,
            always_tied=True,  # only glancing reads target embeddings
            sees="all" if cfg.no_diagonal_mask else "others",
            positional_attention=not cfg.no_positional_attention,
        )
        classes = 2 * LENGTH_OFFSET if cfg.uniform_copy else cfg.max_fertility + 1
        self.plan_head = nn.Linear(cfg.encoder_embed_dim, classes)

    def silence_positional_attention(self) -> None:
        """A teacher has none, so it must start by adding nothing to the teacher's layers."""
        for name, weight in self.decoder.named_parameters():
            if name.endswith("positional_attention.output.weight"):
                nn.init.zeros_(weight)

    def plan_length(self, source: Sequence[int]) -> int:
        return 1 if self.cfg.uniform_copy else len(source)

    def plan_logits(self, encoded: Encoded) -> Tensor:
        """[B, P, classes], of which each row's first `plan_length` count."""
        states = encoded.layout.pad(encoded.states, -1)
        if self.cfg.uniform_copy:
            return self.plan_head(
                states.sum(1, keepdim=True)
                / to_device(encoded.layout.lengths, self.device)[:, None, None]
            )
        return self.plan_head(states[:, int(self.cfg.source_bos) : -1])

    def copies(self, plan: Sequence[int], source: Sequence[int], logits: Tensor) -> list[int]:
        """Never empty: all-zero fertilities give one copy to the word least sure of its zero."""
        if self.cfg.uniform_copy:
            return uniform_copies(len(source), max(1, len(source) + plan[0] - LENGTH_OFFSET))
        copies = [position for position in range(len(source)) for _ in range(plan[position])]
        return copies or [int(logits[: len(source)].log_softmax(-1)[:, 0].argmin())]

    def decoder_input(
        self, encoded: Encoded, rows: Sequence[int], copies: Sentences
    ) -> tuple[Tensor, Layout]:
        """[T, D] before positions are added. `rows` says which source each entry copies from."""
        skip = int(self.cfg.source_bos)
        spans = (len(source) + 1 + skip for source in encoded.sources)
        starts = list(itertools.accumulate(spans, initial=skip))
        places = [[starts[row] + p for p in entry] for row, entry in zip(rows, copies, strict=True)]
        index, layout = pack(places, self.device)
        if self.cfg.copy_encoder_states:
            return encoded.states.index_select(0, index), layout
        return self.encoder.embed.look_up(encoded.tokens.index_select(0, index)), layout

    def decode(
        self, encoded: Encoded, rows: Sequence[int], inputs: Tensor, layout: Layout
    ) -> Tensor:
        states = self.decoder.embed.add_positions(inputs, layout)
        return self.decoder(states, layout, encoded.memory.select(rows))

    def forward(
        self,
        src_tokens: Tensor,
        target: Tensor,
        random: SentenceRandom,
        fertilities: Sentences | None = None,
        judge: Judge | None = None,
    ) -> FertilityOutput:
        """One training step. With a `judge` it also gives the rewards for fine-tuning."""
        sources = unpad(src_tokens)
        encoded, rows = self.encode(sources), range(len(sources))
        plans, copies, targets, capped = self._labels(sources, unpad(target), fertilities)
        logits = self.plan_logits(encoded)
        lengths = to_device([len(plan) for plan in plans], self.device)
        in_plan = torch.arange(logits.shape[1], device=self.device) < lengths[:, None]
        fertility = Prediction(logits[in_plan], pack(plans, self.device)[0])

        inputs, layout = self.decoder_input(encoded, rows, copies)
        labels = pack(targets, self.device)[0]
        ratio = self.cfg.glancing_ratio_at(self.num_updates) if self.training else 0
        if ratio > 0:
            token = self._glance(encoded, inputs, layout, labels, ratio, random)
        else:
            states = self.decode(encoded, rows, inputs, layout)
            token = Prediction(self.word_logits(states), labels - FIRST_WORD)
        if judge is None:
            return FertilityOutput(fertility, token, capped, None)

        aligned = self._rewards(encoded, copies, judge, None if ratio > 0 else token.logits)
        drawn = sample_classes(logits.detach(), random.uniform("plan", logits.shape[1])[..., None])
        with self.acting():
            sampled = self.mean_rewards(encoded, drawn[..., 0], logits, judge)
            expected = self.mean_rewards(encoded, expected_plans(logits), logits, judge)
        chosen = logits.log_softmax(-1, dtype=torch.float32).gather(2, drawn)[..., 0]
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

    def _labels(
        self, sources: Sentences, targets: Sentences, fertilities: Sentences | None
    ) -> tuple[Sentences, Sentences, Sentences, int]:
        """Plans, their copies, the targets that fit those, and how many labels were capped."""
        plans, copies, fitted, capped = [], [], [], 0
        for row, (source, target) in enumerate(zip(sources, targets, strict=True)):
            if self.cfg.uniform_copy:
                wanted = len(target) - len(source) + LENGTH_OFFSET
                plans.append([min(max(wanted, 0), 2 * LENGTH_OFFSET - 1)])
                copies.append(uniform_copies(len(source), len(target)))
                fitted.append(list(target))
                capped += plans[-1] != [wanted]
                continue
            assert fertilities is not None
            # A fertility over the limit loses its last slots, so that label and input agree.
            limit = self.cfg.max_fertility
            slots = [
                (p, n < limit) for p, count in enumerate(fertilities[row]) for n in range(count)
            ]
            plans.append([min(count, limit) for count in fertilities[row]])
            copies.append([position for position, kept in slots if kept])
            fitted.append([token for token, (_, kept) in zip(target, slots, strict=True) if kept])
            capped += sum(count > limit for count in fertilities[row])
        return plans, copies, fitted, capped

    def _glance(
        self,
        encoded: Encoded,
        inputs: Tensor,
        layout: Layout,
        labels: Tensor,
        ratio: float,
        random: SentenceRandom,
    ) -> Prediction:
        """Reveal some of the target, more where the model errs more (Qian et al. 2021)."""
        rows = range(layout.rows)
        with self.acting():
            guesses = best_classes(self.word_logits(self.decode(encoded, rows, inputs, layout)))
        counts = (layout.pad(guesses + FIRST_WORD != labels).sum(1) * ratio).long()
        slots = layout.pad(torch.ones_like(labels, dtype=torch.bool))
        revealed = layout.pack(random.choose("glance", slots, counts))
        hints = self.decoder.embed.look_up(labels)
        states = self.decode(encoded, rows, torch.where(revealed, hints, inputs), layout)
        hidden = (~revealed).nonzero()[:, 0]
        return Prediction(
            self.word_logits(states.index_select(0, hidden)), labels[hidden] - FIRST_WORD
        )
