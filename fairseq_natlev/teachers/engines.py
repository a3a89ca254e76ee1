"""Two ways to run a teacher's beam search: fairseq's own, and CTranslate2."""

import tempfile
from argparse import Namespace
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from fairseq.sequence_generator import SequenceGenerator

from ..batching import Sentences, by_length
from ..errors import NatlevError
from ..optional import require
from ..progress import note
from ..store.folder import Folder
from ..symbols import EOS, FIRST_WORD, PAD
from .checkpoint import Teacher
from .search import Search, length_limit

__all__ = ["Engine", "Search", "load_ctranslate2", "make_engine"]

Engine = Callable[[Sentences], list[list[int]]]
"""Translates non-empty sources that fit the teacher, in their order."""


def make_engine(teacher: Teacher, folder: Folder, device: torch.device, search: Search) -> Engine:
    """The engine "auto" is CTranslate2 if that can translate a sentence here."""
    search = search.fitted_to(device)
    if search.engine == "fairseq":
        return _in_batches(_fairseq_engine(teacher, device, search), search.batch_tokens, 1)
    # On a CPU it is fastest with a batch for each core, small enough to stay in that core's cache.
    workers = torch.get_num_threads() if device.type == "cpu" else 1
    try:
        translator = load_ctranslate2(teacher, folder, device, search.precision, workers)
        engine = _ctranslate2_engine(translator, teacher, folder, search)
        engine([[FIRST_WORD + 1]])  # it looks for its CUDA libraries only now
    except (NatlevError, RuntimeError) as error:
        cause = " ".join(str(error).split())
        if search.engine != "auto":
            raise NatlevError(f"{cause}; use --engine fairseq") from None
        note(f"using fairseq's own search, because CTranslate2 cannot run: {cause}")
        return make_engine(teacher, folder, device, replace(search, engine="fairseq"))
    return _in_batches(engine, search.max_tokens or 300, workers)


def _in_batches(translate: Engine, max_tokens: int, workers: int) -> Engine:
    def run(sources: Sentences) -> list[list[int]]:
        batches = by_length([len(source) + 1 for source in sources], max_tokens, len(sources))
        inputs = [[sources[row] for row in rows] for rows in batches]
        with ThreadPoolExecutor(workers) as pool:
            results = (pool.map if workers > 1 else map)(translate, inputs)
            outputs = dict(zip(chain(*batches), chain(*results), strict=True))
        return [outputs[row] for row in range(len(sources))]

    return run


def _fairseq_engine(teacher: Teacher, device: torch.device, search: Search) -> Engine:
    if search.precision == "int8":
        raise NatlevError("--precision int8 needs --engine ctranslate2")
    model = teacher.to(device, getattr(torch, search.precision)).model
    generator = SequenceGenerator(
        [model], model.decoder.dictionary, search.beam, len_penalty=search.lenpen
    )

    def translate(sources: Sentences) -> list[list[int]]:
        tokens = teacher.batch([[*source, EOS] for source in sources], left_pad=True)
        generator.max_len_b = length_limit(max(map(len, sources)), teacher.limits[1])
        batch = {"net_input": {"src_tokens": tokens, "src_lengths": (tokens != PAD).sum(1)}}
        return [ranked[0]["tokens"].tolist()[:-1] for ranked in generator.generate([model], batch)]

    return translate


def load_ctranslate2(
    teacher: Teacher,
    folder: Folder,
    device: torch.device,
    precision: str,
    workers: int = 1,
    translator_class: Any = None,
    vocabulary_map: Path | None = None,
) -> Any:
    """A `ctranslate2.Translator` whose workers share torch's number of threads."""
    ctranslate2 = require("ctranslate2", "--engine ctranslate2")
    threads = torch.get_num_threads()
    with tempfile.TemporaryDirectory() as scratch:
        # Its converter reads only the flat arguments that fairseq-train once stored.
        weights = {name: w.float().cpu() for name, w in teacher.model.state_dict().items()}
        torch.save({"args": _flat_arguments(teacher), "model": weights}, Path(scratch, "plain.pt"))
        for language, vocabulary in zip(("source", "target"), folder.vocabularies, strict=True):
            vocabulary.write(Path(scratch, f"dict.{language}.txt"))
        converter = ctranslate2.converters.FairseqConverter(
            str(Path(scratch, "plain.pt")), scratch, source_lang="source", target_lang="target"
        )
        try:
            converter.convert(str(Path(scratch, "model")), vocabulary_map and str(vocabulary_map))
            return (translator_class or ctranslate2.Translator)(
                str(Path(scratch, "model")),
                device.type,
                device_index=device.index or 0,
                compute_type=precision,
                inter_threads=workers,
                intra_threads=threads // workers,
            )
        except (ValueError, AttributeError, RuntimeError) as error:
            cause = " ".join(str(error).split())
            raise NatlevError(f"{teacher.name}: {cause}") from error
        finally:
            torch.set_num_threads(threads)  # CTranslate2 changes the OpenMP setting that both share


def _flat_arguments(teacher: Teacher) -> Namespace:
    config, flat = teacher.model.cfg, dict[str, Any]()
    for name, value in asdict(config).items():
        parts = value.items() if isinstance(value, dict) else [("", value)]
        flat |= {f"{name}_{key}".rstrip("_"): part for key, part in parts if key != "_name"}
    plain = {k: v for k, v in flat.items() if isinstance(v, bool | int | float | str | None)}
    plain |= {"_name": None, "arch": "transformer", "task": "translation"}
    return Namespace(**plain | {"activation_fn": str(config.activation_fn)})


def _ctranslate2_engine(
    translator: Any, teacher: Teacher, folder: Folder, search: Search
) -> Engine:
    source_vocabulary, target_vocabulary = folder.vocabularies

    def translate(sources: Sentences) -> list[list[int]]:
        results = translator.translate_batch(
            [[source_vocabulary.symbols[token] for token in source] for source in sources],
            beam_size=search.beam,
            length_penalty=search.lenpen,
            max_input_length=0,
            max_decoding_length=length_limit(max(map(len, sources)), teacher.limits[1]),
        )
        return [target_vocabulary.encode(result.hypotheses[0]) for result in results]

    return translate
