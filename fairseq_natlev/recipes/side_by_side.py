"""Running stages that do not depend on each other at the same time, each in a process."""

import multiprocessing
import os
from collections.abc import Callable, Collection, Mapping
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple

from ..messages import NatlevError, note
from ..processes import end_with_parent

_FORKS = multiprocessing.get_context("fork")


class Task(NamedTuple):
    run: Callable[[], None]
    waits_for: Collection[str]


class _Child(NamedTuple):
    name: str
    process: Any
    errors: Connection


def run_side_by_side(tasks: Mapping[str, Task], most: int) -> None:
    """Starts each task, in their order, once those that it waits for have finished.

    A failure stops only what waits for it, so that no training beside it is lost. Raises
    NatlevError for the first one, at the end.
    """
    waiting = dict(tasks)
    unfinished = set(tasks)
    running: dict[Any, _Child] = {}
    failures = []
    while True:
        ready = [name for name, task in waiting.items() if unfinished.isdisjoint(task.waits_for)]
        for name in ready[: most - len(running)]:
            child = _start(name, waiting.pop(name), most)
            running[child.process.sentinel] = child
        if not running:
            break
        for sentinel in wait(list(running)):
            child = running.pop(sentinel)
            if failure := _failure(child):
                note(f"== {child.name} failed: {failure}")
                failures.append(failure)
            else:
                unfinished.remove(child.name)
    if failures:
        raise NatlevError(failures[0])


def _start(name: str, task: Task, most: int) -> _Child:
    errors, complain = _FORKS.Pipe(duplex=False)
    parent = os.getpid()
    threads = max(1, len(os.sched_getaffinity(0)) // most)

    def run() -> None:
        end_with_parent(parent)
        os.environ.setdefault("OMP_NUM_THREADS", str(threads))
        try:
            task.run()
        except (NatlevError, OSError) as error:
            complain.send(str(error)[:2000])  # so little that the pipe never blocks
            raise SystemExit(1) from None
        except KeyboardInterrupt:  # the parent has had it too, and says so
            raise SystemExit(1) from None

    process = _FORKS.Process(target=run)
    process.start()
    complain.close()
    return _Child(name, process, errors)


def _failure(child: _Child) -> str:
    child.process.join()
    if child.process.exitcode == 0:
        return ""
    try:
        return str(child.errors.recv())
    except EOFError:
        return f"the stage {child.name} ended with status {child.process.exitcode}"
