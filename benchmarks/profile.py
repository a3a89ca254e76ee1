"""Where an exported model's time goes on one thread, as per cent of the time from text to text."""

import argparse
import json
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

from fairseq_natlev import Translator
from fairseq_natlev.backends import native
from fairseq_natlev.backends.onnx_sessions import Session, onnxruntime
from fairseq_natlev.recipes.timing import spread
from fairseq_natlev.text.reader import read_texts

from .decoding import SENTENCES, times
from .systems import ours

_PRODUCTS = ("MatMulIntegerToFloat", "FusedMatMul", "MatMul", "Gemm", "FusedGemm")


def _run(translator: Translator, lines: Sequence[str], batch_size: int) -> None:
    times({"": ours(translator)}, lines, batch_size, repeats=1)


def _load(model: Path) -> Translator:
    return Translator.load(model, device="cpu", threads=1, verify="never")


def _nodes(model: Path, lines: Sequence[str], batch_size: int) -> list[Any]:
    """Each run of a node, by ONNX Runtime's profiler. It slows a run, so it gets its own."""
    make_options = onnxruntime.SessionOptions
    with tempfile.TemporaryDirectory() as scratch:

        def profiling() -> Any:
            options = make_options()
            options.enable_profiling = True
            options.profile_file_prefix = f"{tempfile.mkdtemp(dir=scratch)}/profile"
            return options

        with mock.patch.object(onnxruntime, "SessionOptions", profiling):
            translator = _load(model)
            _run(translator, lines, batch_size)
        backend: Any = translator.generator.backend
        files = (Path(graph._session.end_profiling()) for graph in backend._graphs.values())
        return [e for file in files for e in json.loads(file.read_bytes()) if e["cat"] == "Node"]


def _share_of_products(nodes: list[Any]) -> float:
    products = sum(node["dur"] for node in nodes if node["args"]["op_name"] in _PRODUCTS)
    return float(products / sum(node["dur"] for node in nodes))


def int8_rate(nodes: list[Any]) -> int:
    """Billions of multiplications in a second. `int8_peak.cpp` gives the CPU's most."""
    multiplications = microseconds = 0
    for node in nodes:
        if node["args"]["op_name"] == "MatMulIntegerToFloat":
            rows, width = node["args"]["input_type_shape"][0]["uint8"]
            multiplications += rows * width * node["args"]["output_type_shape"][0]["float"][1]
            microseconds += node["dur"]
    return round(multiplications / max(microseconds, 1) / 1e3)


def shares(model: Path, lines: Sequence[str], batch_size: int) -> dict[str, int]:
    translator = _load(model)
    library = native.library()
    spent = dict.fromkeys(["graphs", "shortlist", "search", "all"], 0.0)

    def timed(name: str, call: Callable[..., Any]) -> Callable[..., Any]:
        def run(*arguments: Any) -> Any:
            started = time.perf_counter()
            result = call(*arguments)
            spent[name] += time.perf_counter() - started
            return result

        return run

    _run(translator, lines, batch_size)
    with (
        mock.patch.object(Session, "__call__", timed("graphs", Session.__call__)),
        mock.patch.multiple(
            library,
            natlev_best_listed=timed("shortlist", library.natlev_best_listed),
            natlev_search=timed("search", library.natlev_search),
        ),
    ):
        timed("all", _run)(translator, [*lines] * 5, batch_size)
    whole = spent.pop("all")
    graphs = spent.pop("graphs")
    products = graphs * _share_of_products(_nodes(model, lines, batch_size))
    parts = {"products in the graphs": products, "their other nodes": graphs - products, **spent}
    parts["Python and the tokeniser"] = whole - sum(parts.values())
    return {name: round(100 * seconds / whole) for name, seconds in parts.items()}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.profile", description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("text", type=Path, help="source sentences")
    args = parser.parse_args()
    (lines,) = read_texts([args.text])
    rows = {}
    for size, count in SENTENCES.items():
        run = args.model, spread(lines, count), size
        rows[size] = shares(*run) | {"int8 billions a second": int8_rate(_nodes(*run))}
    print(json.dumps(rows, indent=1))


if __name__ == "__main__":
    main()
