"""Where an exported model's time goes on one thread, as per cent of the time from text to text."""

import argparse
import json
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

from fairseq_natlev import Translator
from fairseq_natlev.backends import native
from fairseq_natlev.backends.onnx_sessions import Session, onnxruntime
from fairseq_natlev.text.reader import read_texts

from .decoding import SENTENCES, spread, times
from .systems import ours

_PRODUCTS = ("MatMulIntegerToFloat", "FusedMatMul", "MatMul", "Gemm", "FusedGemm")


def _run(translator: Translator, lines: Sequence[str], batch_size: int) -> None:
    times({"": ours(translator)}, lines, batch_size, repeats=1)


def _share_of_products(model: Path, lines: Sequence[str], batch_size: int) -> float:
    """Among the graphs' nodes, by ONNX Runtime's profiler. It slows a run, so it gets its own."""
    make_options, spent = onnxruntime.SessionOptions, Counter[bool]()
    with tempfile.TemporaryDirectory() as scratch:

        def profiling() -> Any:
            options = make_options()
            options.enable_profiling = True
            options.profile_file_prefix = f"{tempfile.mkdtemp(dir=scratch)}/profile"
            return options

        with mock.patch.object(onnxruntime, "SessionOptions", profiling):
            translator = Translator.load(model, device="cpu", threads=1)
            _run(translator, lines, batch_size)
        backend: Any = translator.generator.backend
        for graph in backend._graphs.values():
            for event in json.loads(Path(graph._session.end_profiling()).read_bytes()):
                if event["cat"] == "Node":
                    spent[event["args"]["op_name"] in _PRODUCTS] += event["dur"]
    return spent[True] / spent.total()


def shares(model: Path, lines: Sequence[str], batch_size: int) -> dict[str, int]:
    translator, library = Translator.load(model, device="cpu", threads=1), native.library()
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
    whole, graphs = spent.pop("all"), spent.pop("graphs")
    products = graphs * _share_of_products(model, lines, batch_size)
    parts = {"products in the graphs": products, "their other nodes": graphs - products, **spent}
    parts["Python and the tokeniser"] = whole - sum(parts.values())
    return {name: round(100 * seconds / whole) for name, seconds in parts.items()}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.profile", description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("text", type=Path, help="source sentences")
    args = parser.parse_args()
    (lines,) = read_texts([args.text])
    rows = {size: shares(args.model, spread(lines, n), size) for size, n in SENTENCES.items()}
    print(json.dumps(rows, indent=1))


if __name__ == "__main__":
    main()
