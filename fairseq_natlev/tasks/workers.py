"""Training on several CPU workers as on GPUs, with workers that end when their parent does."""

import ipaddress
import multiprocessing
import os
import socket
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

import torch
from fairseq.distributed import utils as distributed_utils
from fairseq.models import distributed_fairseq_model

from ..processes import end_with_parent

_distributed_main = distributed_utils.distributed_main


def allow_cpu_workers() -> None:
    wrap = distributed_fairseq_model.DistributedDataParallel
    call_main = distributed_utils.call_main

    def wrap_on_any_device(module: torch.nn.Module, **options: Any) -> Any:
        if next(module.parameters()).is_cpu:
            options.update(device_ids=None, output_device=None)
        return wrap(module, **options)

    def call_main_on_any_device(cfg: Any, main: Callable[..., None], **kwargs: Any) -> None:
        workers = cfg.distributed_training
        if cfg.common.cpu or not torch.cuda.is_available():
            if workers.distributed_backend == "nccl":  # the default, which needs GPUs
                workers.distributed_backend = "gloo"
            launched = "RANK" in os.environ or workers.distributed_port > 0
            if workers.distributed_world_size > 1 and not (
                launched or workers.distributed_no_spawn
            ):
                return _spawn_cpu_workers(cfg, main, kwargs)
        call_main(cfg, main, **kwargs)

    distributed_fairseq_model.DistributedDataParallel = wrap_on_any_device
    distributed_utils.call_main = call_main_on_any_device
    distributed_utils.distributed_main = run_worker


def run_worker(number: int, main: Any, cfg: Any, kwargs: dict[str, Any]) -> None:
    """Only a worker that fairseq or we have spawned gets a `start_rank`."""
    parent = multiprocessing.parent_process()
    if "start_rank" in kwargs and parent and parent.pid:
        end_with_parent(parent.pid)
    _distributed_main(number, main, cfg, kwargs)


def _spawn_cpu_workers(cfg: Any, main: Callable[..., None], kwargs: dict[str, Any]) -> None:
    """All the workers if they meet on this machine alone, and else `--nprocs-per-node` of them."""
    workers = cfg.distributed_training
    if workers.distributed_init_method is None:
        workers.distributed_init_method = free_address()
    count = workers.nprocs_per_node
    first = workers.distributed_rank
    if first == 0 and _is_loopback(workers.distributed_init_method):
        count = workers.distributed_world_size
    workers.distributed_rank = None  # each worker then adds its own number to the first one's
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, torch.get_num_threads() // count)))
    torch.multiprocessing.spawn(run_worker, (main, cfg, kwargs | {"start_rank": first}), count)


def free_address() -> str:
    """One where workers on this machine can meet."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"tcp://127.0.0.1:{probe.getsockname()[1]}"


def _is_loopback(address: str) -> bool:
    host = urlsplit(address).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
