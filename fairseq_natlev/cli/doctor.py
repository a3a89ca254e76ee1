"""`natlev doctor`: print versions and back ends, and check the compiled parts."""

import importlib.metadata
import importlib.util
import platform
import subprocess
import sys

from .. import __version__
from ..messages import NatlevError
from .arguments import Arguments, Parser

_PACKAGES = "torch fairseq onnxruntime numpy sacrebleu sentencepiece ctranslate2 transformers"


def add_doctor(parser: Parser) -> None:
    """print versions and back ends, and check the compiled parts"""
    parser.set_defaults(run=_doctor)


def _doctor(args: Arguments) -> None:
    from ..backends import native
    from ..text.bpe import default_backend

    rows = {"fairseq_natlev": __version__, "python": platform.python_version()}
    rows |= {package: _version(package) for package in _PACKAGES.split()}
    rows["BPE back end"] = default_backend()
    native.library()
    faults: dict[str, str | None] = {"search library": None}
    if importlib.util.find_spec("_natlev_boot") is None:
        rows["training"] = "not in this light install"
    else:
        _check_training(rows, faults)
    rows |= {name: f"FAILED: {fault}" if fault else "ok" for name, fault in faults.items()}
    for name, value in rows.items():
        print(f"{name:<16} {value}")
    if any(faults.values()):
        raise NatlevError("a check failed")


def _check_training(rows: dict[str, str], faults: dict[str, str | None]) -> None:
    import torch

    from ..edits.oracle import cuda_fault

    rows["CPU threads"] = str(torch.get_num_threads())
    built = importlib.util.find_spec("_natlev_cuda") is not None
    rows["CUDA oracle"] = "compiled" if built else "not compiled (no nvcc, or NATLEV_CUDA=0)"
    rows["GPUs"] = str(torch.cuda.device_count())
    faults |= {"start-up hook": _hook_fault(), "oracle on cpu": _cpu_fault()}
    for index in range(torch.cuda.device_count()):
        name = f"oracle on cuda:{index} ({torch.cuda.get_device_name(index)})"
        faults[name] = cuda_fault(torch.device("cuda", index))


def _version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "not installed"


def _hook_fault() -> str | None:
    """Asks a new interpreter, as fairseq's commands are: one that has not imported us."""
    probe = "import fairseq.utils as u; assert u.import_user_module.__module__ == '_natlev_boot'"
    if subprocess.run([sys.executable, "-c", probe], capture_output=True).returncode == 0:
        return None
    return "fairseq does not import with our repairs; unset NATLEV_NO_BOOT, or reinstall with pip"


def _cpu_fault() -> str | None:
    import torch
    from rapidfuzz.distance import Indel

    from ..edits import oracle_actions

    pair = torch.randint(4, 9, (2, 1, 150), generator=torch.Generator().manual_seed(0))
    pair[..., 0] = 0
    pair[..., -1] = 2
    actions = oracle_actions(pair[0], pair[1])
    cost = int(actions.delete.sum() + actions.inserted.sum())
    return None if cost == Indel.distance(*pair[:, 0].tolist()) else "its edits are not the fewest"
