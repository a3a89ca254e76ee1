"""A --user-dir for the tests: the plugin, plus a look at each worker and a kill on request."""

import os
import shutil
import signal
from pathlib import Path

import torch
from fairseq.trainer import Trainer

import fairseq_natlev  # noqa: F401

_train_step = Trainer.train_step


def train_step(trainer, *args, **kwargs):
    log = _train_step(trainer, *args, **kwargs)
    path = Path(trainer.cfg.checkpoint.save_dir, f"rank{trainer.data_parallel_rank}.pt")
    path.parent.mkdir(parents=True, exist_ok=True)
    _save(trainer.get_model().state_dict(), path)
    return log


def _die_writing(stream):
    stream.write(b"half a checkpoint")
    stream.flush()
    os.kill(os.getpid(), signal.SIGKILL)


Trainer.train_step = train_step
_save = torch.save
if Path("die-in-save").exists():
    torch.save = lambda _, stream: _die_writing(stream)
if Path("die-in-copy").exists():
    shutil.copyfile = lambda _, target: _die_writing(Path(target).open("wb"))  # noqa: SIM115
