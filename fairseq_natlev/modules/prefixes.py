"""Sentences that begin alike, for a decoder whose positions see only earlier ones."""

from collections.abc import Sequence

import torch

from ..utils.batching import Prefixes, Sentences, share_prefixes
from .layout import Layout, to_device


class SharedPrefixes(Layout):
    """The layout of what is left of each sentence after a prefix that an earlier one has."""

    def __init__(
        self,
        rows: Sequence[int],
        sentences: Sentences,
        device: torch.device,
        shared: Prefixes | None = None,
    ) -> None:
        lengths, kept, owners = shared or share_prefixes(rows, sentences)
        super().__init__(lengths, device)
        self.whole = Layout([len(sentence) for sentence in sentences], device)
        self.kept = to_device(kept, device)
        """[T]: where each of this layout's tokens is in `whole`."""
        self.owners = to_device(owners, device)
        """For each token of `whole`, the one of this layout that stands for it."""
