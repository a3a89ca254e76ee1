"""An export's networks: the weights for torch, and ONNX graphs calibrated for int8."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..backends import onnx
from ..backends.graphs import recording_ranges, write_graphs
from ..backends.torch_scoring import TorchScorer
from ..backends.weights import save_network
from ..errors import NatlevError
from ..generators import Request, make_generator
from ..models.base import NatlevModel, Vocabularies
from ..modules.heads import NETWORKS
from ..options import DecodingOptions
from ..progress import note
from ..runtime.loading import TEACHER
from ..store.folder import MODEL_FILE, Folder
from ..symbols import FIRST_WORD
from ..teachers.checkpoint import Teacher

_CALIBRATION_SENTENCES, _LONGEST = 64, 64


def calibration_sources(data: Folder) -> list[list[int]]:
    """Real sentences if the folder has any, and tokens drawn by their frequency as well."""
    weights = np.array(data.vocabularies[0].frequencies()[FIRST_WORD:], float)
    random, count = np.random.default_rng(0), _CALIBRATION_SENTENCES
    drawn = [
        (FIRST_WORD + random.choice(len(weights), length, p=weights / weights.sum())).tolist()
        for length in random.integers(1, 24, count)
    ]
    sides = [data.read(split, data.source_lang)[0] for split in data.splits()[-1:]]
    real = [ids[:_LONGEST] for side in sides for ids in side.block(0, count).sentences() if ids]
    return [*real, *drawn][: count + count // 8]


def _decode(network: Any, sources: list[list[int]]) -> list[list[int]]:
    options = DecodingOptions(max_len_b=_LONGEST, max_iter=1)
    generator = make_generator([network], options, [False] * network.target_size)
    requests = [Request(source[: generator.source_limit]) for source in sources]
    return [ranked[0].tokens for ranked in generator.generate(requests)]


def write_model(
    model: NatlevModel, data: Folder, folder: Path, teacher: Teacher | None
) -> dict[str, Any]:
    """Returns the record's entries."""
    sources, record = calibration_sources(data), dict[str, Any]()
    with recording_ranges(model) as ranges:
        outputs = _decode(model, sources)
    if _is_a_plain_network(model, data, sources):
        save_network(model, f"natlev_{model.kind}", data, folder / MODEL_FILE, plain=True)
        record["network"] = write_graphs(model, ranges, folder / onnx.FOLDER)
    else:
        save_network(model, model.name, data, folder / MODEL_FILE)
        record["architecture"] = model.name
        note(f"{model.name} changes the network, so it runs on torch alone, with --user-dir")
    if teacher is not None:
        if teacher.network is None:
            raise NatlevError(
                f"{teacher.name}: has parts that our network lacks; pass it to translate"
            )
        with recording_ranges(teacher.network) as ranges:
            TorchScorer(teacher.network).read(sources).token_scores(range(len(sources)), outputs)
        record[TEACHER] = write_graphs(teacher.network, ranges, folder / TEACHER / onnx.FOLDER)
        save_network(teacher.network, "natlev_teacher", data, folder / TEACHER / MODEL_FILE)
    return record


def _is_a_plain_network(model: NatlevModel, data: Folder, sources: list[list[int]]) -> bool:
    """Whether a user's subclass changes training only, so that the export can do without it."""
    if model.name == f"natlev_{model.kind}":
        return True
    network_class, settings_class = NETWORKS[model.kind]
    sizes = Vocabularies.of(*(vocabulary.symbols for vocabulary in data.vocabularies))
    with torch.random.fork_rng([]):
        plain = network_class(settings_class.rebuild(model.cfg), sizes).eval()
    try:
        plain.load_state_dict(model.state_dict())
    except RuntimeError:
        return False

    def scores(network: Any) -> list[list[float]]:
        generator = make_generator(
            [network], DecodingOptions(max_iter=1), [False] * plain.target_size
        )
        return [
            ranked[0].token_scores for ranked in generator.generate([*map(Request, sources[:8])])
        ]

    return scores(plain) == scores(model)
