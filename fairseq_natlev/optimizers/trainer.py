"""fairseq hands an optimizer bare tensors and a schedule no clock, so ours ask the trainer."""

import functools
from contextvars import ContextVar

from fairseq.trainer import Trainer

TRAINER: ContextVar[Trainer] = ContextVar("trainer")
"""Set while that trainer builds its optimizer and its schedule."""


def share_the_trainer() -> None:
    build = Trainer._build_optimizer

    @functools.wraps(build)
    def build_optimizer(trainer: Trainer) -> None:
        earlier = TRAINER.set(trainer)
        try:
            build(trainer)
        finally:
            TRAINER.reset(earlier)

    Trainer._build_optimizer = build_optimizer
