"""`make gpu-pack`: all that our commands need beyond torch and numpy, for a node with no network.

Run it with the Python version that the node has. nvcc must be on PATH, for the CUDA oracle.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Collection
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
LIMIT_MIB = 40
# Without their own dependencies: these are all that a recipe imports. CTranslate2 alone would pass
# the limit, so it is used only where the node has it.
_PACKAGES = """antlr4-python3-runtime backports.zstd bitarray colorama fairseq flatbuffers
    hydra-core lxml ml_dtypes mock msgspec omegaconf onnx onnxruntime packaging portalocker protobuf
    PyYAML RapidFuzz regex sacrebleu sentencepiece subword-nmt tabulate tqdm xopen xxhash
    Babel click cloudpickle joblib sacremoses sentencex"""
_UNUSED = """bin fairseq/examples onnx/backend/test onnx/test onnxruntime/transformers
    onnxruntime/quantization onnxruntime/tools onnxruntime/capi/libonnxruntime.so*
    sentencepiece/package_data/nfk* **/__pycache__ **/*.cc **/*.cpp **/*.h"""
_LAUNCHERS = {
    "natlev": "-m fairseq_natlev.cli",
    "fairseq-train": "-m fairseq_cli.train",
    "fairseq-generate": "-m fairseq_cli.generate",
    "gpu-check": "-m benchmarks.gpu_check",
    "python": "",
}
_LAUNCHER = """#!/bin/sh
# Runs with this machine's Python, torch and numpy.
here=$(cd "$(dirname "$0")" && pwd)
PYTHONPATH=$here/site exec "${PYTHON:-python3}" %s "$@"
"""


def gather(site: Path, scratch: Path, left_out: Collection[str]) -> None:
    subprocess.run([sys.executable, "-m", "venv", scratch / "venv"], check=True)
    pip = [str(scratch / "venv/bin/python"), "-m", "pip", "install", "--quiet"]
    pip += ["--constraint", str(ROOT / "constraints.txt")]
    subprocess.run([*pip, "pip"], check=True)  # one that accepts omegaconf 2.0
    pip += ["--no-deps", "--no-compile", "--target", str(site)]
    # A copy, so that the build leaves nothing in the checkout and finds nothing stale there.
    ignored = shutil.ignore_patterns(".*", "work", "build", "dist", "*.so", "*.egg-info")
    source = shutil.copytree(ROOT, scratch / "source", ignore=ignored)
    environment = {"NATLEV_CUDA": "1", **os.environ}
    packages = [name for name in _PACKAGES.split() if name not in left_out]
    subprocess.run([*pip, *packages, source], check=True, env=environment)
    shutil.copytree(ROOT / "benchmarks", site / "benchmarks")
    # Python reads .pth files only in its own site folders.
    (site / "sitecustomize.py").write_text("import _natlev_boot\n\n_natlev_boot.install()\n")
    for path in [path for pattern in _UNUSED.split() for path in site.glob(pattern)]:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
    subprocess.run(
        ["strip", "--strip-debug", *site.glob("_natlev_*.so"), *site.glob("fairseq/**/*.so")],
        check=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("destination", type=Path)
    parser.add_argument(
        "--without", nargs="*", default=[], choices=_PACKAGES.split(), help="those the node has"
    )
    args = parser.parse_args()
    destination = args.destination
    path = destination / "natlev-gpu-pack-py{}.{}.tar.xz".format(*sys.version_info)
    destination.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        pack = Path(scratch, "natlev-gpu-pack")
        gather(pack / "site", Path(scratch), args.without)
        for name, arguments in _LAUNCHERS.items():
            (pack / name).write_text(_LAUNCHER % arguments)
            (pack / name).chmod(0o755)
        with tarfile.open(path, "w:xz", preset=2) as archive:
            archive.add(pack, pack.name)
    size = path.stat().st_size / (1 << 20)
    print(f"{path}: {size:.1f} MiB")
    if size > LIMIT_MIB:
        raise SystemExit(f"that is over {LIMIT_MIB} MiB")


if __name__ == "__main__":
    main()
