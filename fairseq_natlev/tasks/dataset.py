"""fairseq's sentence pairs, with drafts or fertilities beside them, and its dictionary."""

import logging
import re
from functools import cached_property
from typing import Any

import numpy as np
import torch
from fairseq.data import (
    BaseWrapperDataset,
    Dictionary,
    FairseqDataset,
    LanguagePairDataset,
    data_utils,
)
from numpy.typing import NDArray

from ..messages import NatlevError
from ..models.registered import HostBatch
from ..symbols import EOS, PAD

logger = logging.getLogger(__name__)

Sample = dict[str, Any]


class PairDataset(BaseWrapperDataset):
    """Training drops the pairs that a model cannot learn from. Other splits keep every line."""

    def __init__(
        self,
        pairs: LanguagePairDataset,
        limits: tuple[int, int],
        name: str,
        for_training: bool = False,
        drafts: Any = None,
        fertilities: Any = None,
        references: Any = None,
    ) -> None:
        super().__init__(pairs)
        pairs.input_feeding = False
        self.name = name
        self.for_training = for_training
        self.drafts = drafts
        self.fertilities = fertilities
        self.references = references
        sources = pairs.src_sizes
        targets = np.full_like(sources, 2) if pairs.tgt_sizes is None else pairs.tgt_sizes
        others = [side.sizes for side in (drafts, references) if side is not None]
        longer_target = np.max([targets, *others], 0)
        self.empty = (sources < 2) | (targets < 2)
        self.overlong = (sources > limits[0]) | (longer_target > limits[1])
        self.unreadable = sources > limits[0]
        # What cannot be run costs nothing, and must not trip fairseq's check on --max-tokens.
        self.costs = np.where(
            self.overlong, np.where(self.unreadable, 1, sources), np.maximum(sources, longer_target)
        )

    def __getitem__(self, index: int) -> Sample:
        item: Sample = self.dataset[index]
        if self.unreadable[index]:
            item["source"] = torch.tensor([EOS])
        return item

    def batch_by_size(
        self, indices: NDArray[np.int64], max_tokens: int | None = None, **limits: Any
    ) -> Any:
        """A pair over `--max-tokens` is skipped in training. Elsewhere it is a batch alone."""
        if max_tokens and self.for_training:
            too_long = self.costs[indices] > max_tokens
            if too_long.all():
                raise NatlevError(
                    f"{self.name}: every pair is longer than --max-tokens {max_tokens}"
                )
            if too_long.any():
                logger.warning("%s: skipped %d pairs over --max-tokens", self.name, too_long.sum())
            indices = indices[~too_long]
        elif max_tokens:
            self.costs = self.costs.clip(max=max_tokens)
        # The wrapper would hand batching to the wrapped pairs, which know nothing of `costs`.
        return FairseqDataset.batch_by_size(self, indices, max_tokens, **limits)

    def num_tokens(self, index: int) -> int:
        return int(self.costs[index])

    def num_tokens_vec(self, indices: NDArray[np.int64]) -> NDArray[np.int64]:
        return self.costs[indices].astype(np.int64)

    def filter_indices_by_size(
        self, indices: NDArray[np.int64], max_sizes: Any
    ) -> tuple[NDArray[np.int64], list[int]]:
        if not self.for_training:
            for index in np.flatnonzero(self.unreadable):
                logger.warning(
                    "%s, line %d: too long for the model; left empty", self.name, index + 1
                )
            return indices, []
        unusable = self.empty | self.overlong
        if unusable.any():
            counts = self.empty.sum(), (self.overlong & ~self.empty).sum()
            logger.warning("%s: dropped %d empty and %d overlong pairs", self.name, *counts)
        return indices[~unusable[indices]], []

    def collater(self, samples: list[Sample]) -> Sample:
        batch: Sample = self.dataset.collater(samples)
        if not batch:
            return batch
        ids = batch["id"].tolist()
        batch["split"] = self.name
        # An array, since fairseq would inspect a list's every item on the way to a GPU.
        batch["usable"] = ~(self.empty[ids] | self.overlong[ids])
        if self.drafts is not None:
            batch["draft"] = data_utils.collate_tokens([self.drafts[index] for index in ids], PAD)
        if batch.get("target") is not None:
            source = batch["net_input"]["src_tokens"]
            sides: dict[str, Any] = {} if self.drafts is None else {"draft": batch["draft"]}
            if self.fertilities is not None:
                sides["fertilities"] = [self.fertilities[index] for index in ids]
            if self.references is not None:
                references = [self.references[index] for index in ids]
                sides["reference"] = data_utils.collate_tokens(references, PAD)
            batch["on_host"] = HostBatch(batch["id"], source, batch["target"], sides)
        return batch


def usable_rows(sample: Sample) -> Sample | None:
    """The part of a batch that has a loss, or None."""
    rows = np.flatnonzero(sample["usable"]).tolist()
    if len(rows) == len(sample["usable"]):
        return sample
    if not rows:
        return None
    part: Sample = {"id": sample["id"][rows]}
    part["net_input"] = {"src_tokens": sample["net_input"]["src_tokens"][rows]}
    for side in {"target", "draft"} & sample.keys():
        tokens = sample[side][rows]
        part[side] = tokens[:, : int((tokens != PAD).sum(1).max())]
    if fertilities := sample["on_host"].sides.get("fertilities"):
        part["fertilities"] = [fertilities[row] for row in rows]
    part["ntokens"] = int((part["target"] != PAD).sum())
    return part


_BYTES = re.compile("(?:<0x[0-9A-F]{2}>)+")


class TextDictionary(Dictionary):
    """With it `--remove-bpe` gives text, whichever kind of subwords it holds."""

    @cached_property
    def _holds_pieces(self) -> bool:
        return 10 * sum(symbol.startswith("\u2581") for symbol in self.symbols) > len(self)

    def string(self, tensor: Any, bpe_symbol: str | None = None, *args: Any, **kwargs: Any) -> str:
        if bpe_symbol not in ("subword_nmt", "@@ ", "sentencepiece") or not self._holds_pieces:
            return str(super().string(tensor, bpe_symbol, *args, **kwargs))
        return _BYTES.sub(_as_text, super().string(tensor, "sentencepiece", *args, **kwargs))


def _as_text(pieces: re.Match[str]) -> str:
    return bytes.fromhex(re.sub("<0x|>", "", pieces[0])).decode(errors="ignore")
