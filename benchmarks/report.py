"""The results as Markdown tables and as a plot."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

Rows = Sequence[Mapping[str, Any]]


def table(rows: Rows) -> str:
    keys = [key for key in rows[0] if key != "first_lines"]
    lines = [keys, ["---"] * len(keys), *([row.get(key, "") for key in keys] for row in rows)]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def markdown(results: Mapping[str, Any]) -> str:
    parts = ["; ".join(f"{name}: {value}" for name, value in results["hardware"].items()) + "\n"]
    parts += [f"## {part}\n\n{table(rows)}" for part, rows in results.items() if part != "hardware"]
    return "\n".join(parts)


def plot(rows: Rows, corpus: str, path: Path) -> None:
    """BLEU against latency at batch 1."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 5.2), layout="constrained")
    axes = figure.subplots()
    for number, row in enumerate(rows, 1):
        name = row["system"]
        point = (row["ms_at_1"], row["bleu"])
        colour = "#bc4c00" if "CTranslate2" in name else "#0969da"
        axes.scatter(*point, s=190, color=colour, label=f"{number}  {name}")
        axes.annotate(str(number), point, color="white", ha="center", va="center", fontsize=8)
    axes.set(xlabel="Milliseconds a sentence at batch 1, one thread", ylabel=f"BLEU, {corpus} test")
    axes.set_xlim(left=0)
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right center", markerscale=0.5, frameon=False)
    figure.savefig(path, dpi=100)
