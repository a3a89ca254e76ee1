"""Edits on batches of right-padded sequences."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ..symbols import BOS, EOS, PAD


def words(tokens: Tensor) -> Tensor:
    """bool, like `tokens`: everything but <s>, </s> and padding."""
    return tokens > EOS


def gaps(tokens: Tensor) -> Tensor:
    """bool [B, N - 1]: the places between two tokens."""
    return tokens[:, 1:] != PAD


def empty_sequences(like: Tensor) -> Tensor:
    """[B, 2]: `<s> </s>` for each row of `like`."""
    return F.pad(like.new_full((len(like), 1), EOS), (1, 0), value=BOS)


def as_batch(sentences: Sequence[Sequence[int]]) -> Tensor:
    """A padded `<s> ... </s>` row for each sentence."""
    width = max(map(len, sentences))
    return torch.tensor([[BOS, *row, EOS, *[PAD] * (width - len(row))] for row in sentences])


def with_rows(batch: Tensor, rows: Tensor, new: Tensor) -> Tensor:
    """The batch, with `new` in place of the given rows. The widths may differ."""
    width = max(batch.shape[1], new.shape[1])
    return pad_to(batch, width).index_copy(0, rows, pad_to(new, width))


def pad_to(tokens: Tensor, width: int) -> Tensor:
    return F.pad(tokens, (0, width - tokens.shape[1]), value=PAD)


def select(take_first: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """Row by row, one of two batches of any widths. `take_first` is bool [B]."""
    width = max(first.shape[1], second.shape[1])
    return torch.where(take_first[:, None], pad_to(first, width), pad_to(second, width))


def delete_tokens(tokens: Tensor, delete: Tensor, filler: int = PAD) -> Tensor:
    """Remove the marked tokens and close the gaps. The width stays."""
    order = delete.to(torch.uint8).argsort(dim=1, stable=True)
    return tokens.masked_fill(delete, filler).gather(1, order)


def insert_placeholders(tokens: Tensor, counts: Tensor, placeholder: int) -> Tensor:
    """Put `counts[b, k]` placeholders after token k. `counts` is [B, N-1], zero past the end."""
    present = tokens != PAD
    lengths = present.sum(1) + counts.sum(1)
    width = int(lengths.max())
    columns = torch.arange(width + 1, device=tokens.device)
    result = torch.where(columns < lengths[:, None], placeholder, PAD)
    places = F.pad((counts + 1).cumsum(1), (1, 0)).masked_fill(~present, width)
    return result.scatter_(1, places, tokens)[:, :width]


def rank_within_run(marked: Tensor) -> Tensor:
    """For each marked position, its number in its run of marked ones, from 1; zero elsewhere."""
    total = marked.cumsum(1)
    return total - total.masked_fill(marked, 0).cummax(1).values
