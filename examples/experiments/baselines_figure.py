"""Plots BLEU against latency, from the results.json of the recipe `baselines`."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

_OURS = {
    "plain-alone": "Plain NAT",
    "fertility-alone": "Fertility NAT",
    "glat-alone": "GLAT",
    "ctc-glat-alone": "CTC with glancing",
    "cmlm-alone": "CMLM",
    "levenshtein-alone": "LevT",
}
_OTHERS = {
    "teacher": "Teacher, beam 4",
    "teacher-greedy": "Teacher, greedy",
    "autoregressive": "One-layer student",
    "stock": "Stock LevT",
    "stock-muon": "Stock LevT, Muon",
}
_TICKS = [0.5, 1, 2, 5, 10, 20]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("image", type=Path)
    args = parser.parse_args(arguments)
    figure = Figure(figsize=(7, 4.2), layout="constrained")
    plot = figure.add_subplot(xlabel="ms for one line", ylabel="BLEU", xscale="log")
    for row in json.loads(args.results.read_bytes())["rows"]:
        if label := (_OURS | _OTHERS).get(row["system"]):
            point = row["ms_alone"], row["bleu"]
            plot.plot(*point, "o", color="tab:blue" if row["system"] in _OURS else "tab:grey")
            offset = (5, -10) if row["system"] in _OURS else (5, 3)
            plot.annotate(label, point, offset, textcoords="offset points", fontsize=8)
    plot.set_xticks(_TICKS, labels=[str(tick) for tick in _TICKS])
    plot.margins(0.15)
    plot.grid(alpha=0.3, which="both")
    figure.savefig(args.image, dpi=100)


if __name__ == "__main__":
    main()
