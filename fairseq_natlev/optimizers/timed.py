"""A schedule for a training that has a budget of time, and not of updates."""

import time
from dataclasses import dataclass
from typing import Any

from fairseq.dataclass import FairseqDataclass
from fairseq.optim import FairseqOptimizer
from fairseq.optim.lr_scheduler import FairseqLRScheduler, register_lr_scheduler
from fairseq.trainer import Trainer

from ..messages import NatlevError
from ..modules.config import setting
from .trainer import TRAINER


@dataclass
class TimedDecayConfig(FairseqDataclass):
    warmup_updates: int = setting(0, "updates over which the rate rises")


@register_lr_scheduler("timed_decay", dataclass=TimedDecayConfig)
class TimedDecay(FairseqLRScheduler):
    """The rate falls in a straight line, and reaches zero at `--stop-time-hours`."""

    def __init__(self, cfg: TimedDecayConfig, optimizer: FairseqOptimizer) -> None:
        super().__init__(cfg, optimizer)
        self._trainer = TRAINER.get()
        settings = self._trainer.cfg.optimization
        if settings.stop_time_hours <= 0:
            raise NatlevError("--lr-scheduler timed_decay needs --stop-time-hours")
        self._peak = settings.lr[0]
        self._budget = 3600 * settings.stop_time_hours
        self._warmup = max(1, cfg.warmup_updates)
        self._seconds = 0.0
        if not self._trainer.cuda and self._trainer.data_parallel_world_size == 1:
            _count_cpu_time(self._trainer)

    def step_update(self, num_updates: int) -> float:
        trainer = self._trainer
        # Workers agree on the time only after an update. Unequal rates would part their weights.
        if trainer.data_parallel_world_size == 1 or trainer._cumulative_training_time is not None:
            self._seconds = trainer.cumulative_training_time()
        warmed = min(1, (num_updates + 1) / self._warmup)
        left = max(0, 1 - self._seconds / self._budget)
        self.optimizer.set_lr(self._peak * warmed * left)
        return float(self.optimizer.get_lr())

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"seconds": self._seconds}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self._seconds = state_dict.get("seconds", 0.0)


def _count_cpu_time(trainer: Trainer) -> None:
    """Other programs on the machine then make the training last longer, but not learn less."""
    start = time.thread_time()

    def seconds() -> float:
        return float(trainer._previous_training_time + time.thread_time() - start)

    trainer._local_cumulative_training_time = seconds
