"""A student whose feed-forward blocks are narrower than those that it starts from."""

import pytest
import torch

from fairseq_natlev.models.extensions.starting import initialise
from fairseq_natlev.models.fertility import FertilityNAT
from fairseq_natlev.modules.config import SIZES, FertilitySettings
from fairseq_natlev.modules.network import Vocabularies


@pytest.mark.parametrize("activation", ["relu", "gated-gelu"])
@torch.no_grad()
def test_the_kept_units_stand_in_for_their_twins_and_idle_units_go(activation):
    def network(width):
        sizes = {"encoder_layers": 1, "decoder_layers": 1, "decoder_ffn_embed_dim": width}
        settings = FertilitySettings(**SIZES["tiny"] | sizes, activation_fn=activation)
        return FertilityNAT(settings, Vocabularies(40, 40, True)).eval()

    torch.manual_seed(0)
    origin = network(24)
    student = network(8)
    for name, weight in origin.decoder.named_parameters():
        if "attention.output" in name:  # untrained attention would make all states alike
            weight.zero_()
    block = origin.decoder.layers[0].feed_forward
    incoming = block.input.weight.view(-1, 3, 8, 128)
    outgoing = block.output.weight.view(128, 3, 8)
    incoming[:, 0] = incoming[:, 2]
    outgoing[:, 0], outgoing[:, 1], outgoing[:, 2] = 0.1 * outgoing[:, 2], 0, outgoing[:, 2].clone()
    sentences = torch.randint(4, 40, (40, 9)).tolist()
    initialise(student, origin, True, "origin", (sentences, sentences))

    states = torch.randn(20, 128)
    expected, found = (b(states) - states for b in (block, student.decoder.layers[0].feed_forward))
    assert (found - expected).norm() < 0.02 * expected.norm()
