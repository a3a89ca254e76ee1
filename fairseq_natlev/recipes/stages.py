"""Stages that run once for their settings and inputs, and resume after a kill."""

import hashlib
import json
import os
import time
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import NatlevError
from ..store.atomic import new_file
from ..teachers.translating import checksum_of
from .reading import nearest

# Of the shell recipes, whose markers hold no key. Their scores are made again.
_REDONE_WITHOUT_A_KEY = ("tune", "test", "edit")
_SOMETIMES_ABSENT = ("teacher", "distill", "finetune")


@dataclass
class Stage:
    name: str
    run: Callable[[], Any]
    settings: Any
    """All that its result depends on, beyond earlier stages. A path counts by its content."""
    after: Sequence[str]
    output: Path
    discard: Callable[[], None] | None = None
    """Puts aside what it would otherwise resume from."""


class Stages:
    """`done/NAME` holds a finished stage's key and times, `started/NAME` a running one's key."""

    def __init__(self, work: Path) -> None:
        self.work = work
        for folder in ("done", "started", "logs", "output"):
            (work / folder).mkdir(parents=True, exist_ok=True)

    def marker(self, name: str, folder: str = "done") -> dict[str, Any] | None:
        path = self.work / folder / name
        if not path.exists():
            return None
        return dict(json.loads(path.read_text())) if path.read_text().startswith("{") else {}

    def run(self, stages: Sequence[Stage], only: Sequence[str]) -> None:
        names = [stage.name for stage in stages]
        for name in only:
            if name not in names and name not in _SOMETIMES_ABSENT:
                raise NatlevError(f"there is no stage {name}; did you mean {nearest(name, names)}?")
        for number, stage in enumerate(stages, 1):
            if not only or stage.name in only:
                self._run(stage, f"[{number}/{len(stages)}]")

    def _run(self, stage: Stage, position: str) -> None:
        key, done = self._key(stage), self.marker(stage.name)
        if done == {} and not stage.name.startswith(_REDONE_WITHOUT_A_KEY):
            self._mark(stage.name, "done", done := {"key": key, "run": uuid.uuid4().hex})
        if done and done["key"] == key and stage.output.exists():
            print(f"== {stage.name}: done before", flush=True)
            return
        print(
            f"== {stage.name} {position}{': its settings or inputs changed' * bool(done)}",
            flush=True,
        )
        earlier = self.marker(stage.name, "started") or done
        if stage.discard is not None and earlier and earlier["key"] != key:
            stage.discard()
        self._mark(stage.name, "started", {"key": key})
        (self.work / "done" / stage.name).unlink(missing_ok=True)
        started, cpu = time.monotonic(), sum(os.times()[:4])
        stage.run()
        seconds, cpu = time.monotonic() - started, sum(os.times()[:4]) - cpu
        facts = {"key": key, "run": uuid.uuid4().hex, "cpu_minutes": round(cpu / 60, 1)}
        self._mark(stage.name, "done", facts)
        print(f"   {seconds:.0f} s", flush=True)

    def _key(self, stage: Stage) -> str:
        earlier = [(self.marker(name) or {}).get("run") for name in stage.after]
        content = json.dumps([stage.settings, earlier], sort_keys=True, default=checksum_of)
        return hashlib.sha256(content.encode()).hexdigest()[:16]

    def _mark(self, name: str, folder: str, content: dict[str, Any]) -> None:
        with new_file(self.work / folder / name, overwrite=True) as stream:
            json.dump(content, stream)
