"""Trains the autoregressive rival of a pruned T5 student: the same T5, pruned in the same way.

It gets the student's translations, optimizer and training code, for a given time.
"""

import argparse
import copy
import itertools
import random
import shutil
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor

from fairseq_natlev.batches import Sentences, by_length, flatten
from fairseq_natlev.convert.pretrained import Pretrained, model_file
from fairseq_natlev.formats.data_folder import DataFolder
from fairseq_natlev.models.extensions.imitation import Imitation
from fairseq_natlev.models.extensions.starting import initialise
from fairseq_natlev.modules.blocks import FeedForward, SelfAttention
from fairseq_natlev.modules.config import CopyingSettings
from fairseq_natlev.modules.cpu import linear
from fairseq_natlev.modules.network import ScoringNetwork, Vocabularies
from fairseq_natlev.modules.scoring import smoothed_cross_entropy
from fairseq_natlev.optimizers.relative_adam import RelativeAdam, RelativeAdamConfig
from fairseq_natlev.processes import keep_freed_memory
from fairseq_natlev.symbols import EOS

Pairs = tuple[Sentences, Sentences]
_WARMUP_SHARE = 0.02
_SAMPLE_PAIRS = 300


def pruned(teacher: ScoringNetwork, data: DataFolder, pairs: Pairs, layers: int, width: int) -> Any:
    settings = replace(
        CopyingSettings.rebuild(teacher.cfg),
        decoder_layers=layers,
        encoder_ffn_embed_dim=width,
        decoder_ffn_embed_dim=width,
        skip_prompt=True,
        freeze_embeddings=True,
    )
    rival: Any = ScoringNetwork(settings, Vocabularies.of(*data.symbols))
    rival.start_token = teacher.start_token
    sample = pairs[0][:_SAMPLE_PAIRS], pairs[1][:_SAMPLE_PAIRS]
    initialise(rival, teacher, True, "the teacher", sample)
    return rival


def batches(pairs: Pairs, tokens: int) -> Iterator[Pairs]:
    sources, targets = pairs
    lengths = [1 + max(map(len, pair)) for pair in zip(sources, targets, strict=True)]
    groups = by_length(lengths, tokens, len(lengths))
    for epoch in itertools.count():
        for rows in random.Random(epoch).sample(groups, len(groups)):
            yield [sources[row] for row in rows], [targets[row] for row in rows]


def train(rival: Any, teacher: ScoringNetwork, pairs: Pairs, args: argparse.Namespace) -> int:
    """Returns the number of updates."""
    imitation = Imitation(rival, teacher)
    # T5's own classes have no place for a change to these.
    for part in (rival.encoder.relative_positions, rival.decoder.relative_positions):
        part.requires_grad_(False)
    weights = [weight for weight in rival.parameters() if weight.requires_grad]
    optimizer = RelativeAdam(RelativeAdamConfig(adam_betas="(0.9,0.98)", lr=[0]), weights)
    seen = np.union1d(flatten(pairs[1]), [EOS])
    table = rival.output_table[seen]
    started = time.process_time()
    updates = 0
    for sources, targets in batches(pairs, args.tokens_per_update):
        done = (time.process_time() - started) / (60 * args.minutes)
        if done >= 1:
            break
        optimizer.set_lr(args.lr * min(done / _WARMUP_SHARE, 1 - done))
        with torch.autocast("cpu", torch.bfloat16, torch.cpu._is_avx512_bf16_supported()):
            encoded, losses = imitation(rival, sources)
            error = losses["encoder_error"] / len(sources)
            logits = linear(rival.read_targets(targets, encoded.source_cache), table)
        labels = seen.searchsorted(flatten([[*target, EOS] for target in targets]))
        loss = smoothed_cross_entropy(logits, torch.from_numpy(labels), 0)[0] / len(labels)
        optimizer.zero_grad()
        optimizer.backward(loss + error)
        optimizer.step()
        updates += 1
        if updates % 200 == 0:
            print(f"update {updates}: loss {loss:.3f}, encoder error {error:.3f}", flush=True)
    return updates


def as_t5(rival: ScoringNetwork, name: str) -> Any:
    """The reverse of `convert.t5.weights`, for CTranslate2 to read."""
    teacher = transformers.T5ForConditionalGeneration.from_pretrained(name)
    config = copy.deepcopy(teacher.config)
    config.d_ff = rival.cfg.encoder_ffn_embed_dim
    config.num_decoder_layers = rival.cfg.decoder_layers
    model = transformers.T5ForConditionalGeneration(config)
    weights = teacher.state_dict()
    keys_and_values = iter(rival.decoder.source_input.weight.chunk(2 * config.num_decoder_layers))
    for side, stack in (("encoder", rival.encoder), ("decoder", rival.decoder)):
        weights[f"{side}.final_layer_norm.weight"] = stack.norm.weight
        for index, layer in enumerate(stack.layers):
            for place, block in enumerate(layer.children()):
                matrices = _matrices(block, keys_and_values, config.d_kv)
                matrices["layer_norm"] = block.norm.weight
                for key, weight in matrices.items():
                    weights[f"{side}.block.{index}.layer.{place}.{key}.weight"] = weight
    model.load_state_dict({key: weights[key] for key in model.state_dict()})
    return model


def _matrices(block: Any, keys_and_values: Iterator[Tensor], head_width: int) -> dict[str, Tensor]:
    incoming = block.input.weight
    outgoing = block.output.weight
    if isinstance(block, FeedForward):
        return {"DenseReluDense.wi": incoming, "DenseReluDense.wo": outgoing}
    if isinstance(block, SelfAttention):
        name = "SelfAttention"
        (queries, keys, values) = incoming.chunk(3)
    else:
        name = "EncDecAttention"
        queries = incoming
        keys = next(keys_and_values)
        values = next(keys_and_values)
    parts = {"q": queries / head_width**0.5, "k": keys, "v": values, "o": outgoing}
    return {f"{name}.{key}": weight for key, weight in parts.items()}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.t5_baseline", description=__doc__)
    parser.add_argument("data", type=Path, help="the student's distilled data folder")
    parser.add_argument("output", type=Path, help="gets a Hugging Face model that needs no prompt")
    parser.add_argument("--minutes", type=float, required=True, help="of CPU time")
    parser.add_argument("--teacher", default="google-t5/t5-small")
    parser.add_argument("--decoder-layers", type=int, default=2)
    parser.add_argument("--ffn-width", type=int, default=768)
    parser.add_argument("--tokens-per-update", type=int, default=300)
    parser.add_argument("--lr", type=float, default=0.012)
    args = parser.parse_args()

    keep_freed_memory()
    data = DataFolder(args.data)
    sources, targets = (side.block(0, len(side)).sentences() for side in data.read("train"))
    prompt = data.as_ids((data.manifest.distilled or {}).get("prompt", ""), 0)
    teacher = Pretrained(args.teacher).network(data, " ".join(map(str, prompt)))
    rival = pruned(teacher, data, (sources, targets), args.decoder_layers, args.ffn_width)
    updates = train(rival.train(), teacher, (sources, targets), args)
    as_t5(rival, args.teacher).save_pretrained(args.output)
    transformers.AutoTokenizer.from_pretrained(args.teacher).save_pretrained(args.output)
    shutil.copy(model_file(args.teacher, "spiece.model"), args.output)
    print(f"{updates} updates")


if __name__ == "__main__":
    main()
