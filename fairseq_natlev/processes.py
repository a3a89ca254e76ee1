"""What we ask of the C library: children that end with their parent, and memory that is kept."""

import ctypes
import functools
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

_PR_SET_PDEATHSIG = 1
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4
_libc = ctypes.CDLL(None)


def end_with_parent(parent: int) -> None:
    """Call it in a child. The kernel then kills that child when `parent` ends, however it ends."""
    _libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:  # it has already ended
        os._exit(1)


def start_python(module: str, arguments: Sequence[str], **options: Any) -> "subprocess.Popen[str]":
    """Starts `python -m MODULE` as a child that ends with this process."""
    command = [sys.executable, "-u", "-m", module, *arguments]
    in_child = functools.partial(end_with_parent, os.getpid())
    return subprocess.Popen(command, preexec_fn=in_child, text=True, **options)


def keep_freed_memory() -> None:
    """Otherwise each step gets its large tensors anew from the kernel, at half of its time."""
    mallopt = getattr(_libc, "mallopt", None)
    if mallopt is not None:
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, (1 << 31) - 1)
