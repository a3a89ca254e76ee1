"""Child processes that never outlive their parent."""

import ctypes
import functools
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

_PR_SET_PDEATHSIG = 1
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
