"""Opening exported models on a back end."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..backends.base import Backend, Scorer
from ..errors import NatlevError
from ..generators import Generator, Joints, make_generator
from ..optional import require
from ..options import DecodingOptions
from ..store.checksums import checking_files
from ..store.folder import MODEL_FILE, Folder
from ..store.formats import RECORD
from ..store.paths import split_paths
from ..store.tables import Tables

BACKENDS = ("auto", "torch", "onnx")
DRAFTER, TEACHER = "drafter", "teacher"
"""The subfolders of a model that carries those."""

Paths = str | Path | Sequence[str | Path]


@dataclass(frozen=True)
class Engine:
    """Where and how the networks run."""

    backend: str = "auto"
    device: Any = None
    fp16: bool = False
    threads: int | None = None

    def uses_onnx(self, folders: Sequence[Folder]) -> bool:
        if self.backend not in BACKENDS:
            raise NatlevError(f"--backend must be one of {', '.join(BACKENDS)}")
        lacking = [folder.path for folder in folders if "network" not in folder.record]
        on_cpu = str(self.device or "cpu") == "cpu" and not self.fp16
        if self.backend == "onnx" and lacking:
            raise NatlevError(f"{lacking[0]}: has no ONNX graphs; add them with `natlev upgrade`")
        if self.backend == "onnx" and not on_cpu:
            raise NatlevError("--backend onnx runs on a CPU; a GPU and --fp16 need --backend torch")
        if self.backend == "auto":
            return on_cpu and not lacking and (self.device is not None or not _sees_a_gpu())
        return self.backend == "onnx"


def _sees_a_gpu() -> bool:
    """Asks torch, which takes seconds to import, only where a driver is present."""
    if not any(Path(device).exists() for device in ("/dev/nvidiactl", "/dev/dxg", "/dev/kfd")):
        return False
    try:
        return bool(require(".backends.devices", "a GPU").choose_device(None).type == "cuda")
    except NatlevError:
        return False


def import_plugin(user_dir: str | Path) -> None:
    require(".interop.plugin", "--user-dir").import_user_dir(user_dir)


def open_folders(model: Paths) -> list[Folder]:
    paths = split_paths(str(model)) if isinstance(model, str | Path) else model
    for path in paths:
        has_record = Path(path, RECORD).is_file() and Folder(path).record["format"] == "model"
        if not has_record and not Path(path, MODEL_FILE).is_file():
            raise NatlevError(f"{path}: is not a model folder; make one with `natlev export`")
    first, *others = folders = [Folder(path) for path in paths]
    for other in others:
        check_same_pair(first, other)
        if [v.symbols for v in other.vocabularies] != [v.symbols for v in first.vocabularies]:
            raise NatlevError(f"{other.path}: has another dictionary than {first.path}")
    return folders


def check_same_pair(folder: Folder, other: Folder) -> None:
    if folder.base_languages != other.base_languages:
        raise NatlevError(f"{other.path}: is for {other.pair}, but {folder.path} for {folder.pair}")


def stored_options(folder: Folder) -> Mapping[str, Any]:
    """A version 1 model stores none, and edits a draft model's words as it always did."""
    if "decoding" in folder.record:
        return dict(folder.record["decoding"])
    return {"edit_subwords": True} if folder.record.get("kind") == "levenshtein" else {}


def load_generator(
    folders: Sequence[Folder], options: DecodingOptions, engine: Engine, teacher: str | Path | None
) -> Generator[Any]:
    first, on_onnx = folders[0], engine.uses_onnx(folders)
    with ExitStack() as stack:
        for folder in folders:
            # Only torch reads the .pt files, so a model may ship without them.
            stack.enter_context(checking_files(folder.path, folder.record, (".pt",) * on_onnx))
        load = _onnx_backend if on_onnx else _torch_backend
        backends = [load(folder, options.int8, engine) for folder in folders]
        scorer: Scorer | None = None
        if teacher is not None:
            scorer = require(".teachers.checkpoint", "--teacher").Teacher.load(teacher, first)
            if engine.fp16:
                scorer.to(backends[0].models[0].device, backends[0].models[0].output_table.dtype)  # type: ignore[union-attr]
        elif TEACHER in first.record and (
            options.candidates > 1 or options.fertility_decoding == "npd"
        ):
            scorer = _carried_teacher(first, options.int8, engine, on_onnx)
        joints = Joints.of(first.joiners[1], first.vocabularies[1].symbols)
        return make_generator(backends, options, joints, scorer, Tables(first.path))


def _onnx_backend(folder: Folder, int8: bool, engine: Engine) -> Backend:
    from ..backends import onnx

    manifest = folder.record["network"]
    return onnx.OnnxBackend(folder.path / onnx.FOLDER, manifest, int8, engine.threads)


def _torch_network(path: Path, folder: Folder, engine: Engine) -> Any:
    purpose = "--backend torch"
    if "network" not in folder.record:
        purpose = f"{folder.path}, which has no ONNX graphs (see `natlev upgrade`),"
    devices = require(".backends.devices", purpose)
    if "architecture" in folder.record and path.parent == folder.path:
        network = require(".interop.checkpoints", purpose).load_model([path], folder)
    else:
        network = require(".backends.weights", purpose).load_network(path, folder)
    return devices.place(network, engine.device, engine.fp16, engine.threads)


def _torch_backend(folder: Folder, int8: bool, engine: Engine) -> Backend:
    network = _torch_network(folder.path / MODEL_FILE, folder, engine)
    backend: Backend = require(".backends.cuda_graphs", "torch").torch_backend(network, int8)
    return backend


def _carried_teacher(folder: Folder, int8: bool, engine: Engine, on_onnx: bool) -> Scorer:
    if on_onnx:
        from ..backends import onnx

        path = folder.path / TEACHER / onnx.FOLDER
        return onnx.OnnxScorer(onnx.OnnxBackend(path, folder.record[TEACHER], int8, engine.threads))
    network = _torch_network(folder.path / TEACHER / MODEL_FILE, folder, engine)
    scorer: Scorer = require(".backends.torch_scoring", "torch").TorchScorer(network)
    return scorer
