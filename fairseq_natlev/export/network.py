"""An export's network: its weights, and its graphs unless a plugin has changed its decoding."""

from pathlib import Path
from typing import Any

import torch

from ..backends.torch_loading import save_network, store_in_half_precision
from ..formats.folder import Folder
from ..formats.manifests import Graphs, check_direction
from ..formats.model_folder import GRAPHS, MODEL_FILE
from ..messages import NatlevError, note
from ..models import NatlevModel
from ..models.extensions.assembly import NETWORKS
from ..modules.network import Network, Vocabularies
from ..tasks.checkpoints import load_state
from ..tasks.stored import settings_of_the_loss
from .onnx_files import WeightFiles, write_graphs

Groups = dict[str, dict[str, Any]]
# A subclass that overrides one of these decodes differently. The others only train.
_USED_IN_DECODING = {*dir(Network)} - {*dir(torch.nn.Module), "num_updates", "as_in_decoding"}
_USED_IN_DECODING |= {"plan_logits", "copyable", "slot_inputs", "slots", "decode"}
_USED_IN_DECODING |= {"read", "deletion_logits", "gap_logits", "generate"}
_OUR_CODE = ("fairseq_natlev.", "fairseq.", "torch.", "builtins")


def write_network(
    model: NatlevModel, checkpoint: str | Path, data: Folder, folder: Path, has_teacher: bool
) -> tuple[Graphs | None, WeightFiles]:
    """A user's own network gets no graphs."""
    groups = _settings_of_the_loss(model, checkpoint, data)
    if changed := _changes_to_decoding(model, data):
        save_network(model, model.name, data, folder / MODEL_FILE, of_the_loss=groups)
        note(f"{model.name} has its own {changed}, so it runs on torch alone, with --user-dir")
        return None, {}
    if model.name != f"natlev_{model.kind}":
        note(f"{model.name} changes only training, so it is written as a plain {model.kind} model")
    _save_plain(model, groups, data, folder)
    return write_graphs(model, folder / GRAPHS, fine_tables=has_teacher)


def write_compact(model: NatlevModel, checkpoint: str | Path, data: Folder, folder: Path) -> None:
    if changed := _changes_to_decoding(model, data):
        raise NatlevError(f"--compact needs a plain model, and this has its own {changed}")
    _save_plain(model, _settings_of_the_loss(model, checkpoint, data), data, folder)
    store_in_half_precision(folder / MODEL_FILE)


def _settings_of_the_loss(model: NatlevModel, checkpoint: str | Path, data: Folder) -> Groups:
    if model.is_converted:
        return {}
    state = load_state(checkpoint)
    check_direction(state.get("task_state") or {}, data.languages, str(checkpoint))
    return settings_of_the_loss(state)


def _save_plain(model: NatlevModel, groups: Groups, data: Folder, folder: Path) -> None:
    name = f"natlev_{model.kind}"
    if groups and groups["criterion"]["_name"] != name:  # it would need the plugin
        del groups["criterion"]
    save_network(model, name, data, folder / MODEL_FILE, plain=True, of_the_loss=groups)


def _changes_to_decoding(model: NatlevModel, data: Folder) -> str:
    """What a user's subclass has that the plain network's decoding would lack."""
    network_class, settings_class = NETWORKS[model.kind]
    classes = (base for base in type(model).__mro__ if not base.__module__.startswith(_OUR_CODE))
    if overridden := _USED_IN_DECODING.intersection(n for base in classes for n in vars(base)):
        return ", ".join(sorted(overridden))
    if type(model).__module__.startswith(_OUR_CODE):
        return ""
    with torch.random.fork_rng([]):
        plain = network_class(settings_class.rebuild(model.cfg), Vocabularies.of(*data.symbols))

    def parts(network: torch.nn.Module) -> list[Any]:
        modules = [(name, type(m), m.extra_repr()) for name, m in network.named_modules()]
        return modules[1:] + [(name, w.shape) for name, w in network.state_dict().items()]

    return "" if parts(plain) == parts(model) else "modules"
