"""CTranslate2's beam search, for any teacher that it can run."""

import tempfile
from argparse import Namespace
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from ..batches import by_length
from ..formats.folder import Folder
from ..messages import NatlevError, needed_for
from .teachers import Dropped, TeacherOptions, length_limit

Tokens = list[str]
_MOST_TOKENS = 1000
# On a CPU it is fastest with a batch for each core, small enough to stay in that core's cache.
_CPU_BATCH_TOKENS = 800


@contextmanager
def _calling(name: str | Path) -> Iterator[Any]:
    """Yields the library. Its errors become NatlevError."""
    with needed_for(f"running {name} in CTranslate2"):
        import ctranslate2
    threads = torch.get_num_threads()
    try:
        yield ctranslate2
    except (ValueError, AttributeError, RuntimeError) as error:
        raise NatlevError(f"{name}: {' '.join(str(error).split())}") from error
    finally:
        torch.set_num_threads(threads)  # it changes the OpenMP setting that both share


@contextmanager
def converted_hub_model(name: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as scratch:
        with _calling(name) as library:
            library.converters.TransformersConverter(name).convert(scratch, force=True)
        yield Path(scratch)


@contextmanager
def converted_checkpoint(model: Any, folder: Folder, name: str) -> Iterator[Path]:
    """`model` is a fairseq transformer with the folder's dictionaries."""
    with tempfile.TemporaryDirectory() as scratch:
        # Its converter reads only the flat arguments that fairseq-train once stored.
        weights = {key: weight.float().cpu() for key, weight in model.state_dict().items()}
        torch.save({"args": _flat_arguments(model.cfg), "model": weights}, f"{scratch}/plain.pt")
        for language, vocabulary in zip(("source", "target"), folder.vocabularies, strict=True):
            vocabulary.write(Path(scratch, f"dict.{language}.txt"))
        with _calling(name) as library:
            languages = {"source_lang": "source", "target_lang": "target"}
            converter = library.converters.FairseqConverter(
                f"{scratch}/plain.pt", scratch, **languages
            )
            converter.convert(f"{scratch}/model")
        yield Path(scratch, "model")


def _flat_arguments(config: Any) -> Namespace:
    flat = dict[str, Any]()
    for name, value in asdict(config).items():
        parts = value.items() if isinstance(value, dict) else [("", value)]
        flat |= {f"{name}_{key}".rstrip("_"): part for key, part in parts if key != "_name"}
    plain = {k: v for k, v in flat.items() if isinstance(v, bool | int | float | str | None)}
    plain |= {"_name": None, "arch": "transformer", "task": "translation"}
    return Namespace(**plain | {"activation_fn": str(config.activation_fn)})


class CTranslate2Search:
    """Loads a converted folder. Raises NatlevError if it cannot translate on this device."""

    def __init__(
        self, path: Path, name: str, device: torch.device, precision: str, options: TeacherOptions
    ) -> None:
        on_cpu = device.type == "cpu"
        self.options = options
        self.workers = torch.get_num_threads() if on_cpu else 1
        self.batch_tokens = options.batch_tokens(device)
        if on_cpu and not options.max_tokens:
            self.batch_tokens = _CPU_BATCH_TOKENS // options.beam
        with _calling(name) as library:
            self.translator = library.Translator(
                str(path),
                device.type,
                device_index=device.index or 0,
                compute_type=precision,
                inter_threads=self.workers,
                intra_threads=1,
            )
            # It looks for its CUDA libraries only now.
            self.translator.translate_batch([["a"]], max_decoding_length=2)

    def __call__(
        self, sources: Sequence[Tokens], first: str | None = None
    ) -> list[Tokens | Dropped]:
        """`first` is a token that each output must start from, and is left out of it."""
        outputs: list[Tokens | Dropped] = [Dropped.OVERLONG] * len(sources)

        def translate(rows: list[int]) -> None:
            limit = length_limit(len(sources[rows[0]]), _MOST_TOKENS)
            try:
                results = self.translator.translate_batch(
                    [sources[row] for row in rows],
                    [[first]] * len(rows) if first else None,
                    beam_size=self.options.beam,
                    length_penalty=self.options.lenpen,
                    max_decoding_length=limit,
                )
            except RuntimeError:
                # A folder does not say how many positions its model has. If a short source still
                # translates, this batch has one that needs more.
                self.translator.translate_batch([["a"]], max_decoding_length=2)
                for row in rows if len(rows) > 1 else ():
                    translate([row])
                return
            for row, result in zip(rows, results, strict=True):
                output = result.hypotheses[0][bool(first) :]
                has_ended = len(output) < length_limit(len(sources[row]), _MOST_TOKENS) - 1
                outputs[row] = output if has_ended else Dropped.LOOPING

        fitting = [row for row, source in enumerate(sources) if len(source) <= _MOST_TOKENS]
        batches = by_length([len(sources[row]) for row in fitting], self.batch_tokens, len(sources))
        with ThreadPoolExecutor(self.workers) as pool:
            list(pool.map(translate, ([fitting[n] for n in batch] for batch in batches)))
        return outputs
