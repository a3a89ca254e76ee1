"""Our checks on what fairseq's own commands read, and their refusals as one line."""

import functools
import logging
import pickle
import re
import sys
from types import TracebackType
from typing import Any

from fairseq import checkpoint_utils
from fairseq.trainer import Trainer

from ..backends.weights import check_finite
from ..errors import NatlevError
from ..formats.manifests import is_our_checkpoint

logger = logging.getLogger(__name__)


@functools.cache
def guard_fairseq() -> None:
    _print_refusals_as_one_line()
    _explain_bad_checkpoints()


def _explain_bad_checkpoints() -> None:
    load, resume = checkpoint_utils.load_checkpoint_to_cpu, Trainer.load_checkpoint
    resuming: list[Any] = []

    @functools.wraps(load)
    def load_checkpoint_to_cpu(path: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            state = load(str(path), *args, **kwargs)
        except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
            raise NatlevError(f"{path}: {error.strerror}") from error
        except MemoryError:
            raise
        except Exception as error:  # a damaged file can fail anywhere in torch or fairseq
            foreign = re.search(r"GLOBAL (\S+)", str(error))
            if isinstance(error, pickle.UnpicklingError) and foreign:
                cause = f"holds {foreign[1]}, which is not safe to load; nothing in it was run"
            else:
                cause = "is cut short, damaged or not a fairseq checkpoint"
            raise NatlevError(f"{path}: {cause}") from error
        if is_our_checkpoint(state, path):
            check_finite(state["model"], path)
        for trainer in resuming:
            trainer.task.load_state_dict(state.get("task_state") or {})
            _restart_an_epoch_of_other_batches(state, trainer.cfg)
        return state

    # The trainer saves a task's state but never hands it back. Ours checks the dictionaries by it.
    @functools.wraps(resume)
    def load_checkpoint(trainer: Any, *args: Any, **kwargs: Any) -> Any:
        is_ours = is_our_checkpoint({"task_state": trainer.task.state_dict()}, "")
        resuming[:] = [trainer] if is_ours else []
        try:
            return resume(trainer, *args, **kwargs)
        finally:
            resuming.clear()

    Trainer.load_checkpoint = load_checkpoint
    checkpoint_utils.load_checkpoint_to_cpu = load_checkpoint_to_cpu


def _restart_an_epoch_of_other_batches(state: Any, cfg: Any) -> None:
    """A checkpoint's place in its epoch is a count of one worker's batches."""

    def batching(own: Any) -> list[Any]:
        sizes = ("max_tokens", "batch_size", "required_batch_size_multiple")
        return [own.distributed_training.distributed_world_size, *map(own.dataset.get, sizes)]

    place = (state.get("extra_state") or {}).get("train_iterator", {})
    if place.get("iterations_in_epoch") and batching(state["cfg"]) != batching(cfg):
        place["iterations_in_epoch"] = 0
        logger.warning(
            "the workers or batches have changed, so epoch %d starts again", place["epoch"]
        )


def _print_refusals_as_one_line() -> None:
    previous = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        if isinstance(error, NatlevError):
            print(f"natlev: error: {error}", file=sys.stderr)
        else:
            previous(kind, error, trace)

    sys.excepthook = hook
