"""The base size, for which no trained weights exist here.

A large model with random weights does all the work of a pass, and then answers with what a small
trained one said at the same point. So it makes the same passes over sequences of the same lengths.
"""

import copy
import statistics
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from fairseq_natlev import Translator
from fairseq_natlev.backends.base import Backend
from fairseq_natlev.backends.graphs import write_graphs
from fairseq_natlev.backends.int8 import is_worth_quantizing
from fairseq_natlev.backends.onnx import OnnxBackend
from fairseq_natlev.backends.weights import load_network
from fairseq_natlev.modules.config import SIZES
from fairseq_natlev.modules.network import Vocabularies
from fairseq_natlev.store.folder import MODEL_FILE, Folder
from fairseq_natlev.store.vocabulary import Vocabulary
from fairseq_natlev.teachers.checkpoint import Teacher

from . import systems
from .decoding import BEAM, CPU, GREEDY, SENTENCES, Corpus, Rows, spread, timed_rows

WORDS = 32_000
_ANSWERS = ("plan_logits", "edit_pass", "summarise")


def large_twin(model: Folder, scratch: Path, size: str) -> Backend:
    small = load_network(model.path / MODEL_FILE, model)
    settings = replace(small.cfg, **SIZES[size], post_norm=size != "tiny")
    large = type(small)(settings, Vocabularies(WORDS, WORDS, joint=True)).eval()
    layers = [large.word_output, *filter(is_worth_quantizing, large.modules())]
    manifest = write_graphs(large, dict.fromkeys(layers, (-8.0, 8.0)), scratch)
    return OnnxBackend(scratch, manifest, int8=True, threads=1)


def replayed(translator: Translator, large: Backend) -> systems.System:
    """The first call with some lines runs the small model, and later ones the large."""
    small, generators = translator.generator.backend, [translator.generator]
    generators += filter(None, [getattr(translator.generator, "first_pass", None)])
    tapes: dict[tuple[str, ...], list[Any]] = {}
    tape: list[Any] = []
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


def _large_teacher(small: Folder, scratch: Path, size: str) -> tuple[Teacher, Folder]:
    counts = small.vocabularies[0].counts
    fillers = [f"filler{n}" for n in range(WORDS - len(small.vocabularies[0]))]
    scratch.mkdir()
    folder = Folder(scratch, *small.languages)
    folder.record = small.text_settings.write(scratch)
    for language in folder.languages:
        Vocabulary(counts | dict.fromkeys(fillers, 0)).write(folder.dictionary_path(language))
    return Teacher(systems.untrained_stock("transformer", size, folder), "teacher"), folder


def measure(
    corpus: Corpus,
    scratch: Path,
    repeats: int,
    size: str = "base",
    counts: dict[int, int] = SENTENCES,
) -> Rows:
    """In int8. CTranslate2 cannot be replayed: a batch is held to our outputs' mean length."""
    found = {}
    for number, row in enumerate(("One pass", "LevT")):
        translator = corpus.load(row, int8=True, protect=False, shortlist=False)
        found[f"{row}, int8"] = replayed(
            translator, large_twin(translator.folder, scratch / str(number), size)
        )
    source, target = corpus.folder.pipelines
    lengths = {}
    for batch_size, count in counts.items():
        lines = spread(corpus.sources, count)
        for start in range(0, count, batch_size):
            part = lines[start : start + batch_size]
            one_pass, _ = (system(part, batch_size) for system in found.values())  # both record
            for line, text in zip(part, one_pass, strict=True):
                lengths[tuple(source.encode(line))] = len(target.encode(text))

    def length(sources: list[list[str]]) -> int:
        return 1 + round(statistics.fmean(lengths[tuple(tokens)] for tokens in sources))

    with torch.no_grad():
        teacher, folder = _large_teacher(corpus.folder, scratch / "teacher", size)
    for name, beam in ((GREEDY, 1), (BEAM, 4)):
        found[name] = systems.in_ctranslate2(teacher, folder, "int8", beam, CPU, length=length)
    return timed_rows(found, corpus.sources, repeats, counts)
