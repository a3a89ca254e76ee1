"""What both tiers' test_oracle.py share."""

import torch
from torch.nn.utils.rnn import pad_sequence

from fairseq_natlev.edits import oracle_actions
from fairseq_natlev.edits.operations import delete_tokens, insert_placeholders

HOLE = -7


def edit_cost(hypothesis, reference):
    """The plain dynamic programme for the fewest deletions plus insertions."""
    costs = list(range(len(reference) + 1))
    for row, token in enumerate(hypothesis, 1):
        above = costs
        costs = [row]
        for column, wanted in enumerate(reference):
            edit = 1 + min(above[column + 1], costs[column])
            costs.append(min(edit, above[column]) if token == wanted else edit)
    return costs[-1]


def framed(rows, pad=1):
    return pad_sequence([torch.tensor([0, *row, 2]) for row in rows], True, pad)


def sides(pairs):
    return tuple(map(framed, zip(*pairs, strict=True)))


def assert_minimal(pairs):
    actions = oracle_actions(*sides(pairs))
    costs = actions.delete.sum(1) + actions.inserted.sum(1)
    assert costs.tolist() == [edit_cost(*pair) for pair in pairs]


def assert_rebuilds(pairs):
    hypothesis, reference = sides(pairs)
    actions = oracle_actions(hypothesis, reference)
    gapped = insert_placeholders(
        delete_tokens(hypothesis, actions.delete), actions.placeholders, HOLE
    )
    assert torch.equal(gapped == HOLE, actions.inserted)
    assert torch.equal(
        gapped.masked_scatter(gapped == HOLE, reference[actions.inserted]), reference
    )
    assert not actions.delete[hypothesis <= 2].any()
