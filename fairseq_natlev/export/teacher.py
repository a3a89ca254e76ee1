"""The teacher that an export carries. What the student has too is stored once."""

import io
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..backends.torch_loading import load_teachers_network, save_network
from ..convert.pretrained import Pretrained, is_hub_model
from ..formats.data_folder import DataFolder
from ..formats.folder import Folder
from ..formats.manifests import Graphs, kind_of
from ..formats.model_folder import GRAPHS, MODEL_FILE, MOMENTS, TEACHER, ModelFolder, export_of
from ..messages import NatlevError
from ..symbols import FIRST_WORD, UNK
from ..tasks.checkpoints import load_state
from ..tasks.scorer import TransformerScorer
from ..tasks.stored import as_mapping
from .onnx_files import WeightFiles, tables_of, write_graphs

_MOST_STARTS = 8
_LEAST_SCREENED = 8000
_SCREEN_WIDTH = 128
_PAIRS = 128
_LONGEST = 64
_RIDGE = 0.1


def teacher_of(checkpoint: str | Path) -> Path | None:
    """The T5 or Marian model that a student's weights go back to, or a model that carries one."""
    for _ in range(_MOST_STARTS):
        if (earlier := export_of(checkpoint)) is not None:
            return earlier.path if earlier.manifest.teacher else None
        settings = load_state(checkpoint)["cfg"]
        flags = as_mapping(settings.task) | as_mapping(getattr(settings, "checkpoint", None))
        if flags.get("teacher") and is_hub_model(flags["teacher"]):
            return Path(flags["teacher"])
        checkpoint = flags.get("start_from") or flags.get("finetune_from_model") or ""
        if not Path(checkpoint).is_file():
            break
    return None


def write_teacher(
    origin: Path, student: Any, data: Folder, folder: Path, files: WeightFiles
) -> Graphs:
    """`origin` is a fairseq checkpoint, a T5 or Marian model, or an export that carries one."""
    model = ModelFolder(origin) if kind_of(origin) == "model" else None
    teacher = _load(origin, model, student, data)
    shares = _shared_parts(teacher, student) if files else []
    moments = _moments(teacher, model, data)
    screen = None if moments is None else _screen(teacher.output_table, moments)
    place = folder / TEACHER / GRAPHS
    graphs = write_graphs(teacher, place, student, files, shares, screen, fine_tables=True)[0]
    if moments is not None:
        torch.save(moments, folder / TEACHER / MOMENTS)
    table = teacher.output_table
    is_unknown = (table == table[UNK]).all(1)
    graphs.unknown_tokens = [n for n in is_unknown.nonzero()[:, 0].tolist() if n != UNK]
    save_network(teacher, "natlev_teacher", data, folder / TEACHER / MODEL_FILE)
    return graphs


def _load(origin: Path, model: ModelFolder | None, student: Any, data: Folder) -> Any:
    if model is not None:
        if model.manifest.teacher is None or model.symbols != data.symbols:
            raise NatlevError(f"{origin}: carries no teacher for this dictionary")
        network = load_teachers_network(model)
    elif is_hub_model(origin):
        network = Pretrained(origin).network(data, student.cfg.prompt_ids)
    elif (network := TransformerScorer.load(origin, data).network) is None:
        raise NatlevError(f"{origin}: has parts that our network lacks; pass it to translate")
    return network


@torch.no_grad()
def _moments(teacher: Any, model: ModelFolder | None, data: Folder) -> Tensor | None:
    """The second moments of its output states on real pairs. None if it needs or gets no screen."""
    if teacher.target_size < _LEAST_SCREENED or teacher.output_table.shape[1] < 2 * _SCREEN_WIDTH:
        return None
    if not (isinstance(data, DataFolder) and data.has("train", data.target_lang)):
        if model is None or (name := f"{TEACHER}/{MOMENTS}") not in model.files:
            return None
        return torch.load(io.BytesIO(model.files[name]), weights_only=True)
    sources, targets = (
        [ids[:_LONGEST] for ids in side.block(0, _PAIRS).sentences()] for side in data.read("train")
    )
    states = teacher.read_targets(targets, teacher.encode(sources).source_cache)
    # The ridge keeps the directions that only other text uses.
    ridge = _RIDGE * states.var(0).mean() * torch.eye(states.shape[1])
    return states.T @ states / len(states) + ridge


@torch.no_grad()
def _screen(table: Tensor, moments: Tensor) -> tuple[Tensor, Tensor]:
    """Two narrow matrices whose product is nearest to the output layer, on states like those.

    This is SVD-softmax (Shim et al. 2017). In int8 the whole layer is slower, and less exact too.
    """
    root = torch.linalg.cholesky(moments)
    whitened = table @ root
    directions = torch.linalg.eigh(whitened.T @ whitened)[1][:, -_SCREEN_WIDTH:]
    down = torch.linalg.inv(root).T @ directions
    up = whitened @ directions
    sizes = up.square().mean(0) ** 0.25  # both sides are rounded, so they share the range
    return down * sizes, up / sizes


def _shared_parts(teacher: Any, student: Any) -> list[str]:
    """The tables that are the student's but for the control symbols, and perhaps the encoder."""
    ours = tables_of(teacher)
    theirs = tables_of(student)
    size = teacher.target_size
    words = slice(FIRST_WORD + 1, size)
    shares = [
        n for n in ("source", "target", "output") if torch.equal(ours[n][words], theirs[n][words])
    ]
    weights = [
        {
            name: weight
            for name, weight in side.encoder.state_dict().items()
            if name != "embed.table"
        }
        for side in (teacher, student)
    ]
    has_its_encoder = (
        "source" in shares
        and torch.equal(ours["source"][:UNK], theirs["source"][:UNK])
        and teacher.info.framed([[]]) == student.info.framed([[]])
        and weights[0].keys() == weights[1].keys()
        and all(torch.equal(weight, weights[1][name]) for name, weight in weights[0].items())
    )
    return shares + ["encoder"] * has_its_encoder
