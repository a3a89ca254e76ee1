"""The base size, for which no trained weights exist here.

A large model with random weights does all the work of a pass, and then answers with what a small
trained one said at the same point. So it makes the same passes over sequences of the same lengths.
"""

import copy
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from fairseq_natlev import NatlevError, Translator
from fairseq_natlev.backends.base import Backend
from fairseq_natlev.backends.onnx import OnnxBackend
from fairseq_natlev.backends.torch_loading import load_network, torch_backend
from fairseq_natlev.export.graphs import write_graphs
from fairseq_natlev.formats.folder import Folder
from fairseq_natlev.formats.manifests import TextManifest
from fairseq_natlev.formats.model_files import ModelFiles, file_checksum
from fairseq_natlev.formats.model_folder import GRAPHS, MODEL_FILE, ModelFolder
from fairseq_natlev.formats.vocabulary import Vocabulary
from fairseq_natlev.messages import note
from fairseq_natlev.modules.config import SIZES
from fairseq_natlev.modules.network import Vocabularies
from fairseq_natlev.recipes.timing import spread
from fairseq_natlev.tasks.scorer import TransformerScorer

from . import systems
from .decoding import CPU, SENTENCES, Rows, timed_rows

WORDS = 32_000
_ANSWERS = ("plan_logits", "edit_pass", "top_k")


def large_twin(model: ModelFolder, scratch: Path, size: str, device: torch.device = CPU) -> Backend:
    small = load_network(model, MODEL_FILE)
    settings = replace(small.cfg, **SIZES[size], post_norm=size != "tiny")
    large = type(small)(settings, Vocabularies(WORDS, WORDS, joint=True)).eval()
    if device.type == "cuda":
        return torch_backend(large.to(device, torch.float16))
    graphs = write_graphs(large, scratch / GRAPHS)[0]
    checksums = {
        f"{GRAPHS}/{path.name}": file_checksum(path) for path in (scratch / GRAPHS).iterdir()
    }
    return OnnxBackend(ModelFiles(scratch, checksums), GRAPHS, graphs, (WORDS, WORDS), True, 1)


def replayed(translator: Translator, large: Backend) -> systems.System:
    """The first call with some lines runs the small model, and later ones the large."""
    small, generators = translator.generator.backend, [translator.generator]
    generators += filter(None, [getattr(translator.generator, "first_pass", None)])
    tapes: dict[tuple[str, ...], list[Any]] = {}
    tape: list[Any] = []
    small.rows_at_once = large.rows_at_once
    for name in _ANSWERS:
        setattr(small, name, _recording(getattr(small, name), tape))
        setattr(large, name, _replaying(getattr(large, name), tape))

    def translate(lines: Sequence[str], batch_size: int) -> list[str]:
        is_known = tuple(lines) in tapes
        tape[:] = tapes.get(tuple(lines), [])[::-1]
        for generator in generators:
            generator.backend = large if is_known else small
        found = translator.translate(lines, batch_size=batch_size)
        tapes.setdefault(tuple(lines), list(tape))
        return found

    return translate


def _recording(method: Any, tape: list[Any]) -> Any:
    def record(*arguments: Any) -> Any:
        tape.append(method(*arguments))
        return copy.deepcopy(tape[-1])

    return record


def _replaying(method: Any, tape: list[Any]) -> Any:
    def replay(*arguments: Any) -> Any:
        method(*arguments)
        return copy.deepcopy(tape.pop())

    return replay


def _large_teacher(small: Folder, scratch: Path, size: str) -> tuple[TransformerScorer, Folder]:
    counts = small.vocabularies[0].counts
    fillers = [f"filler{n}" for n in range(WORDS - len(small.vocabularies[0]))]
    scratch.mkdir()
    folder = Folder(scratch, TextManifest(**small.copy_text_settings(scratch)))
    for language in folder.languages:
        Vocabulary(counts | dict.fromkeys(fillers, 0)).write(folder.dictionary_path(language))
    return TransformerScorer(
        systems.untrained_stock("transformer", size, folder), "teacher"
    ), folder


def _baselines(
    teacher: TransformerScorer,
    folder: Folder,
    device: torch.device,
    length: systems.Length,
    probe: str,
) -> dict[str, systems.System]:
    found, precision = {}, "float16" if device.type == "cuda" else "int8"
    for name, beam in (("greedy", 1), ("beam 4", 4)):
        try:
            baseline = systems.in_ctranslate2(
                teacher, folder, precision, beam, device, length=length
            )
            baseline([probe], 1)
        except (NatlevError, RuntimeError, ValueError) as error:
            note(f"CTranslate2 is left out: {error}")
            break
        found[f"Teacher, CTranslate2 {precision}, {name}"] = baseline
    if device.type == "cuda":
        teacher.to(device, torch.float16)
        found["Teacher, fairseq, beam 4"] = systems.teacher_in_fairseq(teacher, folder, 4, length)
    return found


def measure(
    models: Mapping[str, Path],
    sources: Sequence[str],
    scratch: Path,
    repeats: int,
    device: torch.device = CPU,
    size: str = "base",
    counts: Mapping[int, int] = SENTENCES,
) -> Rows:
    """In int8 on a CPU, and in fp16 on a GPU.

    The teacher cannot be replayed: a batch is held to the mean length of the first model's outputs.
    """
    found, lengths = {}, {}
    for number, (row, path) in enumerate(models.items()):
        translator = Translator.load(
            path, device=device, threads=1, protect=False, shortlist=False, int8=False
        )
        large = large_twin(translator.folder, scratch / str(number), size, device)
        found[row] = replayed(translator, large)
    small = ModelFolder(next(iter(models.values())))
    source, target = small.pipelines
    for batch_size, count in counts.items():
        lines = spread(sources, count)
        for part in (lines[start : start + batch_size] for start in range(0, count, batch_size)):
            first, *_ = [system(part, batch_size) for system in found.values()]  # they record
            for line, text in zip(part, first, strict=True):
                lengths[tuple(source.encode(line))] = len(target.encode(text))

    def length(batch: list[list[str]]) -> int:
        return 1 + round(statistics.fmean(lengths[tuple(tokens)] for tokens in batch))

    with torch.no_grad():
        teacher, folder = _large_teacher(small, scratch / "teacher", size)
    found |= _baselines(teacher, folder, device, length, probe=lines[0])
    return timed_rows(found, sources, repeats, counts)
