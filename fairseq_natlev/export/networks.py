"""An export's networks: the weights for torch, and ONNX graphs calibrated for int8."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..backends.torch_scoring import TorchScorer
from ..backends.weights import save_network
from ..errors import NatlevError
from ..formats.data_folder import DataFolder
from ..formats.folder import Folder
from ..formats.manifests import Graphs
from ..formats.model_folder import GRAPHS, MODEL_FILE, TEACHER
from ..generators import Request, make_generator
from ..models.base import NatlevModel
from ..modules.heads import NETWORKS
from ..modules.network import Vocabularies
from ..options import DecodingOptions
from ..symbols import FIRST_WORD
from ..teachers.scorer import TransformerScorer
from ..utils.progress import note
from .graphs import recording_ranges, write_graphs

_CALIBRATION_SENTENCES, _LONGEST = 64, 64
_OUR_CODE = ("fairseq_natlev.", "fairseq.", "torch.", "builtins")


def calibration_sources(data: Folder) -> list[list[int]]:
    """Real sentences if the folder has any, and tokens drawn by their frequency as well."""
    weights = np.array(data.vocabularies[0].frequencies()[FIRST_WORD:], float)
    random, count = np.random.default_rng(0), _CALIBRATION_SENTENCES
    drawn = [
        (FIRST_WORD + random.choice(len(weights), length, p=weights / weights.sum())).tolist()
        for length in random.integers(1, 24, count)
    ]
    sides = []
    if isinstance(data, DataFolder):
        sides = [data.read(split, data.source_lang)[0] for split in data.splits()[-1:]]
    real = [ids[:_LONGEST] for side in sides for ids in side.block(0, count).sentences() if ids]
    return [*real, *drawn][: count + count // 8]


def _decode(network: Any, sources: list[list[int]]) -> list[list[int]]:
    options = DecodingOptions(max_len_b=_LONGEST, max_iter=1)
    generator = make_generator([network], options)
    requests = [Request(source[: generator.source_limit]) for source in sources]
    return [ranked[0].tokens for ranked in generator.generate(requests)]


def write_network(model: NatlevModel, data: Folder, folder: Path) -> Graphs | None:
    """Returns None for a user's own network, which gets no graphs."""
    sources = calibration_sources(data)
    if changed := _changes_to_decoding(model, data):
        save_network(model, model.name, data, folder / MODEL_FILE)
        note(f"{model.name} has its own {changed}, so it runs on torch alone, with --user-dir")
        return None
    if model.name != f"natlev_{model.kind}":
        note(f"{model.name} changes only training, so it is written as a plain {model.kind} model")
    with recording_ranges(model) as ranges:
        _decode(model, sources)
    save_network(model, f"natlev_{model.kind}", data, folder / MODEL_FILE, plain=True)
    return write_graphs(model, ranges, folder / GRAPHS)


def write_teacher(path: Path, student: NatlevModel, data: Folder, folder: Path) -> Graphs:
    network, sources = TransformerScorer.load(path, data).network, calibration_sources(data)
    if network is None:
        raise NatlevError(f"{path}: has parts that our network lacks; pass it to translate")
    outputs = _decode(student, sources)
    with recording_ranges(network) as ranges:
        TorchScorer(network).read(sources).token_scores(range(len(sources)), outputs)
    graphs = write_graphs(network, ranges, folder / TEACHER / GRAPHS)
    save_network(network, "natlev_teacher", data, folder / TEACHER / MODEL_FILE)
    return graphs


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
