"""Plots BLEU against training minutes, from the results.json of the recipe `level`."""

import argparse
import json
import tomllib
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

_RECIPE = Path(__file__).with_name("level.toml")
_CURVES = {
    "Our LevT": ["levenshtein-short", "levenshtein-medium", "levenshtein"],
    "Our LevT, paper's roll-in": ["paper"],
    "Stock LevT, Muon": ["stock-muon-medium", "stock-muon"],
    "Stock LevT, Adam": ["stock-medium", "stock"],
    "One-layer student": ["autoregressive"],
}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("image", type=Path)
    args = parser.parse_args(arguments)
    recipe = tomllib.loads(_RECIPE.read_text())
    bleu = {row["system"]: row["bleu"] for row in json.loads(args.results.read_bytes())["rows"]}
    figure = Figure(figsize=(7, 4.2), layout="constrained")
    plot = figure.add_subplot(xlabel="Minutes of training on one CPU core", ylabel="BLEU")
    for label, students in _CURVES.items():
        minutes = [recipe[name]["minutes"] for name in students]
        # Only our models have a second row, which is the one with the papers' decoding.
        scores = [bleu.get(f"{name}-alone", bleu[name]) for name in students]
        plot.plot(minutes, scores, "o-", label=label)
    plot.axhline(bleu["teacher"], color="tab:grey", linestyle="--", label="Teacher, beam 4")
    plot.set_xlim(left=0)
    plot.grid(alpha=0.3)
    plot.legend(fontsize=8)
    figure.savefig(args.image, dpi=100)


if __name__ == "__main__":
    main()
