"""The teacher that an export carries. What the student has too is stored once."""

from pathlib import Path
from typing import Any

import torch

from ..backends.weights import load_network, save_network
from ..convert.pretrained import Pretrained
from ..errors import NatlevError
from ..formats.folder import Folder
from ..formats.manifests import Graphs, kind_of
from ..formats.model_folder import GRAPHS, MODEL_FILE, TEACHER, ModelFolder, export_of
from ..models.checkpoints import load_state
from ..symbols import FIRST_WORD, UNK
from ..teachers.scorer import TransformerScorer
from ..text.hub import is_hub_model
from .graphs import WeightFiles, tables_of, write_graphs

_MOST_STARTS = 8


def teacher_of(checkpoint: str | Path) -> Path | None:
    """The T5 or Marian model that a student's weights go back to, or a model that carries one."""
    for _ in range(_MOST_STARTS):
        if (earlier := export_of(checkpoint)) is not None:
            return earlier.path if earlier.manifest.teacher else None
        settings = load_state(checkpoint)["cfg"]
        task = settings.task if hasattr(settings.task, "get") else vars(settings.task)
        if task.get("teacher") and is_hub_model(task["teacher"]):
            return Path(task["teacher"])
        finetuned = (settings.get("checkpoint") or {}).get("finetune_from_model")
        checkpoint = task.get("start_from") or finetuned or ""
        if not Path(checkpoint).is_file():
            break
    return None


def write_teacher(
    origin: Path, student: Any, data: Folder, folder: Path, files: WeightFiles
) -> Graphs:
    """`origin` is a fairseq checkpoint, a T5 or Marian model, or an export that carries one."""
    teacher = _load(origin, student, data)
    shares = _shared_parts(teacher, student) if files else []
    graphs = write_graphs(teacher, folder / TEACHER / GRAPHS, student, files, shares)[0]
    table = teacher.output_table
    is_unknown = (table == table[UNK]).all(1)
    graphs.unknown_tokens = [n for n in is_unknown.nonzero()[:, 0].tolist() if n != UNK]
    save_network(teacher, "natlev_teacher", data, folder / TEACHER / MODEL_FILE)
    return graphs


def _load(origin: Path, student: Any, data: Folder) -> Any:
    if kind_of(origin) == "model":
        model = ModelFolder(origin)
        if model.manifest.teacher is None or model.symbols != data.symbols:
            raise NatlevError(f"{origin}: carries no teacher for this dictionary")
        network = load_network(model, f"{TEACHER}/{MODEL_FILE}")
        network.start_token = model.manifest.teacher.info.start_token
    elif is_hub_model(origin):
        network = Pretrained(origin).network(data, student.cfg.prompt_ids)
    elif (network := TransformerScorer.load(origin, data).network) is None:
        raise NatlevError(f"{origin}: has parts that our network lacks; pass it to translate")
    return network


def _shared_parts(teacher: Any, student: Any) -> list[str]:
    """The tables that are the student's but for the control symbols, and perhaps the encoder."""
    ours, theirs, size = tables_of(teacher), tables_of(student), teacher.target_size
    words = slice(FIRST_WORD + 1, size)
    shares = [
        n for n in ("source", "target", "output") if torch.equal(ours[n][words], theirs[n][words])
    ]
    weights = [
        {name: own for name, own in side.encoder.state_dict().items() if name != "embed.table"}
        for side in (teacher, student)
    ]
    has_its_encoder = (
        "source" in shares
        and torch.equal(ours["source"][:UNK], theirs["source"][:UNK])
        and teacher.info.framed([[]]) == student.info.framed([[]])
        and weights[0].keys() == weights[1].keys()
        and all(torch.equal(own, weights[1][name]) for name, own in weights[0].items())
    )
    return shares + ["encoder"] * has_its_encoder
