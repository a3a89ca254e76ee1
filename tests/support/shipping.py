"""What both tiers' test_shipping.py share."""

import torch

from fairseq_natlev.models.extensions.assembly import NETWORKS
from fairseq_natlev.modules.config import SIZES
from fairseq_natlev.modules.network import Vocabularies


def network(kind, **settings):
    torch.manual_seed(0)
    network_class, settings_class = NETWORKS[kind]
    sizes = {"encoder_layers": 1, "decoder_layers": 2, "max_target_positions": 20}
    made = network_class(
        settings_class(**SIZES["tiny"] | sizes | settings), Vocabularies(40, 40, True)
    )
    for weight in made.parameters():
        weight.data += 0.03 * torch.randn_like(weight)  # biases and norms start trivial
    return made.eval()
