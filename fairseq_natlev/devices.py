"""The `--device` of `natlev` commands and `Translator`."""

import torch

from .errors import NatlevError


def choose_device(name: str | torch.device | None) -> torch.device:
    """By default a GPU, if there is one."""
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
    except RuntimeError:
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise NatlevError(f"--device {name}: expected cpu, cuda or cuda:N")
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise NatlevError(f"--device {name}: torch sees {torch.cuda.device_count()} GPUs")
    return device
