"""Every system under test as a function from source ids to target ids."""

import copy
import functools
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from fairseq import models as fairseq_models
from fairseq.data import Dictionary, data_utils
from fairseq.iterative_refinement_generator import IterativeRefinementGenerator
from fairseq.sequence_generator import SequenceGenerator

from fairseq_natlev import checkpoints
from fairseq_natlev.corpus.engines import load_ctranslate2
from fairseq_natlev.generators import Request, make_generator
from fairseq_natlev.models.base import Sentences, Vocabularies
from fairseq_natlev.models.config import SIZES
from fairseq_natlev.options import DecodingOptions
from fairseq_natlev.store.folder import Folder
from fairseq_natlev.store.vocabulary import Vocabulary
from fairseq_natlev.symbols import BOS, EOS, PAD
from fairseq_natlev.teacher import Teacher

from .apart import TranslatorApart

BASE_VOCABULARY = 32_000
Translate = Callable[[Sentences], list[list[int]]]


@dataclass
class Ours:
    """One of our rows: a checkpoint and the options that were chosen for it on valid."""

    path: Path
    options: dict[str, Any]
    drafter: "Ours | None" = None


@dataclass
class System:
    name: str
    translate: Translate
    heads: list[tuple[Any, str]] = field(default_factory=list)
    """The methods whose logits decide what it does next, for `replay`."""
    is_ours: bool = False


