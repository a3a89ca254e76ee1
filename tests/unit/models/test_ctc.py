"""A fertility pass with spare slots."""

import numpy as np
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from fairseq_natlev.copies import round_fertilities
from fairseq_natlev.generators.extensions.ctc import without_blanks
from fairseq_natlev.models.extensions.ctc import Alignments, spare_copies
from fairseq_natlev.modules import Layout
from fairseq_natlev.modules.scoring import smoothed_cross_entropy

TARGETS = st.lists(st.lists(st.integers(3, 6), min_size=1, max_size=6), min_size=1, max_size=4)


@given(TARGETS, st.integers(0, 99))
def test_the_gradient_is_ctcs_at_slots_that_hold_any_target(targets, seed):
    torch.manual_seed(seed)
    sources = [[4] * (1 + row) for row in range(len(targets))]
    copies = spare_copies(torch.randn(len(targets), 4, 3), sources, targets, 0.4, 99)
    layout = Layout(list(map(len, copies)), torch.device("cpu"))
    logits = torch.randn(sum(layout.lengths), 9, requires_grad=True)

    _, classes, shares = Alignments(targets, layout).prediction(logits)
    ours = smoothed_cross_entropy(logits, classes, 0, shares)[0]
    written = [[token - 3 for token in target if token != 3] for target in targets]
    theirs = F.ctc_loss(
        layout.pad(logits.log_softmax(1), -1).transpose(0, 1),
        torch.tensor([token for target in written for token in target], dtype=torch.long),
        layout.lengths,
        list(map(len, written)),
        reduction="sum",
    )
    assert theirs.isfinite()
    gradients = (torch.autograd.grad(loss, logits)[0] for loss in (ours, theirs))
    assert torch.allclose(*gradients, atol=1e-4)


def test_slots_and_what_is_left_of_them():
    assert round_fertilities(np.array([[1.4, 1.4, 0.1, 1.4]])).tolist() == [[1, 2, 0, 1]]
    assert without_blanks([3, 5, 5, 3, 5, 6, 3]) == [1, 4, 5]
    many = torch.zeros(1, 2, 50)  # an untrained head expects 25 of each
    assert len(spare_copies(many, [[4, 4]], [[5]], 0.5, 99)[0]) == 5
    assert len(spare_copies(many, [[4, 4]], [[5] * 9], 0.5, 12)[0]) == 12
