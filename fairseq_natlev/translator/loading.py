"""Opening exported models on a back end."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..backends.base import Backend, Scorer
from ..errors import NatlevError
from ..formats.model_folder import GRAPHS, MODEL_FILE, TEACHER, ModelFolder
from ..generators import Generator, WordBoundaries, make_generator
from ..options import DecodingOptions
from ..utils.optional import needed_for
from .teacher import CarriedTeacher

BACKENDS = ("auto", "torch", "onnx")


@dataclass(frozen=True)
class Runtime:
    """Where and how the networks run."""

    backend: str = "auto"
    device: Any = None
    fp16: bool = False
    threads: int | None = None

    def uses_onnx(self, folders: Sequence[ModelFolder]) -> bool:
        if self.backend not in BACKENDS:
            raise NatlevError(f"--backend must be one of {', '.join(BACKENDS)}")
        lacking = [folder.path for folder in folders if folder.manifest.network is None]
        on_cpu = str(self.device or "cpu") == "cpu" and not self.fp16
        if self.backend == "onnx" and lacking:
            raise NatlevError(f"{lacking[0]}: has no ONNX graphs; add them with `natlev upgrade`")
        if self.backend == "onnx" and not on_cpu:
            raise NatlevError("--backend onnx runs on a CPU; a GPU and --fp16 need --backend torch")
        if self.backend == "auto":
            return on_cpu and not lacking and (self.device is not None or not _sees_a_gpu())
        return self.backend == "onnx"

    def for_int8(self) -> "Runtime":
        """int8 runs only on a CPU, so that is its default device."""
        return replace(self, device="cpu") if self.device is None and not self.fp16 else self


def _sees_a_gpu() -> bool:
    """Asks torch, which takes seconds to import, only where a driver is present."""
    if not any(Path(device).exists() for device in ("/dev/nvidiactl", "/dev/dxg", "/dev/kfd")):
        return False
    try:
        from ..backends.devices import choose_device
    except ModuleNotFoundError:
        return False
    return choose_device(None).type == "cuda"


def import_plugin(user_dir: str | Path) -> None:
    with needed_for("--user-dir"):
        from ..patches.plugin import import_user_dir
    import_user_dir(user_dir)


def load_generator(
    folders: Sequence[ModelFolder],
    options: DecodingOptions,
    runtime: Runtime,
    teacher: str | Path | None,
) -> Generator:
    runtime = runtime.for_int8() if options.int8 else runtime
    first, on_onnx = folders[0], runtime.uses_onnx(folders)
    models = [
        _onnx_backend(folder, options, runtime) if on_onnx else _torch_network(folder, runtime)
        for folder in folders
    ]
    scorer: Scorer | None = None
    if teacher is not None:
        with needed_for("--teacher"):
            from ..teachers.scorer import TransformerScorer
        scorer = loaded = TransformerScorer.load(teacher, first)
        if not on_onnx:
            loaded.to(models[0].device, models[0].output_table.dtype)
    boundaries = WordBoundaries.of(first.joiners[1], first.symbols[1])
    carried = carried_teacher(first, models[0])
    return make_generator(models, options, boundaries, scorer, first.tables, carried)


def carried_teacher(folder: ModelFolder, student: Any) -> CarriedTeacher | None:
    """It runs as the student does: on its ONNX back end, or on its torch network's device."""
    if (graphs := folder.manifest.teacher) is None:
        return None

    def on_onnx() -> Any:
        from ..backends.onnx_teacher import OnnxTeacher

        return OnnxTeacher(student, f"{TEACHER}/{GRAPHS}", graphs, folder.sizes)

    def on_torch() -> Any:
        from ..backends.torch_teacher import TorchTeacher
        from ..backends.weights import load_network

        network = load_network(folder, f"{TEACHER}/{MODEL_FILE}").to(student.output_table)
        network.start_token = graphs.info.start_token
        return TorchTeacher(network, "encoder" in graphs.shares)

    if isinstance(student, Backend):
        return CarriedTeacher(graphs, on_onnx, on_gpu=False)
    return CarriedTeacher(graphs, on_torch, on_gpu=student.device.type != "cpu")


def _onnx_backend(folder: ModelFolder, options: DecodingOptions, runtime: Runtime) -> Any:
    from ..backends.onnx import OnnxBackend

    graphs = folder.manifest.network
    assert graphs is not None
    return OnnxBackend(folder.files, GRAPHS, graphs, folder.sizes, options.int8, runtime.threads)


def _torch_network(folder: ModelFolder, runtime: Runtime) -> Any:
    purpose = "--backend torch"
    if folder.manifest.network is None:
        purpose = f"{folder.path}, which has no ONNX graphs (see `natlev upgrade`),"
    with needed_for(purpose):
        from ..backends.devices import place
        from ..backends.weights import load_network

        if folder.manifest.architecture:
            from ..models.checkpoints import load_model

            network = load_model([folder.path / MODEL_FILE], folder)
        else:
            network = load_network(folder, MODEL_FILE)
    return place(network, runtime.device, runtime.fp16, runtime.threads)
