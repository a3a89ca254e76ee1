"""Opening exported models on a back end, with the teacher that they may carry."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from ..backends import torch_side
from ..backends.base import Backend, Cache, ScoredSources, Scorer, States
from ..batches import Floats, Sentences
from ..formats.manifests import Graphs
from ..formats.model_folder import GRAPHS, MODEL_FILE, TEACHER, ModelFolder
from ..formats.tables import Tables
from ..generators import Generator, WordBoundaries, backend_of, make_generator
from ..messages import NatlevError
from ..options import DecodingOptions
from ..registration import fairseq_loader

# A GPU's pass takes as long for so many tokens, over all its lines, as for one.
_TOKENS_FOR_A_GPU = 1024
_MOST_AHEAD_ON_A_GPU = 8
# On a CPU a lone line waits for the weights, and each further token costs a little.
_MOST_AHEAD_ON_A_CPU = 12
_LEAST_CHANCE_ON_A_CPU = 0.14


class CarriedTeacher:
    """It loads when a line first needs it."""

    def __init__(self, graphs: Graphs, load: Callable[[], Any], on_gpu: bool) -> None:
        self.limits = (graphs.info.source_limit, graphs.info.target_limit)
        self.start_token = graphs.info.start_token
        self.can_verify = graphs.has_cache
        self.unknown_tokens = frozenset(graphs.unknown_tokens)
        self.least_chance = 0 if on_gpu else _LEAST_CHANCE_ON_A_CPU
        self._on_gpu = on_gpu
        self._load = load
        self._loaded = list[Any]()
        self._lock = threading.Lock()

    @property
    def _teacher(self) -> Any:
        with self._lock:
            self._loaded = self._loaded or [self._load()]
        return self._loaded[0]

    def lookahead(self, lines: int) -> int:
        if self._on_gpu:
            return min(max(_TOKENS_FOR_A_GPU // lines, 1), _MOST_AHEAD_ON_A_GPU)
        return _MOST_AHEAD_ON_A_CPU if lines == 1 else 1

    def read(self, sources: Sentences) -> ScoredSources:
        return self._teacher.read(sources)

    def begin(self, sources: Sentences, states: Sequence[States | None]) -> Cache:
        return self._teacher.begin(sources, states)

    def attention(self, source: Sequence[int], tokens: Sequence[int]) -> Floats:
        return self._teacher.source_attention(source, [self.start_token, *tokens])[:, :-1].mean(0)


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

    def usable(self, stored: Mapping[str, Any]) -> dict[str, Any]:
        """Of a model's stored options. int8 is for a CPU, so it gives way to a GPU."""
        wants_a_gpu = self.fp16 or str(self.device).startswith("cuda")
        return {name: value for name, value in stored.items() if name != "int8" or not wants_a_gpu}

    def for_int8(self) -> "Runtime":
        """int8 runs only on a CPU, so that is its default device."""
        return replace(self, device="cpu") if self.device is None and not self.fp16 else self


def _sees_a_gpu() -> bool:
    """Asks torch, which takes seconds to import, only where a driver is present."""
    if not any(Path(device).exists() for device in ("/dev/nvidiactl", "/dev/dxg", "/dev/kfd")):
        return False
    try:
        return bool(torch_side("a GPU").choose_device(None).type == "cuda")
    except NatlevError:
        return False


class Networks(NamedTuple):
    """What is loaded once, and serves any decoding options. See `make_generator`."""

    backend: Backend
    boundaries: WordBoundaries
    teacher: Scorer | None
    tables: Tables
    carried: CarriedTeacher | None

    def generator(self, options: DecodingOptions) -> Generator:
        return make_generator([self.backend], options, *self[1:])


def load_networks(
    folders: Sequence[ModelFolder],
    options: DecodingOptions,
    runtime: Runtime,
    teacher: str | Path | None,
) -> Networks:
    runtime = runtime.for_int8() if options.int8 else runtime
    first = folders[0]
    on_onnx = runtime.uses_onnx(folders)
    models = [
        _onnx_backend(folder, options, runtime) if on_onnx else _torch_network(folder, runtime)
        for folder in folders
    ]
    scorer: Scorer | None = None
    if teacher is not None:
        scorer = loaded = fairseq_loader("teacher", "--teacher")(teacher, first)
        if not on_onnx:
            loaded.to(models[0].device, models[0].output_table.dtype)
    boundaries = WordBoundaries.of(first.joiners[1], first.symbols[1])
    carried = carried_teacher(first, models[0])
    return Networks(backend_of(models, options.int8), boundaries, scorer, first.tables, carried)


def carried_teacher(folder: ModelFolder, student: Any) -> CarriedTeacher | None:
    """It runs as the student does: on its ONNX back end, or on its torch network's device."""
    if (graphs := folder.manifest.teacher) is None:
        return None

    def on_onnx() -> Any:
        from ..backends.onnx_teacher import OnnxTeacher

        return OnnxTeacher(student, f"{TEACHER}/{GRAPHS}", graphs, folder.sizes)

    def on_torch() -> Any:
        return torch_side("a teacher").load_teacher(folder, student)

    if isinstance(student, Backend):
        folder.files.hold(f"{TEACHER}/{GRAPHS}/*{vars(student)['precision']}*")
        return CarriedTeacher(graphs, on_onnx, on_gpu=False)
    folder.files.hold(f"{TEACHER}/{MODEL_FILE}")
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
    on_torch = torch_side(purpose)
    if folder.manifest.architecture:
        network = fairseq_loader("model", purpose)([folder.path / MODEL_FILE], folder)
    else:
        network = on_torch.load_network(folder, MODEL_FILE)
    return on_torch.place(network, runtime.device, runtime.fp16, runtime.threads)
