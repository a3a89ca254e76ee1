"""A LevT training step beside stock fairseq's, each through fairseq's own trainer.

python -m benchmarks.training DATA [--size base] [--max-tokens 8192] [--profile]
"""

import argparse
import itertools
import json
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from fairseq import options, tasks
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq.trainer import Trainer

from fairseq_natlev.backends.torch_loading import choose_device
from fairseq_natlev.modules.config import SIZES
from fairseq_natlev.modules.cpu import has_fast_bfloat16
from fairseq_natlev.recipes.settings import as_arguments
from fairseq_natlev.recipes.timing import hardware, interleaved

_COMMON = """--user-dir fairseq_natlev --share-all-embeddings --label-smoothing 0.1 --lr 1e-6
    --distributed-world-size 1 --num-workers 0 --fp16-init-scale 1"""
_STOCK = "--task translation_lev --arch levenshtein_transformer --criterion nat_loss"
_OURS = "--task natlev_levenshtein --arch natlev_levenshtein --criterion natlev_levenshtein"
_PAPER = f"{_OURS} --preset paper"
SYSTEMS = {
    "Stock": f"{_STOCK} --optimizer adam",
    "Ours, stock's roll-in": f"{_OURS} --preset stock --optimizer adam",
    "Ours, the paper's roll-in": f"{_PAPER} --optimizer adam",
    "Ours, the paper's roll-in, Muon": f"{_PAPER} --optimizer muon",
    "Ours, default roll-in": f"{_OURS} --optimizer adam",
}
_IN_BFLOAT16 = {"Ours, the paper's roll-in, bfloat16": f"{_PAPER} --optimizer adam --bf16-autocast"}
_BATCHES = 10


class Training:
    """A trainer with random weights, and the first batches of its shuffled epoch."""

    def __init__(self, arguments: list[str], batches: int) -> None:
        parsed = options.parse_args_and_arch(options.get_training_parser(), arguments)
        cfg = convert_namespace_to_omegaconf(parsed)
        task = tasks.setup_task(cfg.task)
        model = task.build_model(cfg.model)
        self.trainer = Trainer(cfg, task, model, task.build_criterion(cfg.criterion))
        epoch = self.trainer.get_train_iterator(epoch=1).next_epoch_itr()
        self.batches = list(itertools.islice(epoch, batches))

    def run(self) -> None:
        for batch in self.batches:
            self.trainer.train_step([batch])

    def profile(self) -> str:
        with torch.profiler.profile() as profiler:
            self.run()
        order = "self_device_time_total" if self.trainer.cuda else "self_cpu_time_total"
        return str(profiler.key_averages().table(sort_by=order, row_limit=40))


def trainings(
    data: Path, size: str, device: torch.device, max_tokens: int, batches: int = _BATCHES
) -> dict[str, Training]:
    """In fp16 on a GPU, and in float32 on a CPU. Stock has no bfloat16 for a CPU."""
    flags = SIZES[size] | {
        "max_tokens": max_tokens,
        "fp16" if device.type == "cuda" else "cpu": True,
    }
    common = [str(data), *_COMMON.split(), *as_arguments(flags)]
    systems = dict(SYSTEMS)
    if device.type == "cpu" and has_fast_bfloat16(device):
        systems |= _IN_BFLOAT16
    return {name: Training(common + own.split(), batches) for name, own in systems.items()}


def measure(found: Mapping[str, Training], repeats: int) -> list[dict[str, Any]]:
    """Random weights write the longest sequences that they may, which costs our default more."""
    for training in found.values():
        training.run()  # warm-up
    jobs = {name: training.run for name, training in found.items()}
    seconds = interleaved(jobs, repeats)
    steps = {name: seconds[name] / len(found[name].batches) for name in found}
    return [
        {"system": name, "ms": round(1e3 * step, 1), "speed_up": round(steps["Stock"] / step, 2)}
        for name, step in steps.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.training", description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--size", choices=SIZES, default="base")
    parser.add_argument("--max-tokens", type=int, default=8192)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--profile", action="store_true", help="also list our step's operators")
    args = parser.parse_args()
    logging.disable(logging.INFO)
    device = choose_device(None)
    found = trainings(args.data, args.size, device, args.max_tokens)
    results = {"hardware": hardware(device), "size": args.size, "max_tokens": args.max_tokens}
    print(json.dumps(results | {"rows": measure(found, args.repeats)}, indent=1))
    if args.profile:
        print(found["Ours, the paper's roll-in"].profile())


if __name__ == "__main__":
    main()
