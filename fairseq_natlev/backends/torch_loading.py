"""Putting an exported model on torch, without fairseq: its `model.pt`, its device, its back end."""

import io
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from ..formats.folder import Folder
from ..formats.manifests import check_dictionaries, checkpoint_stamp, is_our_checkpoint
from ..formats.model_folder import MODEL_FILE, TEACHER, ModelFolder
from ..messages import NatlevError
from ..models.extensions.assembly import NETWORKS
from ..modules.network import Network, Vocabularies
from .cuda_graphs import GraphedBackend, can_capture
from .replays import has_graphs
from .torch import TorchBackend
from .torch_teacher import TorchTeacher


def check_finite(weights: Mapping[str, Tensor], path: str | Path) -> None:
    for name, weight in weights.items():
        # The extremes show any NaN or infinity, without a tensor of the weight's size.
        if weight.numel() and not torch.stack(weight.aminmax()).isfinite().all():
            raise NatlevError(f"{path}: damaged: {name} holds NaN or infinite weights")


def save_network(
    network: Network,
    name: str,
    folder: Folder,
    path: Path,
    plain: bool = False,
    of_the_loss: Mapping[str, dict[str, Any]] | None = None,
) -> None:
    """A fairseq checkpoint with nothing but the model: no optimizer state and no local paths.

    `plain` leaves out the settings that a subclass has added. `of_the_loss` has further groups
    of settings, for fairseq-validate.
    """
    settings = NETWORKS[network.kind][1].rebuild(network.cfg) if plain else network.cfg
    languages = {"source_lang": folder.source_lang, "target_lang": folder.target_lang}
    task = {"_name": f"natlev_{network.kind}", "data": ".", **languages}
    groups = dict(of_the_loss or {})
    groups["task"] = groups.get("task", {}) | task
    groups["model"] = asdict(settings) | {"_name": name}
    state = {
        "args": None,
        "cfg": groups,
        "model": network.state_dict(),
        "task_state": checkpoint_stamp(folder.symbols, folder.languages),
        "optimizer_history": [
            {"criterion_name": "", "optimizer_name": "", "lr_scheduler_state": {}, "num_updates": 0}
        ],
        "extra_state": {"train_iterator": {"epoch": 1, "iterations_in_epoch": 0}},
    }
    _save(state, path)


def store_in_half_precision(path: Path) -> None:
    """Rewrites what `save_network` wrote. Loading gives float32 again."""
    state = torch.load(path, weights_only=True)
    weights = state["model"]
    # By address, so that a shared table is still stored once.
    halves = {weight.data_ptr(): weight.half() for weight in weights.values()}
    state["model"] = {name: halves[weight.data_ptr()] for name, weight in weights.items()}
    check_finite(state["model"], path)
    _save(state, path)


def _save(state: Mapping[str, Any], path: Path) -> None:
    content = io.BytesIO()  # torch.save hides why a write failed
    torch.save(state, content)
    path.write_bytes(content.getbuffer())


def load_network(folder: ModelFolder, name: str) -> Any:
    """`name` is the file's path within the model."""
    symbols = folder.symbols
    path = folder.path / name
    content = io.BytesIO(folder.weights(name))
    try:
        state = torch.load(content, map_location="cpu", weights_only=True)
        settings = SimpleNamespace(**state["cfg"]["model"])
        network_class, settings_class = NETWORKS[settings._name.removeprefix("natlev_")]
    except Exception:  # a damaged file can fail anywhere in torch
        raise NatlevError(f"{path}: is cut short, damaged or not a natlev model") from None
    if is_our_checkpoint(state, path):
        check_dictionaries(state["task_state"], symbols, str(path))
    check_finite(state["model"], path)
    with torch.random.fork_rng([]):
        network = network_class(settings_class.rebuild(settings), Vocabularies.of(*symbols))
    load_weights(network, state["model"], path)
    return network.eval()


def load_weights(network: Network, weights: Mapping[str, Tensor], path: str | Path) -> None:
    try:
        network.load_state_dict(weights)
    except RuntimeError:
        raise NatlevError(f"{path}: its weights do not fit its configuration") from None


def choose_device(name: str | torch.device | None) -> torch.device:
    """By default a GPU, if there is one."""
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
    except RuntimeError:
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise NatlevError(f"--device {name}: expected cpu, cuda or cuda:N")
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise NatlevError(f"--device {name}: torch sees {torch.cuda.device_count()} GPUs")
    return device


def place(
    network: Network, name: str | torch.device | None, fp16: bool, threads: int | None
) -> Network:
    device = choose_device(name)
    if fp16 and device.type != "cuda":
        raise NatlevError("--fp16 needs a GPU")
    if threads is not None:
        torch.set_num_threads(threads)
    half = torch.bfloat16 if network.cfg.t5_layers else torch.float16  # T5 overflows in float16
    return network.to(device, half if fp16 else torch.float32)


def load_teachers_network(folder: ModelFolder) -> Any:
    """That of a model which carries its teacher."""
    assert folder.manifest.teacher is not None
    network = load_network(folder, f"{TEACHER}/{MODEL_FILE}")
    network.start_token = folder.manifest.teacher.info.start_token
    return network


def load_teacher(folder: ModelFolder, student: Network) -> TorchTeacher:
    """On the student's device, and in its precision."""
    assert folder.manifest.teacher is not None
    network = load_teachers_network(folder).to(student.output_table)
    return TorchTeacher(network, "encoder" in folder.manifest.teacher.shares)


def torch_backend(model: Any, int8: bool = False) -> TorchBackend:
    if has_graphs(model.device) and can_capture(model) and not int8:
        return GraphedBackend(model)
    return TorchBackend(model, int8)
