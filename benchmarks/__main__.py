"""The speed benchmarks, on one thread, as JSON, tables and a plot. See docs/speed.md."""

import argparse
import json
import logging
import os
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

import torch

from fairseq_natlev.export.model import ExportSettings, export
from fairseq_natlev.formats.data_folder import DataFolder
from fairseq_natlev.recipes.timing import hardware

from . import decoding, distillation, oracle, report, serving, training
from .decoding import CPU, Corpus, Rows

PARTS = "decoding overheads commands stock training oracle distillation".split()


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    data = os.environ.get("NATLEV_DATA")
    add("--data", type=Path, default=data, required=not data, help="default: $NATLEV_DATA")
    add("--corpus", choices=decoding.CORPORA, default="europarl")
    add("--work", type=Path, help="the recipe's work folder (default: work/CORPUS)")
    add("--parts", nargs="+", choices=PARTS, default=PARTS, help="the others keep their results")
    add("--repeats", type=int, default=3)
    add("--output", type=Path, default="work/bench", help="a folder")
    return parser.parse_args()


def _parts(args: argparse.Namespace, scratch: Path) -> dict[str, Callable[[], Rows]]:
    corpus = Corpus.open(args.data, args.corpus, args.work or Path("work", args.corpus))

    def stock() -> Rows:
        checkpoint = args.data / "stock/levenshtein.pt"
        export(DataFolder(corpus.work / "data"), [checkpoint], scratch / "stock", ExportSettings())
        return decoding.stock_duel(corpus, checkpoint, scratch / "stock", args.repeats)

    return {
        "decoding": lambda: decoding.measure(corpus, args.repeats),
        "overheads": lambda: serving.overheads(corpus, args.repeats),
        "commands": lambda: serving.commands(corpus, scratch),
        "training": lambda: training.measure(
            training.trainings(corpus.work / "data", "tiny", CPU, 2000), args.repeats
        ),
        "oracle": lambda: oracle.measure(CPU),
        "distillation": lambda: distillation.measure(corpus, args.repeats),
    } | ({"stock": stock} if args.corpus == "multi30k" else {})


def main() -> None:
    args = _arguments()
    logging.disable(logging.INFO)
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    args.output.mkdir(parents=True, exist_ok=True)
    path = args.output / f"{args.corpus}.json"
    results = json.loads(path.read_text()) if path.exists() else {}
    if results.get("hardware") != hardware(CPU):  # never mix two machines' figures
        results = {"hardware": hardware(CPU)}
    with tempfile.TemporaryDirectory() as scratch:
        for part, measure in _parts(args, Path(scratch)).items():
            if part in args.parts:
                results[part] = measure()
                path.write_text(json.dumps(results, indent=1, ensure_ascii=False) + "\n", "utf-8")
    print(report.markdown(results))
    if "decoding" in results:
        report.plot(results["decoding"], args.corpus.title(), path.with_suffix(".png"))


if __name__ == "__main__":
    main()
