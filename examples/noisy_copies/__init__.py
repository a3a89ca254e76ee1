"""A fertility model of one's own: training blanks some copies, so each slot must use its context.

    fairseq-train DATA --user-dir examples/noisy_copies --task natlev_fertility \\
        --arch noisy_copies_tiny --criterion natlev_fertility --copy-dropout 0.2 ...
    natlev export DATA --user-dir examples/noisy_copies --path checkpoint_last.pt --destdir MODEL

It changes only training, so its export runs anywhere without this code.
"""

from dataclasses import dataclass

from torch import Tensor

from fairseq_natlev.batches import Sentences
from fairseq_natlev.edits.randomness import SentenceRandom
from fairseq_natlev.models import FertilityModel, register_with_sizes
from fairseq_natlev.models.config import FertilityConfig, setting
from fairseq_natlev.models.fertility import Slots
from fairseq_natlev.modules.network import Encoded
from fairseq_natlev.modules.scoring import Prediction, SoftPrediction


@dataclass
class NoisyConfig(FertilityConfig):
    copy_dropout: float = setting(0.1, "the share of slots that get no copy in training")


class NoisyModel(FertilityModel):
    config_class = NoisyConfig
    cfg: NoisyConfig

    def predict_tokens(
        self,
        encoded: Encoded,
        slots: Slots,
        targets: Sentences,
        random: SentenceRandom,
        places: Tensor | None = None,
    ) -> Prediction | SoftPrediction:
        if self.training:
            draws = random.uniform("copy dropout", slots.layout.width).to(self.device)
            is_kept = slots.layout.pack(draws >= self.cfg.copy_dropout)
            slots = slots._replace(inputs=slots.inputs * is_kept)
        return super().predict_tokens(encoded, slots, targets, random, places)


register_with_sizes(NoisyModel, "noisy_copies")
