"""Training a decoder that starts from copies of the source. Both models use this pass."""

import itertools
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..edits.randomness import SentenceRandom
from ..generators.copying import uniform_copy_indices
from ..modules import send, to_device
from ..modules.bfloat16 import linear
from ..modules.heads import CopyingNetwork, Slots
from ..modules.network import Encoded, pack
from ..modules.scoring import best_classes
from ..symbols import FIRST_WORD, LENGTH_OFFSET
from ..utils.batching import Sentences
from .base import NatlevModel, Prediction, SoftPrediction
from .ctc import Alignments, spare_copies


class FertilityLabels(NamedTuple):
    classes: Sentences
    """For each source, its fertilities or its one length class."""
    copies: Sentences
    targets: Sentences
    """Those that fit the copies."""
    capped: int
    """How many classes were over the limit."""


def uniform_labels(sources: Sentences, targets: Sentences) -> FertilityLabels:
    lengths = [(len(source), len(target)) for source, target in zip(sources, targets, strict=True)]
    wanted = [target - source + LENGTH_OFFSET for source, target in lengths]
    allowed = [min(max(label, 0), 2 * LENGTH_OFFSET - 1) for label in wanted]
    capped = sum(a != b for a, b in zip(wanted, allowed, strict=True))
    copies = [uniform_copy_indices(*pair) for pair in lengths]
    return FertilityLabels([[label] for label in allowed], copies, targets, capped)


def fertility_labels(fertilities: Sentences, targets: Sentences, limit: int) -> FertilityLabels:
    """A fertility over the limit loses its last slots, so that label and input agree."""
    classes, copies, fitted, capped = [], [], [], 0
    for counts, target in zip(fertilities, targets, strict=True):
        if max(counts) > limit:
            kept = [n < limit for count in counts for n in range(count)]
            target = [token for token, keep in zip(target, kept, strict=True) if keep]
            capped += sum(count > limit for count in counts)
            counts = [min(count, limit) for count in counts]
        classes.append(counts)
        copies.append(np.arange(len(counts)).repeat(counts).tolist())
        fitted.append(target)
    return FertilityLabels(classes, copies, fitted, capped)


def _rows_with_labels(logits: Tensor, labels: Sentences) -> Prediction:
    """From `logits` [B, S, classes]."""
    has_label = np.arange(logits.shape[1]) < np.array(list(map(len, labels)))[:, None]
    rows = to_device(np.flatnonzero(has_label), logits.device)
    return Prediction(logits.flatten(0, 1).index_select(0, rows), pack(labels, logits.device)[0])


class PassOutput(NamedTuple):
    fertility: Prediction
    token: Prediction | SoftPrediction
    labels: FertilityLabels
    fertility_logits: Tensor
    """[B, S, classes]."""


class FertilityPass(NatlevModel, CopyingNetwork):
    seen_words: np.ndarray | None = None
    """For `--train-on-seen-words`: the blank and the training targets' tokens, in order."""

    def train_pass(
        self,
        encoded: Encoded,
        targets: Sentences,
        fertilities: Sentences | None,
        random: SentenceRandom,
    ) -> PassOutput:
        info, rows = self.info, range(len(targets))
        if fertilities is None or info.uniform_copy:
            labels = uniform_labels(encoded.sources, targets)
        else:
            labels = fertility_labels(fertilities, targets, info.max_fertility or 0)
        logits, copies = self.plan_logits(encoded), labels.copies
        if info.spare_slots:
            copies = spare_copies(
                logits, encoded.sources, targets, info.spare_slots, info.target_limit
            )
        slots = self.slots(encoded, rows, copies)
        ratio = self.cfg.glancing_ratio_at(self.num_updates) if self.training else 0
        token: Prediction | SoftPrediction
        if info.spare_slots:
            token = self._with_ctc(encoded, slots, targets, ratio, random)
        else:
            token = self._with_labels(encoded, slots, labels.targets, ratio, random)
        return PassOutput(_rows_with_labels(logits, labels.classes), token, labels, logits)

    def best_tokens(self, logits: Tensor, copies: Sentences) -> list[list[int]]:
        """Each sentence's likeliest token in each of its slots."""
        tokens = iter((best_classes(logits.detach()) + FIRST_WORD).tolist())
        return [list(itertools.islice(tokens, len(entry))) for entry in copies]

    def pass_logits(self, encoded: Encoded, copies: Sentences) -> Tensor:
        slots = self.slots(encoded, range(len(copies)), copies)
        return self.word_logits(self.decode(slots, encoded.memory))

    def _with_labels(
        self,
        encoded: Encoded,
        slots: Slots,
        targets: Sentences,
        ratio: float,
        random: SentenceRandom,
    ) -> Prediction:
        """With glancing, only the slots that are not revealed have a loss."""
        labels = pack(targets, self.device)[0]
        if not ratio:
            logits = self.word_logits(self.decode(slots, encoded.memory))
            return Prediction(logits, labels - FIRST_WORD)
        with self.as_in_decoding():
            guesses = best_classes(self.word_logits(self.decode(slots, encoded.memory)))
        slots, revealed = self._reveal(slots, labels, guesses + FIRST_WORD != labels, ratio, random)
        hidden = (~revealed).nonzero()[:, 0]
        states = self.decode(slots, encoded.memory).index_select(0, hidden)
        return Prediction(self.word_logits(states), labels.index_select(0, hidden) - FIRST_WORD)

    def _with_ctc(
        self,
        encoded: Encoded,
        slots: Slots,
        targets: Sentences,
        ratio: float,
        random: SentenceRandom,
    ) -> SoftPrediction:
        """Glancing reveals each slot's likeliest label (Gu and Kong 2021)."""
        seen = self.seen_words if self.training else None
        alignments = Alignments(targets, slots.layout, seen)
        tokens = None if seen is None else to_device(seen, self.device)

        def predict(slots: Slots) -> SoftPrediction:
            states = self.decode(slots, encoded.memory)
            if tokens is None:
                return alignments.prediction(self.word_logits(states))
            weights = self.word_output.weights(self.output_table, tokens)
            return alignments.prediction(linear(states, *weights))

        if ratio:
            with self.as_in_decoding():
                guessed = predict(slots)
            classes = guessed.labels
            labels = classes + FIRST_WORD if tokens is None else tokens[classes]
            is_wrong = best_classes(guessed.logits) != classes
            slots, _ = self._reveal(slots, labels, is_wrong, ratio, random)
        return predict(slots)

    def _reveal(
        self, slots: Slots, labels: Tensor, is_wrong: Tensor, ratio: float, random: SentenceRandom
    ) -> tuple[Slots, Tensor]:
        """Slots that show some of their labels, and which do. More errors reveal more.

        This is glancing (Qian et al. 2021).
        """
        layout = slots.layout
        counts = (layout.pad(is_wrong).sum(1) * ratio).long()
        present = torch.arange(layout.width) < torch.tensor(layout.lengths)[:, None]
        revealed = layout.pack(send(random.ranks("glance", present), self.device) < counts[:, None])
        inputs = torch.where(revealed, self.decoder.embed.look_up(labels), slots.inputs)
        return slots._replace(inputs=inputs), revealed
