"""Every system under test as a function from lines of text to lines of text."""

from argparse import Namespace
from collections.abc import Callable, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from fairseq import models as fairseq_models
from fairseq.data import Dictionary, data_utils
from fairseq.iterative_refinement_generator import IterativeRefinementGenerator
from fairseq.sequence_generator import SequenceGenerator

from fairseq_natlev import Translator
from fairseq_natlev.backends.onnx import OnnxBackend
from fairseq_natlev.batches import Sentences, by_length
from fairseq_natlev.distillation.ctranslate2 import converted_checkpoint
from fairseq_natlev.formats.folder import Folder
from fairseq_natlev.formats.tables import Tables
from fairseq_natlev.localization.resources import Resources
from fairseq_natlev.messages import needed_for
from fairseq_natlev.modules.config import SIZES
from fairseq_natlev.symbols import BOS, EOS, FIRST_WORD, PAD
from fairseq_natlev.tasks.checkpoints import load_state
from fairseq_natlev.tasks.scorer import TransformerScorer

System = Callable[[Sequence[str], int], list[str]]
"""Takes the lines and the batch size."""
Length = Callable[[list[list[str]]], int]
"""The output length to which a batch of tokenised sources is held."""


def ours(translator: Translator) -> System:
    return lambda lines, batch_size: translator.translate(lines, batch_size=batch_size)


def with_resources(translator: Translator, **resources: Any) -> Translator:
    """With a glossary or a memory that is loaded already."""
    parts = translator.folder, translator.generator, translator.drafter
    return Translator(*parts, Resources(**resources))


def _through_tokens(folder: Folder, decode: Callable[[list[list[str]]], list[list[str]]]) -> System:
    """The same tokeniser and the same sorting by length as ours have."""

    def translate(lines: Sequence[str], batch_size: int) -> list[str]:
        sources, outputs = list(map(folder.pipelines[0].encode, lines)), [""] * len(lines)
        for rows in by_length([len(source) + 1 for source in sources], 1 << 30, batch_size):
            for row, tokens in zip(rows, decode([sources[row] for row in rows]), strict=True):
                outputs[row] = folder.pipelines[1].join(tokens)
        return outputs

    return translate


def dictionary_of(folder: Folder) -> Dictionary:
    return Dictionary.load(str(folder.dictionary_path(folder.target_lang)))


def as_batch(sources: Sentences, start: list[int], device: torch.device) -> dict[str, Any]:
    rows = [torch.tensor([*start, *source, EOS]) for source in sources]
    tokens = data_utils.collate_tokens(rows, PAD, left_pad=True).to(device)
    return {"net_input": {"src_tokens": tokens, "src_lengths": (tokens != PAD).sum(1)}}


def _in_fairseq(
    folder: Folder, model: Any, generator: Any, start: list[int], length: Length | None = None
) -> System:
    (source, target), device = folder.vocabularies, next(model.parameters()).device

    def decode(sources: list[list[str]]) -> list[list[str]]:
        if length is not None:
            generator.min_len = generator.max_len_b = length(sources) - 1
        found = generator.generate([model], as_batch([*map(source.encode, sources)], start, device))
        return [[target.symbols[t] for t in r[0]["tokens"].tolist() if t > EOS] for r in found]

    return _through_tokens(folder, decode)


def teacher_in_fairseq(
    teacher: TransformerScorer, folder: Folder, beam: int, length: Length
) -> System:
    generator = SequenceGenerator([teacher.model], dictionary_of(folder), beam)
    return _in_fairseq(folder, teacher.model, generator, [], length)


def stock_model(config: Any, folder: Folder) -> Any:
    dictionary = dictionary_of(folder)
    task = SimpleNamespace(source_dictionary=dictionary, target_dictionary=dictionary)
    return fairseq_models.build_model(config, task)


def untrained_stock(arch: str, size: str, folder: Folder) -> Any:
    settings = {"share_all_embeddings": True, "label_smoothing": 0.1, **SIZES[size]}
    return stock_model(Namespace(arch=arch, **settings), folder)


def stock_levenshtein(path: Path, folder: Folder) -> System:
    state = load_state(path)
    model = stock_model(state["cfg"].model, folder)
    model.load_state_dict(state["model"])
    generator = IterativeRefinementGenerator(dictionary_of(folder), max_iter=10)
    return _in_fairseq(folder, model.eval(), generator, [BOS])


def in_ctranslate2(
    teacher: TransformerScorer,
    folder: Folder,
    precision: str,
    beam: int,
    device: torch.device,
    shortlist: Tables | None = None,
    length: Length | None = None,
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
        names = ("min_decoding_length", "max_decoding_length")
        forced = dict.fromkeys(names, length(sources)) if length else {}
        found = translator.translate_batch(
            sources,
            beam_size=beam,
            length_penalty=length_penalty,
            use_vmap=shortlist is not None,
            **batching,
            **forced,
        )
        return [result.hypotheses[0] for result in found]

    return _through_tokens(folder, decode)


def vocabulary_map(tables: Tables, folder: Folder) -> str:
    sources, words = folder.vocabularies[0].symbols, folder.vocabularies[1].symbols[FIRST_WORD:]
    rows = [("", np.flatnonzero(tables["frequent"]))]
    rows += zip(sources[FIRST_WORD:], tables["shortlist"][FIRST_WORD:], strict=True)
    return "".join(f"{key}\t{' '.join({words[c] for c in classes})}\n" for key, classes in rows)
