"""Plots BLEU against training minutes, from the results.json of two recipes."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

_CURVES = {
    "levenshtein": "Our LevT",
    "stock-muon": "Stock LevT, Muon",
    "stock": "Stock LevT, Adam",
    "autoregressive": "One-layer student",
}


def points(results: Path, student: str) -> list[tuple[float, float]]:
    """The CPU minutes and the BLEU of each training of that student."""
    run = json.loads(results.read_bytes())
    bleu = {row["system"]: row["bleu"] for row in run["rows"]}
    names = [name for name in (student, f"{student}-brief") if name in bleu]
    # Only our models have a second row, which is the one with the papers' decoding.
    return [(run["cpu_minutes"][name], bleu.get(f"{name}-alone", bleu[name])) for name in names]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("short", type=Path, help="of level_short")
    parser.add_argument("long", type=Path, help="of level")
    parser.add_argument("image", type=Path)
    args = parser.parse_args(arguments)
    figure = Figure(figsize=(7, 4.2), layout="constrained")
    plot = figure.add_subplot(xlabel="Minutes of training on one CPU core", ylabel="BLEU")
    for student, label in _CURVES.items():
        curve = sorted(points(args.short, student) + points(args.long, student))
        plot.plot(*zip(*curve, strict=True), "o-", label=label)
    teacher = json.loads(args.long.read_bytes())["rows"][0]
    plot.axhline(teacher["bleu"], color="tab:grey", linestyle="--", label="Teacher, beam 4")
    plot.set_xlim(left=0)
    plot.grid(alpha=0.3)
    plot.legend(fontsize=8)
    figure.savefig(args.image, dpi=100)


if __name__ == "__main__":
    main()
