"""Running `fairseq-train` for a stage, and following its log."""

import argparse
import contextlib
import io
import json
import math
import re
import signal
import subprocess
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from fairseq import options
from numpy.typing import NDArray

from ..formats.data_folder import DataFolder
from ..formats.model_files import file_checksum
from ..messages import NatlevError, flag, progress
from ..modules.cpu import has_fast_bfloat16
from ..processes import start_python
from ..tasks.checkpoints import load_state
from .settings import Flags, Training, as_arguments, as_list, whole_number
from .work import Work

LAST = "checkpoint_last.pt"
_EVENT = re.compile(r"\| (train_inner|train|valid) \| (\{.*\})$")
# A worker with fewer tokens spends its time on exchanging gradients.
_TOKENS_FOR_A_WORKER = 1000
_STOCK = ("transformer", "levenshtein_transformer")
_CPU = torch.device("cpu")
# A GPU would wait for batches that its own process makes.
_LOADERS_FOR_A_GPU = 2
# A timed training logs and saves as often as one of so many updates.
_USUAL_UPDATES = 20_000
_COMMON = {
    "user_dir": "fairseq_natlev",
    "optimizer": "adam",
    "adam_betas": "(0.9,0.98)",
    "log_format": "json",
    "num_workers": 0,
}


def batching(tokens_per_update: int, max_tokens: int, workers: int) -> tuple[int, int]:
    """A worker's batch, and its batches in an update, that reach the total for any workers."""
    batches = math.ceil(tokens_per_update / (workers * max_tokens))
    return math.ceil(tokens_per_update / (workers * batches)), batches


