"""`make gpu-pack`: all that the GPU check needs beyond torch and numpy, for a node with no network.

Run it with the Python version that the node has. nvcc must be on PATH, for the CUDA oracle.
"""

import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
LIMIT_MIB = 40
# Without their own dependencies: these are all that the check imports. CTranslate2 alone would pass
# the limit, so the check uses it only where the node has it.
_PACKAGES = """antlr4-python3-runtime backports.zstd bitarray colorama fairseq flatbuffers
    hydra-core lxml ml_dtypes mock msgspec omegaconf onnx onnxruntime packaging portalocker protobuf
    PyYAML RapidFuzz regex sacrebleu sentencepiece subword-nmt tabulate tqdm xopen xxhash
    Babel click joblib sacremoses sentencex"""
_UNUSED = """bin fairseq/examples onnx/backend/test onnx/test onnxruntime/transformers
    onnxruntime/quantization onnxruntime/tools onnxruntime/capi/libonnxruntime.so*
    sentencepiece/package_data/nfk* **/__pycache__ **/*.cc **/*.cpp **/*.h"""
_RUN = """#!/bin/sh
# Runs the check with this machine's Python, torch and numpy.
here=$(cd "$(dirname "$0")" && pwd)
PYTHONPATH=$here/site exec "${PYTHON:-python3}" -m benchmarks.gpu_check "$@"
"""


def gather(site: Path, scratch: Path) -> None:
    subprocess.run([sys.executable, "-m", "venv", scratch / "venv"], check=True)
    pip = [str(scratch / "venv/bin/python"), "-m", "pip", "install", "--quiet"]
    pip += ["--constraint", str(ROOT / "constraints.txt")]
    subprocess.run([*pip, "pip"], check=True)  # one that accepts omegaconf 2.0
    pip += ["--no-deps", "--no-compile", "--target", str(site)]
    # A copy, so that the build leaves nothing in the checkout and finds nothing stale there.
    ignored = shutil.ignore_patterns(".*", "work", "build", "dist", "*.so", "*.egg-info")
    source = shutil.copytree(ROOT, scratch / "source", ignore=ignored)
    environment = {"NATLEV_CUDA": "1", **os.environ}
    subprocess.run([*pip, *_PACKAGES.split(), source], check=True, env=environment)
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


def main(destination: Path) -> None:
    path = destination / "natlev-gpu-pack-py{}.{}.tar.xz".format(*sys.version_info)
    destination.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        pack = Path(scratch, "natlev-gpu-pack")
        gather(pack / "site", Path(scratch))
        (pack / "gpu-check").write_text(_RUN)
        (pack / "gpu-check").chmod(0o755)
        with tarfile.open(path, "w:xz", preset=2) as archive:
            archive.add(pack, pack.name)
    size = path.stat().st_size / (1 << 20)
    print(f"{path}: {size:.1f} MiB")
    if size > LIMIT_MIB:
        raise SystemExit(f"that is over {LIMIT_MIB} MiB")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
