"""Every system under test as a function from lines of text to lines of text."""

from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch

from fairseq_natlev import Translator
from fairseq_natlev.backends.onnx import OnnxBackend
from fairseq_natlev.batches import by_length
from fairseq_natlev.distillation.ctranslate2 import converted_checkpoint
from fairseq_natlev.distillation.teachers import translate_lines
from fairseq_natlev.formats.folder import Folder
from fairseq_natlev.formats.tables import Tables
from fairseq_natlev.localization.resources import Resources
from fairseq_natlev.messages import needed_for
from fairseq_natlev.recipes.stock import StockLevenshtein
from fairseq_natlev.symbols import FIRST_WORD
from fairseq_natlev.tasks.scorer import TransformerScorer

System = Callable[[Sequence[str], int], list[str]]
"""Takes the lines and the batch size."""


def ours(translator: Translator) -> System:
    return lambda lines, batch_size: translator.translate(lines, batch_size=batch_size)


def without_drafts(model: Path, **options: Any) -> Translator:
    """Its teacher's plain greedy search, which parts our runtime's gain from the student's."""
    translator = Translator.load(model, **options)
    translator.plain.networks.carried.lookahead = lambda lines: 1  # type: ignore[union-attr, method-assign]
    return translator


def passes(translator: Translator, sources: Sequence[str]) -> float:
    """Decoder passes for a line alone. On a GPU they are what takes the time."""
    results = translator.translate_detailed(sources, batch_size=1, steps=False)
    return round(fmean(result.iterations for result in results), 1)


def with_resources(translator: Translator, **resources: Any) -> Translator:
    """With a glossary or a memory that is loaded already."""
    return Translator(translator.plain, translator.drafter, Resources(**resources))


def _through_tokens(folder: Folder, decode: Callable[[list[list[str]]], list[list[str]]]) -> System:
    """The same tokeniser and the same sorting by length as ours have."""

    def translate(lines: Sequence[str], batch_size: int) -> list[str]:
        sources = list(map(folder.pipelines[0].encode, lines))
        outputs = [""] * len(lines)
        for rows in by_length([len(source) + 1 for source in sources], 1 << 30, batch_size):
            for row, tokens in zip(rows, decode([sources[row] for row in rows]), strict=True):
                outputs[row] = folder.pipelines[1].join(tokens)
        return outputs

    return translate


def stock_levenshtein(path: Path, folder: Folder) -> System:
    model = StockLevenshtein(path, folder, torch.device("cpu"))
    return lambda lines, _: translate_lines(model, lines, folder)


def in_ctranslate2(
    teacher: TransformerScorer,
    folder: Folder,
    precision: str,
    beam: int,
    device: torch.device,
    shortlist: Tables | None = None,
    length_penalty: float = 1,
) -> System:
    """`shortlist` becomes its vocabulary map."""
    with needed_for("this baseline"):
        import ctranslate2
    with converted_checkpoint(teacher.model, folder, teacher.name) as path:
        if shortlist is not None:
            (path / "vmap.txt").write_text(vocabulary_map(shortlist, folder), "utf-8")
        translator = ctranslate2.Translator(
            str(path),
            device.type,
            device_index=device.index or 0,
            compute_type=precision,
            intra_threads=1,
        )

    # Like ours, on a CPU it is fastest with batches that stay in the cache.
    tokens = OnnxBackend.tokens_at_once if device.type == "cpu" else 0
    batching = {"batch_type": "tokens", "max_batch_size": tokens}

    def decode(sources: list[list[str]]) -> list[list[str]]:
        found = translator.translate_batch(
            sources,
            beam_size=beam,
            length_penalty=length_penalty,
            use_vmap=shortlist is not None,
            **batching,
        )
        return [result.hypotheses[0] for result in found]

    return _through_tokens(folder, decode)


def vocabulary_map(tables: Tables, folder: Folder) -> str:
    sources = folder.vocabularies[0].symbols
    words = folder.vocabularies[1].symbols[FIRST_WORD:]
    rows = [("", np.flatnonzero(tables["frequent"]))]
    rows += zip(sources[FIRST_WORD:], tables["shortlist"][FIRST_WORD:], strict=True)
    return "".join(f"{key}\t{' '.join({words[c] for c in classes})}\n" for key, classes in rows)
