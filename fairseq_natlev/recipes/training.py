"""Running `fairseq-train` for a stage, and following its log."""

import contextlib
import io
import json
import math
import re
import shutil
import subprocess
import sys
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from fairseq import options

from ..errors import NatlevError, flag
from ..progress import progress
from ..store.checksums import file_checksum
from .settings import Training

_EVENT = re.compile(r"\| (train_inner|valid) \| (\{.*\})$")
# A CPU worker with fewer tokens spends its time on exchanging gradients.
_TOKENS_FOR_A_CPU_WORKER = 1000
_COMMON = """--user-dir fairseq_natlev --optimizer adam --adam-betas (0.9,0.98)
    --label-smoothing 0.1 --log-format json --num-workers 0"""


def as_flags(settings: Mapping[str, Any]) -> list[str]:
    pairs = (
        [flag(name)] if value is True else [flag(name), str(value)]
        for name, value in settings.items()
    )
    return [part for pair in pairs for part in pair]


def batching(tokens_per_update: int, max_tokens: int, workers: int) -> tuple[int, int]:
    """A worker's batch, and its batches in an update, that reach the total for any workers."""
    batches = math.ceil(tokens_per_update / (workers * max_tokens))
    return math.ceil(tokens_per_update / (workers * batches)), batches


def _has_bfloat16() -> bool:
    """Without the CPU's own instructions it is far slower than float32."""
    return torch.cpu._is_avx512_bf16_supported()


@dataclass
class Job:
    name: str
    work: Path
    data: Path
    updates: int
    flags: list[str]
    """All that shape the result, and none that depend on the machine or on a path."""
    files: dict[str, Any]
    training: Training

    @property
    def folder(self) -> Path:
        return self.work / "checkpoints" / self.name

    @property
    def log(self) -> Path:
        return self.work / "logs" / f"{self.name}.log"

    def arguments(self) -> list[str]:
        gpus, total = torch.cuda.device_count(), self.training.tokens_per_update
        cpus = min(torch.get_num_threads(), max(1, total // _TOKENS_FOR_A_CPU_WORKER))
        workers = self.training.workers or gpus or cpus
        settings: dict[str, Any] = {
            "save_dir": self.folder,
            "max_update": self.updates,
            "keep_last_epochs": self.training.average,
            "save_interval_updates": max(250, self.updates // 8),
            "keep_interval_updates": 1,
            "log_interval": min(100, math.ceil(self.updates / 40)),
            "distributed_world_size": workers,
        }
        if total:
            sizes = batching(total, self.training.max_tokens, workers)
            settings["max_tokens"], settings["update_freq"] = sizes
        if gpus:
            settings["fp16"] = True
        elif self.training.bfloat16 and self.name != "teacher" and _has_bfloat16():
            settings["bf16_autocast"] = True
        return [str(self.data), *_COMMON.split(), *as_flags(settings | self.files), *self.flags]

    def check(self) -> None:
        """fairseq's own parser finds a misspelt flag before any stage has run."""
        complaint = io.StringIO()
        try:
            with contextlib.redirect_stderr(complaint):
                options.parse_args_and_arch(options.get_training_parser(), self.arguments())
        except SystemExit:
            cause = complaint.getvalue().rpartition("error: ")[2].strip()
            raise NatlevError(f"the flags for {self.name}: {cause}") from None

    def discard(self) -> None:
        """The checkpoints of other settings are kept, once, beside the new ones."""
        aside = self.folder.with_name(f"{self.name}.replaced")
        if self.folder.exists():
            shutil.rmtree(aside, ignore_errors=True)
            self.folder.rename(aside)
            if self.log.exists():
                self.log.rename(aside / self.log.name)

    def run(self) -> None:
        command = [sys.executable, "-u", "-m", "fairseq_cli.train", *self.arguments()]
        last_lines: deque[str] = deque(maxlen=1)
        with (
            subprocess.Popen(
                command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
            ) as process,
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
                    bar = bar or stack.enter_context(self._bar(event["update"]))
                    if "bleu" in event:
                        bar.set_postfix_str(f"valid BLEU {event['bleu']:.1f}", refresh=False)
                    bar.update(event["update"] - bar.n)
            process.wait()
        if process.returncode:
            cause = "".join(last_lines).removeprefix("natlev: error: ")[:300]
            raise NatlevError(f"training {self.name} failed: {cause} (see {self.log})")

    def _bar(self, done: int) -> Any:
        return progress(self.name, total=self.updates, unit="updates", initial=done)

    def last_checkpoints(self, count: int) -> list[Path]:
        epochs = (
            path for path in self.folder.iterdir() if re.fullmatch(r"checkpoint\d+", path.stem)
        )
        newest = sorted(epochs, key=lambda path: -int(path.stem.removeprefix("checkpoint")))
        distinct: dict[str, Path] = {}
        for path in (self.folder / "checkpoint_last.pt", *newest[:count]):
            distinct.setdefault(file_checksum(path), path)
        return list(distinct.values())[:count]


def parse_event(line: str) -> dict[str, Any] | None:
    """The update, and the training loss or the valid scores, of a line of fairseq's JSON log."""
    match = _EVENT.search(line)
    if match is None:
        return None
    logged = json.loads(match[2])
    names = {"loss": "loss", "valid_loss": "valid_loss", "valid_bleu": "bleu"}
    event = {ours: float(logged[theirs]) for theirs, ours in names.items() if theirs in logged}
    return event | {"update": int(logged.get("num_updates") or logged["valid_num_updates"])}
