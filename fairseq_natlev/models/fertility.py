"""The fertility NAT: Gu, Bradbury, Xiong, Li and Socher 2018, arXiv 1711.02281.

The encoder predicts each source token's *fertility*: how many target tokens it becomes. The decoder
starts from that many copies of each token, called *slots*, and writes them all in one pass.
Sections and equations are the paper's. A subclass may override what is marked as a hook.
"""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ..batches import Sentences, locate_copies
from ..copies import copy_indices, least_sure_of_zero, uniform_copy_indices
from ..edits.randomness import SentenceRandom, sample_classes
from ..modules.config import CopyingSettings, FertilitySettings
from ..modules.layout import Layout, SourceCache, send, to_device
from ..modules.network import Encoded, Network, Vocabularies, pack, unpad
from ..modules.scoring import Prediction, SoftPrediction, best_classes
from ..symbols import FIRST_WORD, LENGTH_OFFSET

TeacherScores = Callable[[Sequence[int], Sentences], Tensor]
"""From source rows and outputs to [T, words]: the teacher's log-probabilities at each token."""


class Slots(NamedTuple):
    inputs: Tensor
    """[T, D], before positions are added."""
    layout: Layout
    anchors: Tensor
    """[T]: the source position that each was copied from."""


class Labels(NamedTuple):
    classes: Sentences
    """For each source, its fertilities. With uniform copy, its one length class."""
    copies: Sentences
    """The source position of each slot."""
    targets: Sentences
    capped: int
    """How many classes were over the limit."""


class Rewards(NamedTuple):
    """Equation 10: the student's expected log-probability under the teacher. Each is [B]."""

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
    labels: Labels
    fertility_logits: Tensor
    """[B, S, classes]."""
    rewards: Rewards | None = None
    extra_losses: Mapping[str, Tensor] = {}


class Copying:
    """Section 3.2: a slot starts from the embedding of the source token that it copies."""

    def add_modules(self, network: Network) -> None:
        """The paper needs none."""

    def copyable(self, network: Network, tokens: Tensor, states: Tensor) -> Tensor:
        """[S, D]: what a slot takes from each source token."""
        return network.encoder.embed.look_up(tokens)

    def slot_inputs(
        self, network: Network, copyable: Tensor, tokens: Tensor, ranks: Tensor
    ) -> Tensor:
        """[T, D]. `ranks` counts the earlier copies of each slot's token."""
        return copyable.index_select(0, tokens)


class NoCopying(Copying):
    """Table 2: a slot has only its position."""

    def copyable(self, network: Network, tokens: Tensor, states: Tensor) -> Tensor:
        return torch.zeros_like(states)


class Placing:
    """Section 4: each slot learns one target token, and the aligner says which."""

    def labels(
        self,
        network: Network,
        encoded: Encoded,
        targets: Sentences,
        fertilities: Sentences | None,
        logits: Tensor,
    ) -> Labels:
        if fertilities is None or network.info.uniform_copy:
            return _uniform_labels(encoded.sources, targets)
        return _aligned_labels(fertilities, targets, network.info.max_fertility or 0)

    def predict(
        self,
        one_pass: "FertilityPass",
        encoded: Encoded,
        slots: Slots,
        targets: Sentences,
        random: SentenceRandom,
        places: Tensor | None = None,
    ) -> Prediction | SoftPrediction:
        states = one_pass.decode(slots, encoded.source_cache)
        labels = pack(targets, states.device)[0] - FIRST_WORD
        if places is not None:
            states = states.index_select(0, places)
            labels = labels.index_select(0, places)
        return Prediction(one_pass.network.word_logits(states), labels)

    def tokens_of(self, network: Network, classes: Tensor) -> Tensor:
        """The tokens that the classes of a prediction stand for."""
        return classes + FIRST_WORD

    def aligned_logits(
        self, one_pass: "FertilityPass", encoded: Encoded, output: FertilityOutput
    ) -> Tensor:
        """The token logits that fine-tuning rewards at the aligner's fertilities."""
        return output.token.logits


def encode(network: Network, sources: Sentences) -> tuple[Encoded, Mapping[str, Tensor]]:
    """Section 3.1. The encoder has no loss of its own."""
    return network.encode(sources), {}


class Parts(NamedTuple):
    """By default the paper's. `extensions.assembly` has ours."""

    copying: Copying = Copying()
    placing: Placing = Placing()
    encode: Callable[[Network, Sentences], tuple[Encoded, Mapping[str, Tensor]]] = encode


