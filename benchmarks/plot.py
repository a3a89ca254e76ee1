"""Draws chrF against latency, from what `benchmarks.pretrained` printed."""

import argparse
import json
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.lines import Line2D

_TITLES = {"europarl": "Inside the corpus: Europarl", "everyday": "Outside it: everyday text"}
_MODELS = {
    "pruned": ("Pruned student", "tab:green"),
    "shallow": ("Shallow student", "tab:blue"),
    "fertility": ("Standard student", "tab:orange"),
    "editor": ("LevT on the standard student", "tab:red"),
    "rival": ("Autoregressive rival", "tab:purple"),
    "teacher": ("Teacher: t5-small", "black"),
}
_SETTINGS = {
    "never": ("--verify never", "o"),
    "doubtful": ("--verify doubtful", "s"),
    "always": ("--verify always", "^"),
    "our runtime": ("Autoregressive, in our runtime", "P"),
    "CTranslate2": ("Autoregressive, in CTranslate2", "X"),
}
_TICKS = (5, 10, 20, 50, 100, 200)


def draw(tests: dict[str, list[dict[str, Any]]]) -> Figure:
    figure = Figure(figsize=(9, 4.4), layout="constrained")
    for plot, (test, title) in zip(figure.subplots(1, 2), _TITLES.items(), strict=True):
        points = {row["system"]: (row["ms_at_1"], row["chrf"]) for row in tests[test]}
        for model, (_, colour) in _MODELS.items():
            own = {s: points[f"{model}, {s}"] for s in _SETTINGS if f"{model}, {s}" in points}
            if "never" in own:
                plot.plot(*zip(*own.values(), strict=True), color=colour, linewidth=0.8)
            for setting, point in own.items():
                plot.plot(*point, color=colour, marker=_SETTINGS[setting][1])
        plot.set(title=title, xscale="log", xlabel="ms for one line, on one thread", ylabel="chrF")
        ticks = [tick for tick in _TICKS if plot.get_xlim()[0] <= tick <= plot.get_xlim()[1]]
        plot.set_xticks(ticks, map(str, ticks))
        plot.minorticks_off()
        plot.grid(alpha=0.3)
    keys = [Line2D([], [], color=colour, label=name) for name, colour in _MODELS.values()]
    keys += [Line2D([], [], c="grey", ls="", marker=m, label=n) for n, m in _SETTINGS.values()]
    figure.legend(handles=keys, loc="outside lower center", ncols=4, fontsize=8, frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.plot", description=__doc__)
    parser.add_argument("results", type=Path, help="the JSON")
    parser.add_argument("image", type=Path)
    args = parser.parse_args()
    draw(json.loads(args.results.read_bytes())["tests"]).savefig(args.image, dpi=100)


if __name__ == "__main__":
    main()
