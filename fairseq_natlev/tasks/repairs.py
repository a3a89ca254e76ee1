"""Repairs to fairseq 0.12.2, and checks on the checkpoints that its commands read."""

import argparse
import atexit
import collections
import functools
import logging
import os
import pickle
import re
import shutil
import sys
import threading
import typing
from types import TracebackType
from typing import Any

import numpy as np
import omegaconf
import torch
from fairseq import checkpoint_utils, file_io, models, utils
from fairseq.data import iterators
from fairseq.dataclass import utils as dataclass_utils
from fairseq.distributed import utils as distributed_utils
from fairseq.logging import meters
from fairseq.models.transformer import transformer_encoder
from fairseq.modules import transformer_layer
from fairseq.trainer import Trainer
from torch.utils.data import dataloader

from ..backends.torch_loading import check_finite
from ..formats.folder import split_paths
from ..formats.manifests import is_our_checkpoint
from ..messages import NatlevError
from ..modules.blocks import sentence_attention
from . import stored
from .optimizers import batch_parameter_updates
from .stock import repair_stock_levenshtein
from .workers import allow_cpu_workers


@functools.cache
def repair_fairseq() -> None:
    _allow_checkpoint_classes()
    _copy_checkpoints_atomically()
    _switch_off_encoder_fast_path()
    _hide_unparsable_torch_version()
    allow_cpu_workers()
    _allow_colons_in_paths()
    _apply_sizes_under_hydra()
    _log_alike_after_running_out_of_memory()
    batch_parameter_updates()
    repair_stock_levenshtein()
    _train_with_sentence_attention()
    _restart_the_clock_for_fine_tuning()
    _keep_patience_across_a_resume()
    _end_loaders_at_once()
    _print_refusals_as_one_line()
    _explain_bad_checkpoints()
    atexit.register(_stop_reading_ahead)


def _allow_checkpoint_classes() -> None:
    """Safe loading stays on. These classes only hold data."""
    allowed: list[Any] = [argparse.Namespace, np.ndarray, np.dtype]
    allowed += {type(np.dtype(code)) for code in "?bBhHiIlLqQefd"}
    for function in (np.zeros(1).__reduce__()[0], np.float64(0).__reduce__()[0]):
        name = function.__name__  # type: ignore[union-attr]
        allowed += [(function, f"numpy.{core}.multiarray.{name}") for core in ("core", "_core")]
    # A state that was loaded and saved again holds its configuration as omegaconf objects.
    allowed += [omegaconf.DictConfig, omegaconf.ListConfig, omegaconf.nodes.AnyNode]
    allowed += [omegaconf.base.ContainerMetadata, omegaconf.base.Metadata]
    allowed += [omegaconf.StringNode, omegaconf.IntegerNode, omegaconf.FloatNode]
    allowed += [omegaconf.BooleanNode, (typing.Any, "typing.Any"), collections.defaultdict]
    allowed += [dict, list, int, float, str, bool]
    # Up to version 0.9, a checkpoint held the trainer's meters.
    for name in ("AverageMeter", "TimeMeter", "StopwatchMeter"):
        allowed += [getattr(meters, name), (getattr(meters, name), f"fairseq.meters.{name}")]
    # Workers receive the first one's checkpoint through a second torch.load.
    if hasattr(distributed_utils, "_TensorPlaceholder"):
        allowed.append(distributed_utils._TensorPlaceholder)
    torch.serialization.add_safe_globals(allowed)


def _copy_checkpoints_atomically() -> None:
    """fairseq copies onto checkpoint_last.pt in place, so a kill would cut it."""
    copy_in_place = file_io.PathManager.copy

    def atomic_copy(src_path: str, dst_path: str, overwrite: bool = False) -> bool:
        if not (overwrite and os.path.isfile(src_path) and "://" not in dst_path):
            return bool(copy_in_place(src_path, dst_path, overwrite))
        shutil.copyfile(src_path, f"{dst_path}.tmp")
        os.replace(f"{dst_path}.tmp", dst_path)
        return True

    file_io.PathManager.copy = staticmethod(atomic_copy)


def _switch_off_encoder_fast_path() -> None:
    """With it, a post-norm `transformer` cannot decode a padded batch."""
    layer_class = transformer_layer.TransformerEncoderLayerBase
    initialise = layer_class.__init__

    @functools.wraps(initialise)
    def without_fast_path(layer: Any, *args: Any, **kwargs: Any) -> None:
        initialise(layer, *args, **kwargs)
        if hasattr(layer, "can_use_fastpath"):
            layer.can_use_fastpath = False

    layer_class.__init__ = without_fast_path


def _hide_unparsable_torch_version() -> None:
    """The fast path's code reads each part of a version like 2.6.0a0+abc as an integer."""
    if re.match(r"\d+\.\d+\.\d+($|[.+])", torch.__version__):
        return

    class TorchWithPlainVersion:
        __version__ = ".".join([*re.findall(r"\d+", torch.__version__), "0"][:3])

        def __getattr__(self, name: str) -> Any:
            return getattr(torch, name)

    transformer_layer.torch = transformer_encoder.torch = TorchWithPlainVersion()


def _allow_colons_in_paths() -> None:
    split_anywhere = utils.split_paths

    def split_unless_it_exists(paths: str, separator: str = os.pathsep) -> list[str]:
        is_local = separator == os.pathsep and "://" not in paths
        return split_paths(paths) if is_local else list(split_anywhere(paths, separator))

    utils.split_paths = split_unless_it_exists


