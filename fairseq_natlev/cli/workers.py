"""Blocks of lines in several processes, each with its own copy of a `Translator`."""

import multiprocessing
import os
import signal
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any

from ..messages import NatlevError
from ..processes import end_with_parent

_job: Any = None


def _start(parent: int, *job: Any) -> None:
    global _job
    end_with_parent(parent)
    _job = job
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends the pool


def _run(block: Any) -> Any:
    work, translator, settings = _job
    return work(translator, block, settings)


def in_processes(
    work: Callable[[Any, Any, Any], Any],
    translator: Any,
    blocks: Iterator[Any],
    settings: Any,
    count: int,
    is_live: bool,
) -> Iterator[tuple[Any, Any]]:
    """Each block with `work(translator, block, settings)`, in order."""
    # A fork shares the loaded model, but neither a GPU nor a pool of threads survives one.
    can_fork = getattr(translator.generator.backend, "threads", 0) == 1 and not is_live
    context = multiprocessing.get_context("fork" if can_fork else "spawn")
    waiting: deque[tuple[Any, Future[Any]]] = deque()
    pool = ProcessPoolExecutor(count, context, _start, (os.getpid(), work, translator, settings))
    try:
        for block in blocks:
            size = -(-len(block) // count)
            parts = [block[start : start + size] for start in range(0, len(block), size)]
            waiting.extend((part, pool.submit(_run, part)) for part in parts)
            while len(waiting) > (0 if is_live else 2 * count):
                part, future = waiting.popleft()
                yield part, future.result()
        for part, future in waiting:
            yield part, future.result()
    except BrokenProcessPool:
        raise NatlevError("a worker was killed or could not start; is memory short?") from None
    finally:
        pool.shutdown(cancel_futures=True)
