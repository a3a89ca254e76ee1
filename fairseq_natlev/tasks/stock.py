"""Stock fairseq's Levenshtein Transformer trains with our oracle, since its own is not on PyPI."""

from fairseq.models.nat import levenshtein_transformer
from torch import Tensor

from ..edits import oracle_actions


def give_stock_our_oracle() -> None:
    levenshtein_transformer._get_ins_targets = _insertion_labels
    levenshtein_transformer._get_del_targets = _deletion_labels


def _insertion_labels(state: Tensor, target: Tensor, pad: int, unk: int) -> tuple[Tensor, ...]:
    actions = oracle_actions(state, target, pad)
    return actions.inserted, target.masked_fill(actions.inserted, unk), actions.placeholders


def _deletion_labels(state: Tensor, target: Tensor, pad: int) -> Tensor:
    return oracle_actions(state, target, pad).delete.long()
