"""How the commands' time and memory grow from Multi30k to ten copies of it."""

import argparse
import json
import os
import subprocess
import tempfile
from pathlib import Path


def _cost(*arguments: str | Path) -> dict[str, float]:
    """CPU time, which other jobs on the machine hardly change, and peak resident memory."""
    process = subprocess.Popen(["natlev", *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"natlev {arguments[0]} failed")
    seconds = usage.ru_utime + usage.ru_stime
    return {"cpu_seconds": round(seconds, 1), "peak_mb": round(usage.ru_maxrss / 1024)}


def measure(data: Path, model: Path, copies: int, scratch: Path) -> dict[str, dict[str, float]]:
    text = data / "multi30k/tok"
    stock = data / "stock"
    folder = scratch / "data"
    for language in ("en", "de"):
        name = f"train.{language}"
        (scratch / name).write_bytes((text / name).read_bytes() * copies)
    corpus = (
        "-s",
        "en",
        "-t",
        "de",
        "--trainpref",
        scratch / "train",
        "--validpref",
        text / "valid",
    )
    subwords = ("--srcdict", stock / "dict.txt", "--bpe-codes", stock / "codes")
    search = ("--path", stock / "teacher.pt", "--engine", "ctranslate2", "--beam", "1")
    return {
        "prepare": _cost("prepare", *corpus, *subwords, "--destdir", folder),
        "align": _cost("align", folder),
        "distill": _cost("distill", folder, *search, "--destdir", scratch / "distilled"),
        "translate": _cost("translate", model, "--input", scratch / "train.en"),
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that NATLEV_DATA names")
    parser.add_argument("model", type=Path, help="an exported model")
    args = parser.parse_args()
    results = {}
    for copies in (1, 10):
        with tempfile.TemporaryDirectory() as scratch:
            results[f"{copies}x"] = measure(args.data, args.model, copies, Path(scratch))
    print(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
