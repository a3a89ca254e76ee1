"""Stages that run once for their settings and inputs, and resume after a kill."""

import functools
import hashlib
import json
import os
import time
import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from ..formats.destinations import own_file, remove
from ..formats.model_files import checksum_of
from ..messages import NatlevError
from .reading import nearest
from .side_by_side import Task, run_side_by_side
from .training import Job
from .work import Work

_SOMETIMES_ABSENT = ("teacher", "distill", "finetune")


@dataclass
class Stage:
    name: str
    run: Callable[[], Any]
    settings: Any
    """All that its result depends on, beyond earlier stages. A path counts by its content."""
    after: Sequence[str]
    output: Path
    job: Job | None = None
    """The training that it runs, if any."""
    not_before: Sequence[str] = ()
    """Stages that must have ended, though its result does not depend on them."""
    command: Sequence[str] = ()
    """The command whose work it does, if that is no training."""

    @cached_property
    def content(self) -> Any:
        return json.loads(json.dumps(self.settings, default=checksum_of))


class Marker(Struct):
    """`done/NAME` describes a finished stage, and `started/NAME` the latest to begin."""

    key: str = ""
    """Of its settings and of the very runs that it read."""
    run: str | None = None
    lineage: str = ""
    """Of its settings and of all the settings before it, however often those stages ran."""
    training: str | None = None
    """The name of its checkpoints and of its model."""
    cpu_minutes: float | None = None
    keys_its_inputs: bool = False
    """Before release 0.5, a training's key did not say which data and teacher it read."""


def refuse_twins(what: str, names: Sequence[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise NatlevError(f"two {what} would be named {name}; rename the student's section")


def digest(*content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]


def _cpu_minutes() -> float:
    """Of this process, and of the children that it has waited for."""
    return sum(os.times()[:4]) / 60


class Stages:
    def __init__(self, work: Work, planned: Sequence[Stage]) -> None:
        self.work = work
        self.planned = planned
        self.lineages: dict[str, str] = {}
        for stage in planned:
            earlier = [self.lineages.get(name) for name in stage.after]
            self.lineages[stage.name] = digest(stage.content, earlier)

    def marker(self, name: str, folder: str = "done") -> Marker | None:
        path = self.work.path / folder / name
        if not path.exists():
            return None
        try:
            return msgspec.json.decode(path.read_bytes(), type=Marker)
        except msgspec.DecodeError:
            return Marker()

    def mark(self, stage: Stage, folder: str, **facts: Any) -> None:
        training = stage.job.name if stage.job else None
        lineage = self.lineages[stage.name]
        marker = Marker(
            self.key(stage), lineage=lineage, training=training, keys_its_inputs=True, **facts
        )
        with own_file(self.work.path / folder / stage.name) as stream:
            stream.write(msgspec.json.encode(marker).decode())

    def key(self, stage: Stage, content: Any = None) -> str:
        markers = (self.marker(name) if name in self.lineages else None for name in stage.after)
        return digest(content or stage.content, [marker and marker.run for marker in markers])

    def is_done(self, stage: Stage) -> bool:
        done = self.marker(stage.name)
        is_current = done is not None and done.key == self.key(stage)
        return is_current and self.work.newest(stage.output).exists()

    def run(self, only: Sequence[str], side_by_side: int = 1) -> None:
        """All the stages, or `only` some, and at most `side_by_side` at a time."""
        for name in set(only) - self.lineages.keys() - set(_SOMETIMES_ABSENT):
            raise NatlevError(
                f"there is no stage {name}; did you mean {nearest(name, self.lineages)}?"
            )
        self._retire_unplanned()
        tasks = {}
        for number, stage in enumerate(self.planned, 1):
            if not only or stage.name in only:
                run = functools.partial(self._run, stage, f"[{number}/{len(self.planned)}]")
                tasks[stage.name] = Task(run, [*stage.after, *stage.not_before])
        if side_by_side > 1:
            run_side_by_side(tasks, side_by_side)
            return
        for task in tasks.values():
            task.run()

    def _retire_unplanned(self) -> None:
        """What today's settings do not make must not pass for their result."""
        started = (path.name for path in (self.work.path / "started").glob("[!.]*"))
        for name in set(started) - self.lineages.keys():
            self._put_aside(name)
            for folder in ("done", "started"):
                remove(self.work.path / folder / name)

    def _put_aside(self, name: str) -> None:
        marker = self.marker(name, "started")
        if marker and marker.training:
            self.work.put_aside(marker.training, marker.lineage)

    def _run(self, stage: Stage, position: str) -> None:
        if self.is_done(stage):
            print(f"== {stage.name}: done before", flush=True)
            return
        remark = ": its settings or inputs changed" if self.marker(stage.name) else ""
        print(f"== {stage.name} {position}{remark}", flush=True)
        started = self.marker(stage.name, "started")
        lineage = self.lineages[stage.name]
        remove(self.work.path / "done" / stage.name)
        if started and started.lineage != lineage:
            self._put_aside(stage.name)
        interrupted = started.cpu_minutes if started and started.lineage == lineage else None
        self.mark(stage, "started", cpu_minutes=interrupted)
        if stage.job is not None:
            self.work.bring_back(stage.job.name, lineage)
        clock = time.monotonic()
        before = _cpu_minutes() - (interrupted or 0)
        try:
            stage.run()
        except KeyboardInterrupt:
            self.mark(stage, "started", cpu_minutes=round(_cpu_minutes() - before, 1))
            raise
        self.mark(stage, "started")
        self.mark(
            stage, "done", run=uuid.uuid4().hex, cpu_minutes=round(_cpu_minutes() - before, 1)
        )
        print(f"   {stage.name} took {time.monotonic() - clock:.0f} s", flush=True)
