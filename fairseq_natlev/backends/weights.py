"""An exported model's `model.pt`, read and written without fairseq."""

import io
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from ..errors import NatlevError
from ..formats.folder import Folder
from ..formats.manifests import check_dictionaries, checkpoint_stamp, is_our_checkpoint
from ..formats.model_folder import ModelFolder
from ..modules.heads import NETWORKS
from ..modules.network import Network, Vocabularies


def check_finite(weights: Mapping[str, Tensor], path: str | Path) -> None:
    for name, weight in weights.items():
        # The extremes show any NaN or infinity, without a tensor of the weight's size.
        if weight.numel() and not torch.stack(weight.aminmax()).isfinite().all():
            raise NatlevError(f"{path}: damaged: {name} holds NaN or infinite weights")


def save_network(
    network: Network, name: str, folder: Folder, path: Path, plain: bool = False
) -> None:
    """A fairseq checkpoint with nothing but the model: no optimizer state and no local paths.

    `plain` leaves out the settings that a subclass has added.
    """
    settings = NETWORKS[network.kind][1].rebuild(network.cfg) if plain else network.cfg
    languages = {"source_lang": folder.source_lang, "target_lang": folder.target_lang}
    task = {"_name": f"natlev_{network.kind}", "data": ".", **languages}
    state = {
        "args": None,
        "cfg": {"model": asdict(settings) | {"_name": name}, "task": task},
        "model": network.state_dict(),
        "task_state": checkpoint_stamp(folder.symbols),
        "optimizer_history": [
            {"criterion_name": "", "optimizer_name": "", "lr_scheduler_state": {}, "num_updates": 0}
        ],
        "extra_state": {"train_iterator": {"epoch": 1, "iterations_in_epoch": 0}},
    }
    content = io.BytesIO()  # torch.save hides why a write failed
    torch.save(state, content)
    path.write_bytes(content.getbuffer())


def load_network(folder: ModelFolder, name: str) -> Any:
    """`name` is the file's path within the model."""
    symbols, path, content = folder.symbols, folder.path / name, io.BytesIO(folder.weights(name))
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
