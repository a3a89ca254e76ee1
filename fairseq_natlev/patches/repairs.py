"""Repairs to fairseq 0.12.2 that can wait until the plugin loads."""

import argparse
import atexit
import collections
import copy
import functools
import os
import re
import shutil
import threading
import typing
from types import SimpleNamespace
from typing import Any

import numpy as np
import omegaconf
import torch
from fairseq import file_io, models, utils
from fairseq.data import iterators
from fairseq.dataclass import utils as dataclass_utils
from fairseq.distributed import utils as distributed_utils
from fairseq.logging import meters
from fairseq.models.transformer import transformer_encoder
from fairseq.modules import transformer_layer
from fairseq.trainer import Trainer

from ..utils.paths import split_paths
from .optimizers import batch_parameter_updates
from .workers import allow_cpu_workers


@functools.cache
def repair_fairseq() -> None:
    _allow_checkpoint_classes()
    _copy_checkpoints_atomically()
    _switch_off_encoder_fast_path()
    _hide_unparsable_torch_version()
    allow_cpu_workers()
    _copy_settings_quickly()
    _allow_colons_in_paths()
    _apply_sizes_under_hydra()
    _log_alike_after_running_out_of_memory()
    batch_parameter_updates()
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


def _copy_settings_quickly() -> None:
    """omegaconf 2.0 copies the whole tree to assign a setting, and each value slowly to merge."""

    def without_the_parent(node: Any) -> Any:
        parent = node._get_parent()  # the caller replaces it at once
        return copy.deepcopy(node, {id(parent): parent})

    def copy_value(node: Any, memo: dict[int, Any]) -> Any:
        own, metadata = object.__new__(type(node)), object.__new__(type(node._metadata))
        vars(metadata).update(vars(node._metadata), flags=dict(node._metadata.flags))
        parent = copy.deepcopy(node._get_parent(), memo)
        vars(own).update(vars(node), _metadata=metadata, _parent=parent)
        return own

    if omegaconf.__version__.startswith("2.0."):
        omegaconf.basecontainer.copy = SimpleNamespace(deepcopy=without_the_parent)  # type: ignore[assignment]
        for name in ("StringNode", "IntegerNode", "FloatNode", "BooleanNode"):  # immutable values
            getattr(omegaconf, name).__deepcopy__ = copy_value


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


def _stop_reading_ahead() -> None:
    """A thread that is still inside torch when Python exits aborts the process."""
    for thread in threading.enumerate():
        if isinstance(thread, iterators.BackgroundConsumer):
            thread._max_len = 0
            thread._queue.maxsize += 2  # for its last batch and its end mark
            if not thread._queue.empty():
                thread._queue.get()  # wakes it, if it waits for room
            thread.join(timeout=5)
