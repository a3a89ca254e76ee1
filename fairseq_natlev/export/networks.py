"""An export's network: the weights for torch, and ONNX graphs."""

from pathlib import Path
from typing import Any

import torch

from ..backends.weights import save_network
from ..formats.folder import Folder
from ..formats.manifests import Graphs
from ..formats.model_folder import GRAPHS, MODEL_FILE
from ..models.base import NatlevModel
from ..modules.heads import NETWORKS
from ..modules.network import Vocabularies
from ..utils.progress import note
from .graphs import WeightFiles, write_graphs

_OUR_CODE = ("fairseq_natlev.", "fairseq.", "torch.", "builtins")


def write_network(
    model: NatlevModel, data: Folder, folder: Path
) -> tuple[Graphs | None, WeightFiles]:
    """A user's own network gets no graphs."""
    if changed := _changes_to_decoding(model, data):
        save_network(model, model.name, data, folder / MODEL_FILE)
        note(f"{model.name} has its own {changed}, so it runs on torch alone, with --user-dir")
        return None, {}
    if model.name != f"natlev_{model.kind}":
        note(f"{model.name} changes only training, so it is written as a plain {model.kind} model")
    save_network(model, f"natlev_{model.kind}", data, folder / MODEL_FILE, plain=True)
    return write_graphs(model, folder / GRAPHS)


def _changes_to_decoding(model: NatlevModel, data: Folder) -> str:
    """What a user's subclass has that the plain network's decoding would lack."""
    network_class, settings_class = NETWORKS[model.kind]
    classes = (own for own in type(model).__mro__ if not own.__module__.startswith(_OUR_CODE))
    decodes_with = {*dir(network_class), "generate"} - {*dir(torch.nn.Module), "kind"}
    if overridden := decodes_with.intersection(name for own in classes for name in vars(own)):
        return ", ".join(sorted(overridden))
    if type(model).__module__.startswith(_OUR_CODE):
        return ""
    with torch.random.fork_rng([]):
        plain = network_class(settings_class.rebuild(model.cfg), Vocabularies.of(*data.symbols))

    def parts(network: torch.nn.Module) -> list[Any]:
        modules = [(name, type(own), own.extra_repr()) for name, own in network.named_modules()]
        return modules[1:] + [(name, own.shape) for name, own in network.state_dict().items()]

    return "" if parts(plain) == parts(model) else "modules"
