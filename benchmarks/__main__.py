"""Runs the benchmarks side by side, and writes speed.json and a table. See docs/speed.md."""

import argparse
import json
import logging
import os
import sys
import tempfile
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from fairseq_natlev.devices import choose_device

from fairseq_natlev.corpus.prepare import PrepareSettings, prepare
from fairseq_natlev.errors import NatlevError
from fairseq_natlev.modules import kernels
from fairseq_natlev.options import FROM_FAIRSEQ
from fairseq_natlev.store.folder import MODEL_FILE, Folder

from . import decoding, distillation, oracle, report, training
from .systems import Bench, Ours
from .timing import hardware

PARTS = ("oracle", "training", "quality", "duels", "tiny", "base", "distillation")


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, default=os.environ.get("NATLEV_DATA"), help="default: $NATLEV_DATA")
    add("--work", type=Path, default="work/multi30k", help="examples/multi30k.sh's work folder")
    add("--early-exit", type=Path, help="an exported LevT that was trained with --early-exit")
    add("--device", default="cpu")
    add("--parts", nargs="+", choices=PARTS, default=PARTS, help="the others keep their results")
    add("--threads", nargs="+", type=int, default=[1, 2])
    add("--repeats", type=int, default=3)
    add("--output", type=Path, default="work/bench", help="a folder")
    return parser.parse_args()


def _our_rows(args: argparse.Namespace) -> dict[str, Ours]:
    def chosen(kind: str, **options: Any) -> Ours:
        best = (args.work / f"output/{kind}.choices").read_text().splitlines()[0]
        _, model, *settings = best.split()
        for flag, value in zip(settings[::2], settings[1::2], strict=True):
            name = flag.removeprefix("--").replace("-", "_")
            options[FROM_FAIRSEQ.get(name, name)] = float(value)
        return Ours(args.work / "models" / model / MODEL_FILE, options)

    rows = {"LevT, stock weights": Ours(args.data / "stock/levenshtein.pt", {})}
    if (args.work / "output/levenshtein.choices").exists():
        rows["LevT"] = chosen("levenshtein")
        rows["LevT, int8"] = chosen("levenshtein", int8=True)
    if args.early_exit:
        options = rows["LevT"].options if "LevT" in rows else {}
        rows["LevT, early exit"] = Ours(args.early_exit / MODEL_FILE, options)
    if not (args.work / "output/fertility.choices").exists():
        print(
            f"{args.work} has no tuned fertility model, so its rows are left out", file=sys.stderr
        )
        return rows
    if (args.work / "output/levenshtein-drafted.choices").exists():
        drafter = Ours(chosen("fertility").path, {"collapse_repeats": True})
        rows["LevT from the one-pass draft"] = replace(
            chosen("levenshtein-drafted"), drafter=drafter
        )
    rows["Fertility, argmax"] = chosen("fertility", collapse_repeats=True)
    rows["Fertility, argmax, int8"] = chosen("fertility", collapse_repeats=True, int8=True)
    for samples in (10, 100):
        npd = {"fertility_decoding": "npd", "npd_samples": samples}
        rows[f"Fertility, NPD {samples}"] = chosen("fertility", collapse_repeats=True, **npd)
    exact = rows["Fertility, NPD 10"]
    rows["Fertility, NPD 10, int8"] = replace(exact, options=exact.options | {"int8": True})
    return rows


def _measure(args: argparse.Namespace, scratch: Path) -> Iterator[tuple[str, Any]]:
    device = choose_device(args.device)
    yield "hardware", hardware(device)
    torch.set_num_threads(1)
    if "oracle" in args.parts:
        yield "oracle", oracle.measure(device)
    if set(args.parts) == {"oracle"}:
        return
    if args.data is None:
        raise NatlevError("the baselines are missing: set NATLEV_DATA (see docs/development.md)")
    stock, text = args.data / "stock", args.data / "multi30k/tok"
    subwords = {"srcdict": stock / "dict.txt", "bpe_codes": stock / "codes"}
    prepare(PrepareSettings("en", "de", scratch, f"{text}/train", None, f"{text}/test", **subwords))
    bench, ours = Bench(Folder(scratch), stock, device), _our_rows(args)
    if device.type != "cpu" or not kernels.available():
        ours = {name: row for name, row in ours.items() if "int8" not in row.options}
    if "training" in args.parts:
        sizes = (bench, replace(bench, at_base=True))
        yield (
            "training",
            [training.measure(size, args.repeats + 4 * (size is bench)) for size in sizes],
        )
    if "quality" in args.parts:
        yield (
            "quality",
            decoding.quality(bench, ours, (text / "test.de").read_text("utf-8").splitlines()),
        )
    if "duels" in args.parts:
        yield "duels", decoding.duels(bench, ours)
    threaded = {
        "tiny": lambda: decoding.measure(bench, ours, "tiny", args.repeats),
        "base": lambda: decoding.measure(bench, ours, "base", args.repeats),
        "distillation": lambda: distillation.measure(bench, args.repeats),
    }
    for part, measure in threaded.items():
        rows = []
        for threads in args.threads if part in args.parts else []:
            torch.set_num_threads(threads)
            rows += measure()
            yield part, rows


def main() -> None:
    args = _arguments()
    logging.disable(logging.INFO)
    warnings.simplefilter("ignore")
    args.output.mkdir(parents=True, exist_ok=True)
    path = args.output / "speed.json"
    results = json.loads(path.read_text()) if path.exists() else {}
    with tempfile.TemporaryDirectory() as scratch:
        for part, found in _measure(args, Path(scratch, "data")):
            if part == "hardware" and results.get(part) != found:
                results = {}  # never mix two machines' figures
            results[part] = found
            path.write_text(json.dumps(results, indent=1) + "\n")
            print(f"measured: {part}", file=sys.stderr)
    tables = report.markdown(results)
    (args.output / "speed.md").write_text(tables, "utf-8")
    print(tables)
    if {"quality", "tiny"} <= results.keys():
        report.plot(results, args.output / "bleu-latency.png")


if __name__ == "__main__":
    main()
