"""Turns a recipe's decoding output into hypotheses, a table and results.json."""

import argparse
import json
import re
from pathlib import Path
from statistics import mean
from typing import Any, NamedTuple

from sacrebleu.metrics import BLEU, CHRF

from fairseq_natlev.text.reader import clean, read_whole_lines

HEADINGS = {
    "system": "System",
    "bleu": "BLEU",
    "chrf": "chrF",
    "length_ratio": "Length",
    "iterations": "Iterations",
    "sentences_per_second": "Sentences/s",
    "speed_up": "Speed-up",
}


class Decoded(NamedTuple):
    hypotheses: list[str]
    iterations: float | None
    sentences_per_second: float


def numbered(output: str, letter: str) -> list[str]:
    """The last field of fairseq's lines of one kind, in corpus order."""
    found = re.findall(rf"^{letter}-(\d+)\t(?:.*\t)?(.*)$", output, re.MULTILINE)
    return [text for _, text in sorted(found, key=lambda line: int(line[0]))]


def from_generate(path: Path) -> Decoded:
    """Reads what fairseq-generate printed, and writes the hypotheses beside it."""
    output = path.read_text("utf-8")
    hypotheses, steps = numbered(output, "D"), numbered(output, "I")
    path.with_suffix(".txt").write_text("\n".join(hypotheses) + "\n", "utf-8")
    iterations = round(mean(int(step) + 1 for step in steps), 2) if steps else None
    speed = re.findall(r"\(([\d.]+) sentences/s", output)[-1]
    return Decoded(hypotheses, iterations, float(speed))


def from_translate(path: Path) -> Decoded:
    """Reads the summary of `natlev translate`, and the hypotheses beside it."""
    hypotheses = [line for _, line in read_whole_lines(str(path.with_suffix(".txt")))]
    seconds, iterations = re.findall(r"in ([\d.]+) s, ([\d.]+) iter", path.read_text("utf-8"))[-1]
    return Decoded(hypotheses, float(iterations), len(hypotheses) / max(float(seconds), 0.01))


def cpu_minutes(work: Path) -> dict[str, float]:
    """Each stage's user plus system time, from what the shell's `times` wrote."""
    stages = {path.name: path.read_text().replace(",", ".") for path in sorted(work.glob("done/*"))}
    return {
        name: round(sum(int(m) + float(s) / 60 for m, s in re.findall(r"(\d+)m([\d.]+)s", text)), 1)
        for name, text in stages.items()
    }


def best_choice(path: Path) -> dict[str, Any]:
    bleu, model, flags = path.read_text().splitlines()[0].split(maxsplit=2)
    return {"bleu": float(bleu), "model": model, "flags": flags}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("references")
    parser.add_argument("tokenizer", help="sacrebleu's")
    parser.add_argument("systems", nargs="+", help="the first is the one that speed-ups refer to")
    args = parser.parse_args()

    references = [[clean(line) for _, line in read_whole_lines(args.references)]]
    bleu, chrf = BLEU(tokenize=args.tokenizer, force=True), CHRF()
    rows: list[dict[str, Any]] = []
    for system in args.systems:
        summary = args.work / "output" / f"{system}.summary"
        hypotheses, iterations, speed = (
            from_translate(summary)
            if summary.exists()
            else from_generate(summary.with_suffix(".generate"))
        )
        score = bleu.corpus_score(hypotheses, references)
        rows.append(
            {
                "system": system,
                "bleu": round(score.score, 2),
                "chrf": round(chrf.corpus_score(hypotheses, references).score, 2),
                "length_ratio": round(score.ratio, 3),
                "iterations": iterations,
                "sentences_per_second": round(speed, 1),
                "speed_up": round(speed / (rows[0]["sentences_per_second"] if rows else speed), 1),
            }
        )

    signatures = {"bleu": str(bleu.get_signature()), "chrf": str(chrf.get_signature())}
    results = {
        "rows": rows,
        "signatures": signatures,
        "chosen_on_valid": {
            path.stem: best_choice(path) for path in sorted(args.work.glob("output/*.choices"))
        },
        "cpu_minutes": cpu_minutes(args.work),
    }
    (args.work / "results.json").write_text(json.dumps(results, indent=2) + "\n")
    for row in [HEADINGS, *rows]:
        name, *figures = ("-" if row[key] is None else str(row[key]) for key in HEADINGS)
        print(f"{name:<24}", *(f"{figure:>11}" for figure in figures))
    print(f"BLEU: {signatures['bleu']}\nchrF: {signatures['chrf']}")


if __name__ == "__main__":
    main()
