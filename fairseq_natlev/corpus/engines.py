"""Two ways to run a teacher's beam search: fairseq's own, and CTranslate2."""

import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from fairseq.sequence_generator import SequenceGenerator

from ..batching import by_length
from ..errors import NatlevError
from ..models.base import Sentences
from ..store.folder import Folder
from ..symbols import EOS, PAD
from ..teacher import Teacher

Engine = Callable[[Sentences], list[list[int]]]
"""Translates non-empty sources that fit the teacher, in their order."""


@dataclass(frozen=True)
class Search:
    engine: str = "fairseq"
    beam: int = 4
    lenpen: float = 1.0
    precision: str = "float32"
    max_tokens: int | None = None

    def identity(self) -> dict[str, Any]:
        """The settings that change the output."""
        return {name: value for name, value in asdict(self).items() if name != "max_tokens"}


def make_engine(teacher: Teacher, folder: Folder, device: torch.device, search: Search) -> Engine:
    if search.engine == "fairseq":
        return _in_batches(_fairseq_engine(teacher, device, search), search.max_tokens or 2000, 1)
    # On a CPU it is fastest with a batch for each core, small enough to stay in that core's cache.
    workers, max_tokens = (torch.get_num_threads(), 300) if device.type == "cpu" else (1, 2000)
    translator = load_ctranslate2(teacher, folder, device, search.precision, workers)
    engine = _ctranslate2_engine(translator, teacher, folder, search)
    return _in_batches(engine, search.max_tokens or max_tokens, workers)


def length_limit(source_length: int, teacher: Teacher) -> int:
    """Far beyond any real translation: an output that gets here is a loop."""
    return min(3 * source_length + 20, teacher.limits[1])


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
        generator.max_len_b = length_limit(max(map(len, sources)), teacher)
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
) -> Any:
    """A `ctranslate2.Translator` whose workers share torch's number of threads."""
    try:
        import ctranslate2
    except ImportError:
        raise NatlevError("--engine ctranslate2 needs `pip install ctranslate2`") from None
    threads = torch.get_num_threads()
    with tempfile.TemporaryDirectory() as scratch:
        converter = ctranslate2.converters.FairseqConverter(
            teacher.name,
            str(folder.path),
            source_lang=folder.source_lang,
            target_lang=folder.target_lang,
        )
        try:
            converter.convert(str(Path(scratch, "model")))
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
            raise NatlevError(f"{teacher.name}: {cause}; use --engine fairseq") from error
        finally:
            torch.set_num_threads(threads)  # CTranslate2 changes the OpenMP setting that both share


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
            max_decoding_length=length_limit(max(map(len, sources)), teacher),
        )
        return [target_vocabulary.encode(result.hypotheses[0]) for result in results]

    return translate