def decoder_options(cfg: CopyingSettings) -> dict[str, Any]:
    """Section 3.2: self-attention that hides a position from itself, and positional attention."""
    return {
        "mask_kind": "all" if cfg.no_diagonal_mask else "others",
        "positional_attention": not cfg.no_positional_attention,
        "alignment_prior": cfg.adapt_copies,
    }


class FertilityPass(ABC):
    """The one pass through a network's layers. They are the NAT's own, or a LevT's."""

    parts: Parts

    @property
    @abstractmethod
    def network(self) -> Any: ...

    # Sections 3.2 and 3.3: the network

    def add_modules(self, fertility_classes: int) -> None:
        self.network.plan_head = nn.Linear(self.network.cfg.encoder_embed_dim, fertility_classes)
        self.parts.copying.add_modules(self.network)

    def plan_logits(self, encoded: Encoded) -> Tensor:
        """[B, S, classes]: each source token's fertility. With uniform copy, S is 1: the length."""
        states = encoded.layout.pad(encoded.states, -1)
        if self.network.info.uniform_copy:
            lengths = to_device(encoded.layout.lengths, self.network.device)
            return self.network.plan_head(states.sum(1, keepdim=True) / lengths[:, None, None])
        return self.network.plan_head(states[:, self.network.info.source_start : -1])

    def copyable(self, tokens: Tensor, states: Tensor) -> Tensor:
        return self.parts.copying.copyable(self.network, tokens, states)

    def slot_inputs(self, copyable: Tensor, tokens: Tensor, ranks: Tensor) -> Tensor:
        return self.parts.copying.slot_inputs(self.network, copyable, tokens, ranks)

    def slots(self, encoded: Encoded, rows: Sequence[int], copies: Sentences) -> Slots:
        """The decoder's inputs. `rows` says which source each entry of `copies` copies from."""
        starts = list(itertools.accumulate(encoded.layout.lengths, initial=0))
        located = locate_copies(
            copies, [starts[row] for row in rows], self.network.info.source_start
        )
        anchors, tokens, ranks = to_device(located, self.network.device)
        inputs = self.slot_inputs(self.copyable(encoded.tokens, encoded.states), tokens, ranks)
        return Slots(inputs, Layout(list(map(len, copies)), self.network.device), anchors)

    def decode(
        self, slots: Slots, source_cache: SourceCache, attention: list[Tensor] | None = None
    ) -> Tensor:
        """The one pass: its output states, [T, D]."""
        states = self.network.decoder.embed.add_positions(slots.inputs, slots.layout)
        layout = slots.layout
        layers = range(self.network.cfg.decoder_layers)
        return self.network.decoder(
            states, layout, source_cache, layers, None, attention, slots.anchors
        )

    def pass_logits(self, encoded: Encoded, copies: Sentences) -> Tensor:
        slots = self.slots(encoded, range(len(copies)), copies)
        return self.network.word_logits(self.decode(slots, encoded.source_cache))

    # Section 4: training

    def train_pass(
        self,
        encoded: Encoded,
        targets: Sentences,
        fertilities: Sentences | None,
        random: SentenceRandom,
    ) -> FertilityOutput:
        """Equation 9: predict the aligner's fertilities, and the target given those."""
        logits = self.plan_logits(encoded)
        labels = self.labels(encoded, targets, fertilities, logits)
        slots = self.slots(encoded, range(len(targets)), labels.copies)
        token = self.predict_tokens(encoded, slots, labels.targets, random)
        has_label = np.arange(logits.shape[1]) < np.array(list(map(len, labels.classes)))[:, None]
        rows = to_device(np.flatnonzero(has_label), self.network.device)
        classes = pack(labels.classes, self.network.device)[0]
        fertility = Prediction(logits.flatten(0, 1).index_select(0, rows), classes)
        return FertilityOutput(fertility, token, labels, logits)

    def labels(
        self, encoded: Encoded, targets: Sentences, fertilities: Sentences | None, logits: Tensor
    ) -> Labels:
        """Hook: what to train on. `logits` are the model's own prediction of the fertilities."""
        return self.parts.placing.labels(self.network, encoded, targets, fertilities, logits)

    def predict_tokens(
        self,
        encoded: Encoded,
        slots: Slots,
        targets: Sentences,
        random: SentenceRandom,
        places: Tensor | None = None,
    ) -> Prediction | SoftPrediction:
        """Hook: the logits and labels of the token loss, for all slots or for those at `places`."""
        return self.parts.placing.predict(self, encoded, slots, targets, random, places)