@dataclass
class Job:
    name: str
    work: Work
    data: Path
    training: Training
    flags: Flags
    """All that shape the result, and none that depend on the machine or on a path."""
    files: Flags
    updates: int
    epochs: float = 0
    """Used if there are no `updates`."""
    minutes: float = 0
    """Above 0, it stops by the clock."""
    data_flags: Flags = field(default_factory=dict)
    """Those that follow from how the data was prepared."""
    switched_off: Sequence[str] = ()
    """The flags that the recipe sets to false."""
    plugin: Path | None = None

    @property
    def folder(self) -> Path:
        return self.work.checkpoints(self.name)

    @property
    def log(self) -> Path:
        return self.work.log(self.name)

    @property
    def has_a_command(self) -> bool:
        """Whether `arguments` is final. Epochs need the data, and a start needs its model."""
        if not (self.updates or self.minutes or self.data.is_dir()):
            return False
        starts = [self.work.newest(path) for name, path in self.files.items() if name != "teacher"]
        return all(path.exists() for path in starts)

    def total_updates(self) -> int:
        """0 for no limit."""
        if self.minutes:
            return 0
        if self.updates or not self.data.is_dir():
            return self.updates or 1
        tokens = self.epochs * int(self._pair_lengths().sum())
        return math.ceil(tokens / (self.training.tokens_per_update or self.training.max_tokens))

    def arguments(self, **changes: Any) -> list[str]:
        files = {name: self.work.newest(path) for name, path in self.files.items()}
        flags = _COMMON | self._for_this_machine() | files | self.data_flags | self._scheduled()
        flags["user_dir"] = self.plugin or flags["user_dir"]
        if flags["arch"] in _STOCK:  # ours have this by default, or what their preset says
            flags = {"label_smoothing": 0.1} | flags
        flags |= dict.fromkeys(self.switched_off, False)
        flags |= self._batches(flags) | changes
        return [str(self.data), *as_arguments(flags)]

    def _scheduled(self) -> Flags:
        """The flags, with those that depend on the number of updates."""
        flags = dict(self.flags)
        updates = self.total_updates()
        (scheduler,) = as_list(flags.get("lr_scheduler") or "fixed")
        is_our_warmup = type(flags.get("warmup_updates")) is int
        if scheduler == "polynomial_decay":
            flags.setdefault("total_num_update", updates)
            if is_our_warmup:
                flags["warmup_updates"] = min(flags["warmup_updates"], updates // 2)
        elif is_our_warmup and scheduler not in ("inverse_sqrt", "fixed", "timed_decay"):
            del flags["warmup_updates"]  # another scheduler may not know it
        if self.minutes:
            flags["stop_time_hours"] = self.minutes / 60
        if "glancing_updates" in flags:
            flags["glancing_updates"] = flags["glancing_updates"] or updates
        return flags

    def _for_this_machine(self) -> Flags:
        gpus = torch.cuda.device_count()
        updates = self.total_updates()
        total = self.training.tokens_per_update
        workers = min(gpus or torch.get_num_threads(), max(1, total // _TOKENS_FOR_A_WORKER))
        if gpus and not total:  # the flags size each worker's batch
            workers = gpus
        workers = self.training.workers or workers
        flags: Flags = {
            "save_dir": self.folder,
            "max_update": updates,
            "keep_last_epochs": self.training.average,
            "save_interval_updates": max(250, (updates or _USUAL_UPDATES) // 8),
            "keep_interval_updates": 1,
            "log_interval": min(100, math.ceil((updates or _USUAL_UPDATES) / 40)),
            "distributed_world_size": workers,
        }
        if gpus:
            flags["num_workers"] = _LOADERS_FOR_A_GPU
            # Pretrained weights may overflow in float16.
            is_pretrained = self.flags.get("optimizer") == "relative_adam"
            flags["bf16_autocast" if is_pretrained else "fp16"] = True
        elif (
            self.training.bfloat16 and self.flags["arch"] not in _STOCK and has_fast_bfloat16(_CPU)
        ):
            flags["bf16_autocast"] = True
        return flags

    def _batches(self, flags: Flags) -> Flags:
        """--max-tokens only limits a batch, unless --update-freq sets the update's size too."""
        if not self.training.tokens_per_update:
            return {}
        most = whole_number(flags, "max_tokens") or self.training.max_tokens
        workers = whole_number(flags, "distributed_world_size") or 1
        total = self.training.tokens_per_update
        size, batches = batching(total, most, workers)
        if size < min(total, most):  # a pair that fits an update must fit a worker's share
            size = max(size, min(self._longest_pair(), total, most))
        if "update_freq" in flags:
            return {"max_tokens": flags.get("max_tokens", size)}
        return {"max_tokens": size, "update_freq": batches}

    def _pair_lengths(self) -> NDArray[np.int64]:
        source, target = (side.lengths() + 1 for side in DataFolder(self.data).read("train"))
        return np.maximum(source, target)

    def _longest_pair(self) -> int:
        return int(self._pair_lengths().max()) if self.data.is_dir() else 0

    def parsed(self, **changes: Any) -> argparse.Namespace:
        """fairseq's own reading of the flags. Raises NatlevError for one that it refuses."""
        complaint = io.StringIO()
        # Checkpoints that are there now may be those of other settings.
        arguments = self.arguments(save_dir=self.folder / "none", **changes)
        try:
            with contextlib.redirect_stderr(complaint):
                found: argparse.Namespace
                found = options.parse_args_and_arch(options.get_training_parser(), arguments)
        except SystemExit:
            cause = complaint.getvalue().rpartition("error: ")[2].strip()
            raise NatlevError(f"the flags for {self.name}: {cause}") from None
        for name in self.switched_off:
            if getattr(found, name, None) is True:
                cause = "its size, its preset or the model that it starts from has it on"
                raise NatlevError(f"{self.name}: {flag(name)} cannot be false, since {cause}")
        return found

    def is_finished(self) -> bool:
        last = self.folder / LAST
        if not last.is_file():
            return False
        state = load_state(last)
        if self.minutes:
            return bool(state["extra_state"]["previous_training_time"] >= 60 * self.minutes)
        return bool(state["optimizer_history"][-1]["num_updates"] >= self.total_updates())

    def run(self) -> None:
        if self.is_finished():  # fairseq would make one more update
            return
        if self.switched_off:
            self.parsed()  # only now is there a model to start from
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        last_lines: deque[str] = deque(maxlen=1)
        with (
            start_python("fairseq_cli.train", self.arguments(), **pipes) as process,
            self.log.open("a", buffering=1) as log,
            contextlib.ExitStack() as stack,
        ):
            stack.callback(process.terminate)
            assert process.stdout is not None
            bar = None
            for line in process.stdout:
                log.write(line)
                last_lines.extend(filter(None, [line.strip()]))
                if event := parse_event(line):
                    if bar is None:
                        bar = stack.enter_context(self._bar(event["update"]))
                    if "bleu" in event:
                        bar.set_postfix_str(f"valid BLEU {event['bleu']:.1f}", refresh=False)
                    bar.update(event["update"] - bar.n)
            process.wait()
        if process.returncode:
            cause = "".join(last_lines).removeprefix("natlev: error: ")[:300]
            if process.returncode < 0:
                cause = f"it was ended by {signal.Signals(-process.returncode).name}"
            raise NatlevError(f"training {self.name} failed: {cause} (see {self.log})")

    def _bar(self, done: int) -> Any:
        return progress(self.name, total=self.total_updates() or None, unit="updates", initial=done)

    def last_checkpoints(self, count: int) -> list[Path]:
        epochs = (p for p in self.folder.iterdir() if re.fullmatch(r"checkpoint\d+", p.stem))
        newest = sorted(epochs, key=lambda path: -int(path.stem.removeprefix("checkpoint")))
        distinct: dict[str, Path] = {}
        for path in (self.folder / LAST, *newest[:count]):
            distinct.setdefault(file_checksum(path), path)
        return list(distinct.values())[:count]


def parse_event(line: str) -> dict[str, Any] | None:
    """The update, and any training loss or valid scores, of a line of fairseq's JSON log."""
    match = _EVENT.search(line)
    if match is None:
        return None
    logged = json.loads(match[2])
    names = {"loss": "loss", "valid_loss": "valid_loss", "valid_bleu": "bleu", "valid_ter": "ter"}
    event = {ours: float(logged[theirs]) for theirs, ours in names.items() if theirs in logged}
    key = "num_updates" if match[1] == "train_inner" else f"{match[1]}_num_updates"
    return event | {"update": int(logged[key])} if key in logged else None
