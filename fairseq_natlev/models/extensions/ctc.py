"""Training a fertility pass with CTC (Graves et al. 2006; Libovický and Helcl 2018).

The pass gets its own expected fertilities and some spare slots, as it will in decoding. Any way
of spreading the target over them counts, with blanks and repeats in the rest. With uniform
copy it gets a fixed multiple of the source instead, and needs no aligner.
"""

import itertools
import math
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ...batches import Sentences
from ...copies import (
    copy_indices,
    fixed_multiple,
    mean_fertilities,
    round_fertilities,
    uniform_copy_indices,
)
from ...edits.randomness import SentenceRandom
from ...messages import NatlevError
from ...modules import Layout, to_device
from ...modules.config import CopyingSettings
from ...modules.cpu import linear
from ...modules.network import Encoded, Network
from ...modules.scoring import SoftPrediction
from ...symbols import BLANK, FIRST_WORD
from ..fertility import FertilityOutput, FertilityPass, Labels, Placing, Slots

_BLANK_COLUMN = 0
_TURNS = 8
"""With `--train-on-seen-words`, each unseen word is in the softmax of one update in this many."""


class CtcPlacing(Placing):
    def __init__(self, cfg: CopyingSettings) -> None:
        self._spare = cfg.spare_slots
        self._unseen_words_take_turns = cfg.train_on_seen_words

    def labels(
        self,
        network: Network,
        encoded: Encoded,
        targets: Sentences,
        fertilities: Sentences | None,
        logits: Tensor,
    ) -> Labels:
        limit = network.info.target_limit
        if network.info.uniform_copy:
            copies = even_copies(encoded.sources, targets, self._spare, limit)
            return Labels([[] for _ in targets], copies, targets, 0)
        labels = super().labels(network, encoded, targets, fertilities, logits)
        copies = spare_copies(logits, encoded.sources, targets, self._spare, limit)
        return labels._replace(copies=copies, targets=targets)

    def predict(
        self,
        one_pass: FertilityPass,
        encoded: Encoded,
        slots: Slots,
        targets: Sentences,
        random: SentenceRandom,
        places: Tensor | None = None,
    ) -> SoftPrediction:
        network = one_pass.network
        states = one_pass.decode(slots, encoded.source_cache)
        if not (self._unseen_words_take_turns and network.training):
            return Alignments(targets, slots.layout).prediction(network.word_logits(states))
        words = _trained_words(network)
        rows = to_device(words, network.device)
        weight, bias = network.word_output.weights(network.output_table, rows)
        # An unseen word stands for those that wait their turn (sampled softmax, Jean et al. 2015).
        is_unseen = ~network.training_text.seen_tokens[words]
        offsets = to_device(is_unseen, network.device) * math.log(_TURNS)
        logits = linear(states, weight, (offsets if bias is None else offsets + bias).to(weight))
        return Alignments(targets, slots.layout, words).prediction(logits)

    def tokens_of(self, network: Network, classes: Tensor) -> Tensor:
        if not self._unseen_words_take_turns:
            return super().tokens_of(network, classes)
        return to_device(_trained_words(network), network.device)[classes]

    def aligned_logits(
        self, one_pass: FertilityPass, encoded: Encoded, output: FertilityOutput
    ) -> Tensor:
        raise NatlevError("the paper's fine-tuning does not apply to --spare-slots")


def _trained_words(network: Network) -> np.ndarray:
    """The tokens of this update's softmax. A word that was never in it would drift upwards."""
    is_trained = network.training_text.seen_tokens.copy()
    unseen = FIRST_WORD + np.flatnonzero(~is_trained[FIRST_WORD:])
    is_trained[unseen[network.num_updates % _TURNS :: _TURNS]] = True
    return np.flatnonzero(is_trained)


def _writable(targets: Sentences) -> list[list[int]]:
    return [[token for token in target if token != BLANK] for target in targets]


def _fewest_slots(target: list[int]) -> int:
    """A blank must stand between equal neighbours."""
    return max(1, len(target) + sum(a == b for a, b in itertools.pairwise(target)))


def even_copies(
    sources: Sentences, targets: Sentences, spare: float, limit: int
) -> list[list[int]]:
    """A fixed multiple of each source, or more where its target would not fit."""
    copies = []
    for source, target in zip(sources, _writable(targets), strict=True):
        slots = max(fixed_multiple(len(source), spare), _fewest_slots(target))
        copies.append(uniform_copy_indices(len(source), min(slots, limit)))
    return copies


def spare_copies(
    logits: Tensor, sources: Sentences, targets: Sentences, spare: float, limit: int
) -> list[list[int]]:
    """The copy indices that decoding would use, changed where training needs it.

    There are always enough slots for the target, and never the dozens of an untrained head.
    """
    wanted = mean_fertilities(logits.detach().float().cpu().numpy()) + spare
    copies = []
    for slots, source, target in zip(wanted, sources, _writable(targets), strict=True):
        slots = slots[: len(source)]
        needed = _fewest_slots(target)
        total = np.clip(slots.sum(), needed, (2 + spare) * max(needed, len(source)))
        fertilities = round_fertilities(slots * (min(total, limit) / slots.sum()))
        copies.append(copy_indices(fertilities.tolist(), len(source), False))
    return copies


class Alignments:
    """All the ways to spread each target over its slots."""

    def __init__(self, targets: Sentences, layout: Layout, words: np.ndarray | None = None) -> None:
        """The logits are for the sorted tokens `words`, or else for all the output classes."""
        targets = _writable(targets)
        self.layout = layout
        lengths = [len(target) for target in targets]
        self.lengths: tuple[Any, Any] = list(layout.lengths), lengths  # lists stay on the host
        # CTC sees only each sentence's own classes: the blank, then its target's tokens.
        tokens = np.full((len(targets), 2 + max(lengths)), BLANK)
        for row, target in zip(tokens, targets, strict=True):
            row[1 : 1 + len(target)] = target
        first_places = (tokens[:, 1:, None] == tokens[:, None, :]).argmax(2)
        self.columns = to_device(first_places, layout.device)
        classes = tokens - FIRST_WORD if words is None else words.searchsorted(tokens)
        self.classes = to_device(classes.repeat(layout.lengths, 0), layout.device)

    def prediction(self, logits: Tensor) -> SoftPrediction:
        """Each slot's labels by their posterior, whose cross-entropy has CTC's gradient."""
        relevant = logits.detach().gather(1, self.classes).float().requires_grad_()
        with torch.enable_grad(), torch.autocast(logits.device.type, enabled=False):
            scores = self.layout.pad(relevant.log_softmax(1), -1).transpose(0, 1)
            loss = F.ctc_loss(
                scores, self.columns, *self.lengths, _BLANK_COLUMN, "sum", zero_infinity=True
            )
            (gradient,) = torch.autograd.grad(loss, relevant)
        shares = (relevant.detach().softmax(1) - gradient).clamp_(min=0)
        return SoftPrediction(logits, self.classes, shares)