class FertilityNAT(Network, FertilityPass):
    kind = "fertility"
    cfg: FertilitySettings
    plan_head: nn.Linear

    def __init__(
        self, cfg: FertilitySettings, vocabularies: Vocabularies, parts: Parts | None = None
    ) -> None:
        # The decoder reads no target tokens, so it needs no table beside the output layer's.
        super().__init__(cfg, vocabularies, always_tied=True, **decoder_options(cfg))
        self.parts = parts or Parts()
        self.add_modules(2 * LENGTH_OFFSET if cfg.uniform_copy else cfg.max_fertility + 1)

    @property
    def network(self) -> "FertilityNAT":
        return self

    def abilities(self) -> dict[str, Any]:
        return {
            "uniform_copy": self.cfg.uniform_copy,
            "max_fertility": self.plan_head.out_features - 1,
            "spare_slots": self.cfg.spare_slots,
        }

    def forward(
        self,
        src_tokens: Tensor,
        target: Tensor,
        random: SentenceRandom,
        fertilities: Sentences | None = None,
        teacher: TeacherScores | None = None,
    ) -> FertilityOutput:
        """One training step. With a `teacher` it also gives the rewards for fine-tuning."""
        encoded, extra_losses = self.parts.encode(self, unpad(src_tokens))
        output = self.train_pass(encoded, unpad(target), fertilities, random)
        output = output._replace(extra_losses=extra_losses)
        if teacher is None:
            return output
        return output._replace(rewards=self.rewards(encoded, output, random, teacher))

    # Section 4.2: fine-tuning

    def rewards(
        self,
        encoded: Encoded,
        output: FertilityOutput,
        random: SentenceRandom,
        teacher: TeacherScores,
    ) -> Rewards:
        """What equation 11 needs: the reward at three choices of fertilities."""
        logits = output.fertility_logits
        labels = output.labels
        token_logits = self.parts.placing.aligned_logits(self, encoded, output)
        aligned = self._reward(token_logits, labels.copies, teacher)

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
        """[B]: the reward divided by the output's length, for fertilities [B, S]."""
        copies = []
        for row, counts in enumerate(fertilities.tolist()):
            length = len(encoded.sources[row])
            indices = copy_indices(counts, length, self.cfg.uniform_copy)
            if not indices:
                indices = [least_sure_of_zero(logits[row, :length].float().numpy(force=True))]
            copies.append(indices[: self.info.target_limit])
        rewards = self._reward(self.pass_logits(encoded, copies), copies, teacher)
        return rewards / to_device(list(map(len, copies)), self.device)

    def _reward(self, logits: Tensor, copies: Sentences, teacher: TeacherScores) -> Tensor:
        """Equation 10, where the teacher reads the student's likeliest tokens."""
        lengths = list(map(len, copies))
        tokens = iter((best_classes(logits.detach()) + FIRST_WORD).tolist())
        outputs = [list(itertools.islice(tokens, length)) for length in lengths]
        scores = teacher(range(len(copies)), outputs)
        per_token = (logits.softmax(-1, dtype=torch.float32) * scores).sum(1)
        return Layout(lengths, self.device).pad(per_token).sum(1)


def fertility_pass_of(network: Any) -> FertilityPass:
    """For a NAT, or a LevT that has one."""
    return network if isinstance(network, FertilityPass) else network.first_pass


def _uniform_labels(sources: Sentences, targets: Sentences) -> Labels:
    lengths = [(len(source), len(target)) for source, target in zip(sources, targets, strict=True)]
    wanted = [target - source + LENGTH_OFFSET for source, target in lengths]
    allowed = [min(max(label, 0), 2 * LENGTH_OFFSET - 1) for label in wanted]
    capped = sum(a != b for a, b in zip(wanted, allowed, strict=True))
    copies = [uniform_copy_indices(*pair) for pair in lengths]
    return Labels([[label] for label in allowed], copies, targets, capped)


def _aligned_labels(fertilities: Sentences, targets: Sentences, limit: int) -> Labels:
    """A fertility over the limit loses its last slots, so that label and input agree."""
    classes = []
    copies = []
    fitted = []
    capped = 0
    for counts, target in zip(fertilities, targets, strict=True):
        if max(counts) > limit:
            kept = [n < limit for count in counts for n in range(count)]
            target = list(itertools.compress(target, kept))
            capped += sum(count > limit for count in counts)
            counts = [min(count, limit) for count in counts]
        classes.append(counts)
        copies.append(np.arange(len(counts)).repeat(counts).tolist())
        fitted.append(target)
    return Labels(classes, copies, fitted, capped)
