"""Trains an autoregressive baseline from a teacher's weights, with the students' own settings."""

import argparse
import re
import subprocess
import sys
from pathlib import Path

import torch

from fairseq_natlev.modules.config import SIZES
from fairseq_natlev.recipes.settings import as_arguments
from fairseq_natlev.tasks.checkpoints import load_state

_FLAGS = """--user-dir fairseq_natlev --arch transformer --share-all-embeddings
    --criterion label_smoothed_cross_entropy --label-smoothing 0.1 --optimizer adam
    --adam-betas (0.9,0.98) --lr 0.003 --lr-scheduler polynomial_decay --warmup-updates 100
    --max-tokens 2000 --num-workers 0 --disable-validation --no-epoch-checkpoints
    --save-interval-updates 250 --keep-interval-updates 1 --log-format simple"""


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.baseline", description=__doc__)
    parser.add_argument("data", help="a data folder")
    parser.add_argument("teacher", help="a transformer with shared embeddings")
    parser.add_argument("output", type=Path, help="gets checkpoint_last.pt")
    parser.add_argument("--decoder-layers", type=int, default=1)
    parser.add_argument("--dropout", type=float, default=0, help="the students'")
    parser.add_argument("--updates", type=int, required=True)
    args = parser.parse_args()

    state = load_state(args.teacher)
    sizes = {name: getattr(state["cfg"].model, name) for name in SIZES["tiny"]}
    dropped = sizes["decoder_layers"] - args.decoder_layers
    weights = {}
    for name, weight in state["model"].items():  # the top layers stay
        name = re.sub(r"(?<=^decoder\.layers\.)\d+", lambda n: str(int(n[0]) - dropped), name)
        if ".-" not in name:
            weights[name] = weight
    args.output.mkdir(parents=True, exist_ok=True)
    torch.save(state | {"model": weights}, args.output / "start.pt")
    settings = {name: value for name, value in sizes.items() if value is not False} | {
        "dropout": args.dropout,
        "decoder_layers": args.decoder_layers,
        "finetune_from_model": args.output / "start.pt",
        "save_dir": args.output,
        "max_update": args.updates,
        "total_num_update": args.updates,
    }
    command = [sys.executable, "-m", "fairseq_cli.train", args.data, *_FLAGS.split()]
    subprocess.run(command + as_arguments(settings), check=True)


if __name__ == "__main__":
    main()