@dataclass
class Bench:
    """Builds the systems with their trained weights, or at base size with random ones."""

    folder: Folder
    stock: Path
    device: torch.device
    at_base: bool = False

    @functools.cached_property
    def dtype(self) -> torch.dtype:
        return torch.float16 if self.device.type == "cuda" else torch.float32

    @functools.cached_property
    def vocabulary(self) -> Vocabulary:
        counts = self.folder.vocabularies[1].counts
        missing = BASE_VOCABULARY - len(self.folder.vocabularies[1]) if self.at_base else 0
        return Vocabulary(counts | {f"filler{number}": 1 for number in range(missing)})

    @functools.cached_property
    def dictionary(self) -> Dictionary:
        dictionary = Dictionary()
        for symbol in self.vocabulary.counts:
            dictionary.add_symbol(symbol)
        return dictionary

    @functools.cached_property
    def teacher(self) -> Teacher:
        return Teacher(self.stock_model("teacher"), "teacher")

    def stock_config(self, name: str) -> tuple[Any, dict[str, Any]]:
        state = checkpoints.load_state(self.stock / f"{name}.pt")
        config = copy.copy(state["cfg"].model)
        if self.at_base:
            vars(config).update(SIZES["base"], decoder_input_dim=512, decoder_output_dim=512)
            config.early_exit = "6,6,6"
        return config, state

    def stock_model(self, name: str) -> Any:
        config, state = self.stock_config(name)
        task = SimpleNamespace(source_dictionary=self.dictionary, target_dictionary=self.dictionary)
        model = fairseq_models.build_model(config, task)
        if not self.at_base:
            model.load_state_dict(state["model"])
        return model.to(self.device, self.dtype).eval()

    def our_model(self, path: Path, **changes: Any) -> Any:
        model: Any = checkpoints.load_model([path], self.folder)
        config = replace(model.cfg, **changes)
        if self.at_base:
            config = replace(config, **SIZES["base"])
            if getattr(config, "early_exit", None):  # the same share of twice the layers
                config.early_exit = ",".join(str(2 * len(r)) for r in model.cfg.head_layers())
        size = len(self.vocabulary)
        resized = type(model)(config, Vocabularies(size, size, joint=True))
        if not self.at_base:
            resized.load_state_dict(model.state_dict())
        return resized.to(self.device, self.dtype).eval()

    def batch(self, sources: Sentences, start: list[int], left_pad: bool = True) -> dict[str, Any]:
        rows = [torch.tensor([*start, *source, EOS]) for source in sources]
        tokens = data_utils.collate_tokens(rows, PAD, left_pad=left_pad).to(self.device)
        return {"net_input": {"src_tokens": tokens, "src_lengths": (tokens != PAD).sum(1)}}

    def _fairseq(
        self, model: Any, generator: Any, start: list[int], left_pad: bool = True
    ) -> Translate:
        def translate(sources: Sentences) -> list[list[int]]:
            found = generator.generate([model], self.batch(sources, start, left_pad))
            return [[t for t in ranked[0]["tokens"].tolist() if t > EOS] for ranked in found]

        return translate

    def stock_systems(self) -> Iterator[System]:
        teacher = self.teacher.model
        for name, beam in (("beam 4", 4), ("greedy", 1)):
            translate = self._fairseq(
                teacher, SequenceGenerator([teacher], self.dictionary, beam), []
            )
            yield System(
                f"Teacher, fairseq, {name}", translate, [(teacher.decoder, "output_layer")]
            )
        for name, file, max_iter, heads in (
            ("Stock LevT", "levenshtein", 10, ("word_del", "mask_ins", "word_ins")),
            ("Stock NAT", "nat", 0, ("length",)),
        ):
            model = self.stock_model(file)
            generator = IterativeRefinementGenerator(self.dictionary, max_iter=max_iter)
            methods = [(model.decoder, f"forward_{head}") for head in heads]
            # The stock NAT's uniform copy goes wrong if sources are padded on the left.
            left_pad = self.stock_config(file)[1]["cfg"].task.left_pad_source
            yield System(name, self._fairseq(model, generator, [BOS], left_pad), methods)

    def ctranslate2_systems(self, lengths: dict[tuple[int, ...], int]) -> Iterator[System]:
        """It cannot replay logits. At base size a batch is held to its real mean length instead."""
        for precision in (str(self.dtype).removeprefix("torch."), "int8"):
            translator = self._ctranslate2(precision)
            for name, beam in (("beam 4", 4), ("greedy", 1)):
                translate = functools.partial(self._with_ctranslate2, translator, beam, lengths)
                yield System(f"Teacher, CTranslate2 {precision}, {name}", translate)

    def _ctranslate2(self, precision: str) -> Any:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Folder(scratch, self.folder.source_lang, self.folder.target_lang)
            for language in (folder.source_lang, folder.target_lang):
                self.vocabulary.write(folder.dictionary_path(language))
            weights = {name: w.float().cpu() for name, w in self.teacher.model.state_dict().items()}
            path = folder.path / "teacher.pt"
            torch.save({"args": self.stock_config("teacher")[0], "model": weights}, path)
            return load_ctranslate2(
                Teacher(self.teacher.model, str(path)),
                folder,
                self.device,
                precision,
                translator_class=TranslatorApart if torch.get_num_threads() > 1 else None,
            )

    def _with_ctranslate2(
        self, translator: Any, beam: int, lengths: dict[tuple[int, ...], int], sources: Sentences
    ) -> list[list[int]]:
        forced = {}
        if self.at_base:
            steps = 1 + round(sum(lengths[tuple(source)] for source in sources) / len(sources))
            forced = {"min_decoding_length": steps, "max_decoding_length": steps}
        tokens = [[self.vocabulary.symbols[token] for token in source] for source in sources]
        results = translator.translate_batch(tokens, beam_size=beam, **forced)
        return [self.vocabulary.encode(result.hypotheses[0]) for result in results]

    def our_system(self, name: str, row: Ours) -> System:
        model, options = self.our_model(row.path), DecodingOptions(**row.options)
        teacher = None
        methods = (
            ["gap_logits", "deletion_logits"] if model.kind == "levenshtein" else ["plan_logits"]
        )
        heads = [(model, method) for method in (*methods, "word_logits")]
        if options.fertility_decoding == "npd":
            # Its own, or rows of two precisions would keep replacing each other's packed weights.
            teacher = Teacher(self.teacher.model, "teacher")
        generator = make_generator([model], options, [False] * len(self.vocabulary), teacher)
        drafter = self.our_system(name, row.drafter) if row.drafter else None

        def translate(sources: Sentences) -> list[list[int]]:
            sides = [sources, drafter.translate(sources)] if drafter else [sources]
            return [ranked[0].tokens for ranked in generator.generate([*map(Request, *sides)])]

        return System(name, translate, heads + (drafter.heads if drafter else []), is_ours=True)
