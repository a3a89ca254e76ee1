"""`make runtime`: the light wheel, from the same source. Needs `wheel` and a C++ compiler.

It has the full package's name, so that pip replaces one with the other and no file has two owners.
"""

import os
import re
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from wheel.wheelfile import WheelFile

ROOT = Path(__file__).resolve().parents[1]
PACKAGE = ROOT / "fairseq_natlev"
# The library calls nothing of Python's and carries its C++ library, so one build runs anywhere.
_FLAGS = """-O3 -std=c++17 -shared -fPIC -s -Wno-psabi -static-libstdc++ -static-libgcc
    -Wl,--exclude-libs,ALL"""


def _search_library() -> bytes:
    names = ("search", "best", "shortlist", "links")
    sources = [PACKAGE / "csrc" / f"{name}.cpp" for name in names]
    with tempfile.TemporaryDirectory() as scratch:
        built = Path(scratch, "library")
        compiler = os.environ.get("CXX", "c++").split()
        subprocess.run([*compiler, *_FLAGS.split(), *sources, "-o", built], check=True)
        return built.read_bytes()


def _metadata(version: str) -> str:
    lines = (ROOT / "requirements/runtime.txt").read_text().splitlines()
    fields = [
        "Metadata-Version: 2.1",
        "Name: fairseq_natlev",
        f"Version: {version}",
        "Summary: Translates with exported fairseq_natlev models, without torch or fairseq",
        "Requires-Python: >=3.11",
        *(f"Requires-Dist: {line}" for line in lines if not line.startswith("#")),
    ]
    return "\n".join(fields) + "\n"


def build(destination: Path) -> Path:
    (number,) = re.findall(r'__version__ = "(.+)"', (PACKAGE / "__init__.py").read_text())
    version = f"{number}+light"
    tag = f"py3-none-{sysconfig.get_platform().replace('-', '_')}"
    info = f"fairseq_natlev-{version}.dist-info"
    sources = [*sorted(PACKAGE.rglob("*.py")), PACKAGE / "py.typed"]
    files = {path.relative_to(ROOT).as_posix(): path.read_bytes() for path in sources}
    files["_natlev_search.abi3.so"] = _search_library()
    texts = {
        "METADATA": _metadata(version),
        "WHEEL": f"Wheel-Version: 1.0\nGenerator: natlev\nRoot-Is-Purelib: false\nTag: {tag}\n",
        "entry_points.txt": "[console_scripts]\nnatlev = fairseq_natlev.cli:main\n",
    }
    files |= {f"{info}/{name}": text.encode() for name, text in texts.items()}
    destination.mkdir(parents=True, exist_ok=True)
    path = destination / f"fairseq_natlev-{version}-{tag}.whl"
    with WheelFile(path, "w") as wheel:
        for name, content in files.items():
            wheel.writestr(name, content)
    return path


if __name__ == "__main__":
    print(build(Path(sys.argv[1])))
