"""The `--device` of `natlev` commands and `Translator`."""

import torch

from ..errors import NatlevError
from ..modules.network import Network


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


def place(
    network: Network, name: str | torch.device | None, fp16: bool, threads: int | None
) -> Network:
    device = choose_device(name)
    if fp16 and device.type != "cuda":
        raise NatlevError("--fp16 needs a GPU")
    if threads is not None:
        torch.set_num_threads(threads)
    half = torch.bfloat16 if network.cfg.t5_layers else torch.float16  # T5 overflows in float16
    return network.to(device, half if fp16 else torch.float32)
