"""A finished recipe's results: as JSON, as a table on the terminal, and as a page."""

import json
from collections.abc import Sequence
from typing import Any

from ..store.atomic import new_file
from ..text.reader import read_texts
from .page import as_page
from .pipeline import Pipeline
from .stages import Stages
from .training import parse_event

HEADINGS = {
    "system": "System",
    "bleu": "BLEU",
    "chrf": "chrF",
    "ter": "TER",
    "garbled": "Garbled %",
    "length_ratio": "Length",
    "iterations": "Iterations",
    "ms_alone": "ms alone",
    "sentences_per_second": "Sentences/s",
    "speed_up": "Speed-up",
}
_SAMPLES = 10


def write_report(pipeline: Pipeline, stages: Stages, names: Sequence[str]) -> None:
    work, output = pipeline.work, pipeline.scoring.output
    scored = [json.loads((output / f"{row}.json").read_bytes()) for row in pipeline.rows]
    rows, signatures = [entry["row"] for entry in scored], scored[0]["signatures"]
    if rows[0]["system"] == "teacher":
        for row in rows:
            row["speed_up"] = round(
                row["sentences_per_second"] / max(rows[0]["sentences_per_second"], 0.1), 1
            )
    choices = {
        path.stem: _best_choice(path.read_text()) for path in sorted(output.glob("*.choices"))
    }
    split = "valid" if pipeline.files["test"] == pipeline.files["valid"] else "test"
    results = {
        "split": split,
        "rows": rows,
        "signatures": signatures,
        "chosen_on_valid": choices,
        "cpu_minutes": {name: (stages.marker(name) or {}).get("cpu_minutes") for name in names},
    }
    with new_file(work / "results.json", overwrite=True) as stream:
        stream.write(json.dumps(results, indent=2) + "\n")

    keys = [key for key in HEADINGS if key in rows[0]]
    table = [
        ["-" if row[key] is None else str(row[key]) for key in keys] for row in (HEADINGS, *rows)
    ]
    curves = {
        log.stem: [event for line in log.read_text().splitlines() if (event := parse_event(line))]
        for log in sorted(work.glob("logs/*.log"))
    }
    texts = dict(zip(("source", "reference"), pipeline.scoring.texts(), strict=False))
    texts |= {row: read_texts([output / f"{row}.txt"])[0] for row in pipeline.rows}
    samples = [dict(zip(texts, lines, strict=True)) for lines in zip(*texts.values(), strict=True)]
    with new_file(work / "report.html", overwrite=True) as stream:
        stream.write(as_page(table, results, curves, samples[:_SAMPLES]))

    print(f"The report is {work / 'report.html'}, and the models are in {pipeline.models}.")
    print(f"Scores on {split}:")
    for name, *figures in table:
        print(f"{name:<20}", *(f"{figure:>11}" for figure in figures))
    print(f"BLEU: {signatures['bleu']}\nchrF: {signatures['chrf']}")
    if pipeline.recipe.corpus.draft:
        for title, row in (("Before:", rows[0]), ("After:", rows[-1])):
            print(f"{title}\nBLEU {row['bleu']:.2f}, TER {row['ter']:.2f}")


def _best_choice(choices: str) -> dict[str, Any]:
    bleu, model, *flags = choices.splitlines()[0].split()
    return {"bleu": float(bleu), "model": model, "flags": " ".join(flags)}
