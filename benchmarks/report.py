"""The results as Markdown tables and as a plot."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

Results = dict[str, Any]
_TITLES = {
    "tiny": "Decoding at `_tiny`, trained weights",
    "base": "Decoding at `_base`, 32,000 words, random weights, replayed decodes",
}
_PLAIN_TABLES = {
    "duels": ("Head to head, one thread", "Ours", "Against", "Batch", "Speed-up", "Quartiles"),
    "oracle": ("The oracle", "Pairs x tokens", "Ours, µs", "rapidfuzz, µs", "Speed-up"),
    "distillation": ("Distillation", "Engine", "Threads", "ms a sentence", "Speed-up"),
}


def _table(title: str, headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return f"### {title}\n\n" + "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def _decoding_table(results: Results, size: str) -> str:
    cells = {(row["system"], row["batch"], row["threads"]): row for row in results[size]}
    columns = sorted({key[1:] for key in cells})
    bleu = results.get("quality", {}).get("bleu", {}) if size == "tiny" else {}

    def cell(row: dict[str, Any]) -> str:
        share = f" ({row['matmul_share']:.0%})" if "matmul_share" in row else ""
        return f"{row['ms_per_sentence']:.{2 if row['ms_per_sentence'] < 10 else 1}f}{share}"

    headings = ["System", *["BLEU"] * bool(bleu)]
    headings += [f"Batch {batch}, {n} thread{'s' * (n > 1)}" for batch, n in columns]
    rows = [
        [
            name,
            *([f"{bleu[name]:.2f}"] if bleu else []),
            *(cell(cells[(name, *c)]) for c in columns),
        ]
        for name in dict.fromkeys(key[0] for key in cells)
    ]
    peaks = [
        next(row for key, row in cells.items() if key[1:] == c)["matmul_gflops"] for c in columns
    ]
    rows.append(["Matrix-multiply rate, GFLOP/s", *[""] * bool(bleu), *(f"{p:.0f}" for p in peaks)])
    return _table(_TITLES[size], headings, rows)


def markdown(results: Results) -> str:
    parts = ["; ".join(f"{name}: {value}" for name, value in results["hardware"].items()) + "\n"]
    parts += [_decoding_table(results, size) for size in _TITLES if size in results]
    if "training" in results:
        keys = (
            "size",
            "stock_seconds",
            "ours_seconds",
            "speed_up",
            "stock_peak_mb",
            "ours_peak_mb",
        )
        headings = ("Size", "Stock, s", "Ours, s", "Speed-up", "Stock, MB", "Ours, MB")
        rows = ([row[key] for key in keys] for row in results["training"])
        parts.append(_table("A LevT training step", headings, rows))
    for part, (title, *names) in _PLAIN_TABLES.items():
        if part in results:
            parts.append(_table(title, names, ([*row.values()] for row in results[part])))
    return "\n".join(parts)


def plot(results: Results, path: Path) -> None:
    """BLEU against latency, at batch 1 and the fewest threads."""
    from matplotlib.figure import Figure

    threads = min(row["threads"] for row in results["tiny"])
    rows = [row for row in results["tiny"] if (row["batch"], row["threads"]) == (1, threads)]
    figure = Figure(figsize=(10, 5.2), layout="constrained")
    axes = figure.subplots()
    for number, row in enumerate(rows, 1):
        name, point = (
            row["system"],
            (row["ms_per_sentence"], results["quality"]["bleu"][row["system"]]),
        )
        colour = (
            "#0969da"
            if "matmul_share" in row
            else "#bc4c00"
            if "CTranslate2" in name
            else "#59636e"
        )
        axes.scatter(*point, s=190, color=colour, label=f"{number}  {name}")
        axes.annotate(str(number), point, color="white", ha="center", va="center", fontsize=8)
    ticks = [1, 2, 5, 10, 20, 50, 100]
    axes.set(xscale="log", xticks=ticks, xticklabels=ticks, ylabel="BLEU, Multi30k test")
    axes.set_xlabel(f"Milliseconds a sentence at batch 1, {threads} thread")
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right center", markerscale=0.5, frameon=False)
    figure.savefig(path, dpi=100)
