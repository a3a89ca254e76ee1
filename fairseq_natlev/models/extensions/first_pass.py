"""`--fertility-start`: LevT's layers also learn a fertility pass, whose output LevT then edits.

The empty sequence gives the decoder no hint of the source. A first pass does, and its errors are
those that LevT will be asked to mend.
"""

from typing import Any

import torch
from torch import Tensor

from ...edits.operations import as_batch, with_rows, words
from ...edits.randomness import SentenceRandom
from ...modules.config import MAX_FERTILITY, LevenshteinSettings
from ...modules.network import Encoded, Vocabularies, unpad
from ...modules.projection import with_scale
from ...modules.scoring import ExtraHead
from ..fertility import FertilityPass
from ..levenshtein import LevenshteinOutput
from .rollins import EditingRollIns


class FirstPass(FertilityPass, EditingRollIns):
    cfg: LevenshteinSettings

    def __init__(self, cfg: LevenshteinSettings, vocabularies: Vocabularies) -> None:
        super().__init__(cfg, vocabularies)
        if cfg.adapt_copies:
            # Beside pretrained layers, steps in proportion to random first weights are too small.
            for head in (self.deletion_head, self.placeholder_head):
                head.weight = with_scale(torch.zeros_like(head.weight), 0.5)
        if cfg.fertility_start:
            self.add_fertility_head(MAX_FERTILITY + 1)

    def decoder_options(self) -> dict[str, Any]:
        return super().decoder_options() if self.cfg.fertility_start else {}

    def abilities(self) -> dict[str, Any]:
        most = MAX_FERTILITY if self.cfg.fertility_start else None
        return super().abilities() | {"max_fertility": most}

    def imitate(
        self,
        encoded: Encoded,
        target: Tensor,
        random: SentenceRandom,
        draft: Tensor | None,
        **sides: Any,
    ) -> LevenshteinOutput:
        heads = []
        if self.cfg.fertility_start:
            first = self.train_pass(encoded, unpad(target), sides.get("fertilities"), random)
            heads.append(ExtraHead("fertility", first.fertility, is_smoothed=False))
            heads.append(ExtraHead("copy", first.token, is_smoothed=True))
        return super().imitate(encoded, target, random, draft, **sides)._replace(extra_heads=heads)

    def initial_sequences(
        self, encoded: Encoded, target: Tensor, draft: Tensor | None, random: SentenceRandom
    ) -> Tensor:
        initial = super().initial_sequences(encoded, target, draft, random)
        rows = (~words(initial).any(1) & ~self.has_planted_errors(random)).nonzero()[:, 0]
        if not (self.cfg.fertility_start and len(rows)):
            return initial
        # The model knows its training sentences too well. Dropout makes it err as on new ones.
        with self.as_in_decoding(with_dropout=True):
            drafts = self.target_text.first_pass(self, [encoded.sources[n] for n in rows.tolist()])
        return with_rows(initial, rows, as_batch(drafts))
