"""What stock fairseq's Levenshtein Transformer needs in order to train, and to decode on a GPU."""

import functools
from typing import Any

import torch
from fairseq import iterative_refinement_generator
from fairseq.models.nat import levenshtein_transformer
from torch import Tensor

from ..edits import oracle_actions


def repair_stock_levenshtein() -> None:
    # Its own oracle is not in the package on PyPI.
    levenshtein_transformer._get_ins_targets = _insertion_labels
    levenshtein_transformer._get_del_targets = _deletion_labels
    _number_sentences_on_their_device()


def _insertion_labels(state: Tensor, target: Tensor, pad: int, unk: int) -> tuple[Tensor, ...]:
    actions = oracle_actions(state, target, pad)
    return actions.inserted, target.masked_fill(actions.inserted, unk), actions.placeholders


def _deletion_labels(state: Tensor, target: Tensor, pad: int) -> Tensor:
    return oracle_actions(state, target, pad).delete.long()


class _TorchOn:
    """torch, but for an `arange` on the given device."""

    def __init__(self, device: torch.device) -> None:
        self.arange = functools.partial(torch.arange, device=device)

    def __getattr__(self, name: str) -> Any:
        return getattr(torch, name)


def _number_sentences_on_their_device() -> None:
    """The generator indexes numbers on the host with a mask on the GPU, which torch now refuses."""
    generator_class = iterative_refinement_generator.IterativeRefinementGenerator
    generate = generator_class.generate

    @functools.wraps(generate)
    def on_any_device(generator: Any, models: Any, sample: Any, *args: Any, **kwargs: Any) -> Any:
        iterative_refinement_generator.torch = _TorchOn(sample["net_input"]["src_tokens"].device)
        return generate(generator, models, sample, *args, **kwargs)

    generator_class.generate = on_any_device