def _apply_sizes_under_hydra() -> None:
    """hydra fills in a model's defaults first, which leaves its named size nothing to set."""
    merge = dataclass_utils.merge_with_parent

    def merge_with_parent(defaults: Any, given: Any, *args: Any, **kwargs: Any) -> Any:
        name = getattr(given, "_name", None)
        # Our tasks and criterions have the names of our models.
        ours = getattr(models.ARCH_MODEL_REGISTRY.get(name), "config_class", None)
        has_sizes = isinstance(models.ARCH_CONFIG_REGISTRY.get(name), functools.partial)
        if has_sizes and ours is not None and ours in (defaults, type(defaults)):
            with omegaconf.open_dict(given):
                models.ARCH_CONFIG_REGISTRY[name](given, is_hydra=True)
        return merge(defaults, given, *args, **kwargs)

    dataclass_utils.merge_with_parent = merge_with_parent


def _log_alike_after_running_out_of_memory() -> None:
    """A worker that lost its batch would send fewer numbers than the others wait for."""
    total = Trainer._fast_stat_sync_sum

    def with_an_empty_log(trainer: Any, logs: list[Any], *args: Any, **kwargs: Any) -> Any:
        criterion = trainer.get_criterion()
        if not logs and hasattr(criterion, "empty_log"):
            logs = [criterion.empty_log(trainer.device)]
        return total(trainer, logs, *args, **kwargs)

    Trainer._fast_stat_sync_sum = with_an_empty_log


def _train_with_sentence_attention() -> None:
    """Our layers ask for it themselves, but stock's do not."""
    Trainer.train_step = sentence_attention()(Trainer.train_step)
    Trainer.valid_step = sentence_attention()(Trainer.valid_step)


def _restart_the_clock_for_fine_tuning() -> None:
    """`--stop-time-hours` would count the time of the model that a training starts from."""
    load = Trainer.load_checkpoint

    @functools.wraps(load)
    def load_checkpoint(trainer: Any, *args: Any, **kwargs: Any) -> Any:
        extra_state = load(trainer, *args, **kwargs)
        if kwargs.get("reset_meters"):
            trainer._previous_training_time = 0
        return extra_state

    Trainer.load_checkpoint = load_checkpoint


def _keep_patience_across_a_resume() -> None:
    """fairseq counts the validations without a gain in attributes of a function."""
    save = Trainer.save_checkpoint
    load = Trainer.load_checkpoint

    def counts() -> list[dict[str, Any]]:
        modules = map(sys.modules.get, ("fairseq_cli.train", "__main__"))
        return [vars(m.should_stop_early) for m in modules if m and "should_stop_early" in vars(m)]

    def save_checkpoint(trainer: Any, filename: str, extra_state: dict[str, Any]) -> Any:
        patience = {name: value for count in counts() for name, value in count.items()}
        return save(trainer, filename, extra_state | {"patience": patience})

    @functools.wraps(load)
    def load_checkpoint(
        trainer: Any, filename: str, resets: bool = False, *args: Any, **kwargs: Any
    ) -> Any:
        extra_state = load(trainer, filename, resets, *args, **kwargs)
        if extra_state and not (resets or kwargs.get("reset_meters")):
            for count in counts():
                count.update(extra_state.get("patience", {}))
        return extra_state

    Trainer.save_checkpoint = save_checkpoint
    Trainer.load_checkpoint = load_checkpoint


def _end_loaders_at_once() -> None:
    """On a GPU, torch would wait five seconds at exit for each, though none is told to end."""
    loaders: Any = dataloader._MultiProcessingDataLoaderIter
    loaders._clean_up_worker = staticmethod(lambda worker: worker.terminate())


def _stop_reading_ahead() -> None:
    """A thread that is still inside torch when Python exits aborts the process."""
    for thread in threading.enumerate():
        if isinstance(thread, iterators.BackgroundConsumer):
            thread._max_len = 0
            thread._queue.maxsize += 2  # for its last batch and its end mark
            if not thread._queue.empty():
                thread._queue.get()  # wakes it, if it waits for room
            thread.join(timeout=5)


logger = logging.getLogger(__name__)


def _explain_bad_checkpoints() -> None:
    load = checkpoint_utils.load_checkpoint_to_cpu
    resume = Trainer.load_checkpoint
    resuming: list[Any] = []

    @functools.wraps(load)
    def load_checkpoint_to_cpu(path: Any, arg_overrides: Any = None, **kwargs: Any) -> Any:
        try:
            state = load(str(path), **kwargs)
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
            stored.complete(state)
        if arg_overrides is not None and state.get("cfg") is not None:
            dataclass_utils.overwrite_args_by_name(state["cfg"], arg_overrides)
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

    def batching(settings: Any) -> list[Any]:
        sizes = ("max_tokens", "batch_size", "required_batch_size_multiple")
        return [
            settings.distributed_training.distributed_world_size,
            *map(settings.dataset.get, sizes),
        ]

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
        elif isinstance(error, omegaconf.errors.OmegaConfBaseException):  # a key of hydra's
            print(f"natlev: error: {' '.join(str(error).split())}", file=sys.stderr)
        else:
            previous(kind, error, trace)

    sys.excepthook = hook
