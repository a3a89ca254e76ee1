"""Sentences that begin alike, for a decoder whose positions see only earlier ones."""

from collections.abc import Sequence

import torch

from .layout import Layout, to_device


class SharedPrefixes(Layout):
    """The layout of what is left of each sentence after a prefix that an earlier one has.

    `rows` names each sentence's source: only those of one source have equal states.
    """

    def __init__(
        self, rows: Sequence[int], sentences: Sequence[Sequence[int]], device: torch.device
    ) -> None:
        known: dict[tuple[int, int], int] = {}
        kept: list[int] = []
        owners: list[int] = []
        lengths = []
        for row, sentence in zip(rows, sentences, strict=True):
            start, owner = len(kept), -1 - row
            for count, token in enumerate(sentence, 1):
                owner = known.setdefault((owner, token), len(kept))
                if owner == len(kept) or count == len(sentence):  # a layout has no empty rows
                    owner = len(kept)
                    kept.append(len(owners))
                owners.append(owner)
            lengths.append(len(kept) - start)
        super().__init__(lengths, device)
        self.whole = Layout([len(sentence) for sentence in sentences], device)
        self.kept = to_device(kept, device)
        """[T]: where each of this layout's tokens is in `whole`."""
        self.owners_on_host, self.owners = owners, to_device(owners, device)
        """For each token of `whole`, the one of this layout that stands for it."""
