"""Trains the autoregressive baseline for a T5 student: the same T5, cut to few decoder layers.

It gets the student's translations, optimizer and frozen embeddings, for a given time.
"""

import argparse
import itertools
import random
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
import transformers
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from fairseq_natlev.batches import by_length
from fairseq_natlev.formats.data_folder import DataFolder

_PAD, _EOS = 0, 1
_WARMUP_SHARE = 0.03


def cut(name: str, layers: int, dropout: float) -> Any:
    """The first layer holds the position biases. The others are spread up to the top one."""
    model = transformers.T5ForConditionalGeneration.from_pretrained(name, dropout_rate=dropout)
    blocks = model.decoder.block
    kept = [round(n * (len(blocks) - 1) / max(layers - 1, 1)) for n in range(layers)]
    model.decoder.block = torch.nn.ModuleList(blocks[n] for n in kept)
    model.config.num_decoder_layers = layers
    return model


def read(data: DataFolder, tokenizer: Any) -> list[list[Tensor]]:
    """The sources and the targets, in T5's ids."""
    ids = torch.tensor(tokenizer.convert_tokens_to_ids(data.vocabularies[1].symbols))
    sides = (side.block(0, len(side)).sentences() for side in data.read("train"))
    return [[F.pad(ids[list(row)], (0, 1), value=_EOS) for row in side] for side in sides]


def batches(sides: list[list[Tensor]], tokens: int) -> Iterator[list[Tensor]]:
    lengths = [max(len(source), len(target)) for source, target in zip(*sides, strict=True)]
    groups = by_length(lengths, tokens, len(lengths))
    for epoch in itertools.count():
        for rows in random.Random(epoch).sample(groups, len(groups)):
            yield [pad_sequence([side[row] for row in rows], True, _PAD) for side in sides]


def train(model: Any, sides: list[list[Tensor]], tokens: int, rate: float, seconds: float) -> int:
    """Returns the number of updates."""
    model.shared.weight.requires_grad = False
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    scales = (max(float(weight.data.square().mean().sqrt()), 0.01) for weight in weights)
    groups = [{"params": [w], "scale": scale} for w, scale in zip(weights, scales, strict=True)]
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.98), weight_decay=0, fused=True)
    seen = torch.cat(sides[1]).unique().to(model.device)
    table = model.shared.weight[seen] * model.model_dim**-0.5
    started, updates = time.monotonic(), 0
    for batch in batches(sides, tokens):
        done = (time.monotonic() - started) / seconds
        if done >= 1:
            break
        for group in optimizer.param_groups:
            group["lr"] = rate * group["scale"] * min(done / _WARMUP_SHARE, 1 - done)
        source, target = (side.to(model.device) for side in batch)
        with torch.autocast(model.device.type, torch.bfloat16, enabled=model.device.type == "cuda"):
            encoded = model.encoder(source, source != _PAD)[0]
            states = model.decoder(
                F.pad(target[:, :-1], (1, 0), value=_PAD),
                encoder_hidden_states=encoded,
                encoder_attention_mask=source != _PAD,
                use_cache=False,
            )[0]
            labels = torch.searchsorted(seen, target).masked_fill(target == _PAD, -100)
            loss = F.cross_entropy(F.linear(states, table).flatten(0, 1), labels.flatten())
        optimizer.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        updates += 1
        if updates % 200 == 0:
            print(f"update {updates}: loss {loss.item():.3f}", flush=True)
    return updates


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.t5_baseline", description=__doc__)
    parser.add_argument("data", type=Path, help="the student's distilled data folder")
    parser.add_argument("output", type=Path, help="gets a Hugging Face model that needs no prompt")
    parser.add_argument("--minutes", type=float, required=True)
    parser.add_argument("--teacher", default="google-t5/t5-small")
    parser.add_argument("--decoder-layers", type=int, default=2)
    parser.add_argument("--tokens-per-update", type=int, default=10_000)
    parser.add_argument("--lr", type=float, default=0.01)
    parser.add_argument("--dropout", type=float, default=0.1)
    args = parser.parse_args()

    tokenizer = transformers.AutoTokenizer.from_pretrained(args.teacher)
    model = cut(args.teacher, args.decoder_layers, args.dropout)
    model.to("cuda" if torch.cuda.is_available() else "cpu").train()
    sides = read(DataFolder(args.data), tokenizer)
    updates = train(model, sides, args.tokens_per_update, args.lr, 60 * args.minutes)
    model.save_pretrained(args.output)
    tokenizer.save_pretrained(args.output)
    print(f"{updates} updates")


if __name__ == "__main__":
    main()
