"""Optimizers, and a schedule for their rate. Importing this package registers them with fairseq."""

from ..registration import register

register()

from .muon import Muon
from .relative_adam import RelativeAdam
from .timed import TimedDecay
from .trainer import share_the_trainer

share_the_trainer()

__all__ = ["Muon", "RelativeAdam", "TimedDecay"]
