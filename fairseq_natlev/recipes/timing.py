"""Interleaved timing, and what this machine can do."""

import platform
import re
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

Job = Callable[[], Any]


def seconds(job: Job) -> float:
    started = time.perf_counter()
    job()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - started


def take_turns(jobs: Mapping[str, Job], repeats: int) -> list[dict[str, float]]:
    return [{name: seconds(job) for name, job in jobs.items()} for _ in range(repeats)]


def interleaved(jobs: Mapping[str, Job], repeats: int) -> dict[str, float]:
    """Each job's median seconds. The jobs take turns, so a slow spell hits them all alike."""
    rounds = take_turns(jobs, repeats)
    return {name: statistics.median(times[name] for times in rounds) for name in jobs}


def spread(lines: Sequence[str], count: int) -> list[str]:
    """So many of the lines, evenly from the shortest to the longest."""
    ordered = sorted(lines, key=len)
    return [ordered[(2 * n + 1) * len(ordered) // (2 * count)] for n in range(count)]


def hardware(device: torch.device) -> dict[str, str]:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    name = model[1] if model else platform.processor()
    return {
        "cpu": f"{name}, {torch.backends.cpu.get_cpu_capability()}",
        "gpu": torch.cuda.get_device_name(device) if device.type == "cuda" else "none",
        "python": platform.python_version(),
        "torch": str(torch.__version__),
    }
