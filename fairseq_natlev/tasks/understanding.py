"""Telling that a stock checkpoint has another dictionary of the same size, which it cannot show.

To a trained model, text in another dictionary is noise.
"""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from ..batches import Sentences
from ..edits.operations import as_batch, words
from ..formats.data_folder import DataFolder
from ..formats.folder import Folder
from ..messages import NatlevError
from ..models.levenshtein import LevenshteinTransformer
from ..symbols import FIRST_WORD

Prediction = Callable[[Sentences, Sentences], tuple[float, list[int]]]
"""From sources and targets to a model's log-probability of some target tokens, and those tokens."""

_FEWEST_UPDATES = 1000
_FEWEST_PAIRS = 16
_MOST_PAIRS = 64


def check_understands(
    predict: Prediction, limit: int, state: Mapping[str, Any], folder: Folder, name: str
) -> None:
    """Raises NatlevError if a trained model predicts the folder worse than word counts do."""
    if state["optimizer_history"][-1]["num_updates"] < _FEWEST_UPDATES:
        return
    pairs = _sample(folder, limit) if isinstance(folder, DataFolder) else []
    if len(pairs) < _FEWEST_PAIRS:
        return
    sources, targets = zip(*pairs, strict=True)
    score, tokens = predict(sources, targets)
    counts = torch.tensor(folder.vocabularies[1].frequencies()).float()
    if score < (counts / counts.sum()).log()[tokens].sum():
        raise NatlevError(
            f"{name}: predicts {folder.path} worse than word counts do; "
            "was it trained with another dictionary or in the other direction?"
        )


def _sample(folder: DataFolder, limit: int) -> list[tuple[list[int], list[int]]]:
    splits = [split for split in folder.splits() if folder.has(split, folder.target_lang)]
    if not splits:
        return []
    sources, targets = (side.block(0, _MOST_PAIRS).sentences() for side in folder.read(splits[-1]))
    return [pair for pair in zip(sources, targets, strict=True) if max(map(len, pair)) < limit]


@torch.no_grad()
def fill_every_second_token(
    model: LevenshteinTransformer, sources: Sentences, targets: Sentences
) -> tuple[float, list[int]]:
    """A LevT's `Prediction`."""
    batch = as_batch(targets)
    is_hidden = words(batch) & (torch.arange(batch.shape[1]) % 2 == 1)
    unfilled = batch.masked_fill(is_hidden, model.placeholder)
    logits = model.eval().words_at_placeholders(unfilled, model.encode(sources).source_cache)
    tokens = batch[is_hidden]
    scores = logits.log_softmax(1).gather(1, tokens[:, None] - FIRST_WORD)
    return float(scores.sum()), tokens.tolist()
