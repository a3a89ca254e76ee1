"""The Python interface: text in, text out."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import torch

from . import checkpoints
from .batching import by_length
from .devices import choose_device
from .errors import NatlevError
from .generators import Generator, Hypothesis, Request, make_generator
from .options import DecodingOptions
from .progress import progress
from .results import Step, Translation
from .store.folder import MODEL_FILE, Folder
from .teacher import Teacher
from .text.reader import MAX_LINE_CHARACTERS, clean

logger = logging.getLogger(__name__)

PLACEHOLDER = "[_]"
# Padded tokens in a batch, so that a few long sentences cannot exhaust memory.
_MAX_BATCH_TOKENS = 16_384

Terms = Sequence[Sequence[str] | None]


@dataclass
class _Input:
    source: str
    draft: str
    terms: list[str]
    request: Request
    unknown: list[str]
    """The text of each negative id: -1 is the first."""
    too_long: bool


class Translator:
    """Translates with a folder from `natlev export`. Make one with `Translator.load`."""

    def __init__(
        self, folder: Folder, generator: Generator[Any], drafter: "Translator | None" = None
    ) -> None:
        self.folder, self.generator, self.drafter = folder, generator, drafter

    @classmethod
    def load(
        cls,
        model: str | Path | Sequence[str | Path],
        *,
        device: str | torch.device | None = None,
        fp16: bool = False,
        teacher: str | Path | None = None,
        draft_model: "str | Path | Translator | None" = None,
        **options: Any,
    ) -> "Translator":
        """`model` is a folder, or for an ensemble a list of them or `A:B`.

        `teacher` is a fairseq checkpoint that ranks the candidates. `draft_model` writes the drafts
        that this model edits; it gets the options that are only for fertility models. `options` are
        the fields of `fairseq_natlev.options.DecodingOptions`.
        """
        known = {option.name: option.metadata["only"] for option in fields(DecodingOptions)}
        for name in options.keys() - known.keys():
            raise NatlevError(f"unknown option {name}; the options are {', '.join(known)}")
        target, folders = choose_device(device), _open_folders(model)
        if fp16 and target.type != "cuda":
            raise NatlevError("--fp16 needs a GPU")
        if isinstance(draft_model, str | Path):
            theirs = {name: options.pop(name) for name in [*options] if known[name] == "fertility"}
            theirs["int8"] = options.get("int8", False)
            if theirs.get("fertility_decoding") == "npd":
                theirs |= {"teacher": teacher, "seed": options.get("seed", DecodingOptions.seed)}
            draft_model = cls.load(draft_model, device=target, fp16=fp16, **theirs)
        decoding, folder = DecodingOptions(**options), folders[0]
        dtype = torch.float16 if fp16 else torch.float32
        models = [
            checkpoints.load_model([f.path / MODEL_FILE], f).to(target, dtype) for f in folders
        ]
        if draft_model is not None and models[0].kind != "levenshtein":
            raise NatlevError("--draft-model needs a Levenshtein model to edit the drafts")
        generator = make_generator(
            models,
            decoding,
            [folder.pipelines[1].continues(symbol) for symbol in folder.vocabularies[1].symbols],
            Teacher.load(teacher, folder) if teacher is not None else None,
        )
        return cls(folder, generator, draft_model)

    def translate(
        self,
        sentences: Sequence[str],
        drafts: Sequence[str | None] | None = None,
        terms: Terms | None = None,
        batch_size: int = 64,
        show_progress: bool = False,
    ) -> list[str]:
        """One translation for each sentence. `terms` holds a list of terms for each sentence."""
        results = self.translate_detailed(
            sentences, drafts, terms, batch_size, steps=False, show_progress=show_progress
        )
        for number, result in enumerate(results, 1):
            if result.too_long:
                logger.warning("sentence %d is too long for the model; it is left empty", number)
        return [result.text for result in results]

    def translate_detailed(
        self,
        sentences: Sequence[str],
        drafts: Sequence[str | None] | None = None,
        terms: Terms | None = None,
        batch_size: int = 64,
        steps: bool = True,
        show_progress: bool = False,
    ) -> list[Translation]:
        """Like `translate`, with scores, iterations, limits, steps and other candidates."""
        _check_arguments(sentences, drafts, terms, batch_size)
        if (drafts is not None or terms is not None) and self.kind != "levenshtein":
            raise NatlevError("drafts and terms need a Levenshtein model")
        if self.drafter is not None:
            if drafts is not None:
                raise NatlevError("give drafts or a draft model, not both")
            drafted = self.drafter.translate_detailed(sentences, batch_size=batch_size, steps=False)
            drafts = [result.text for result in drafted]
        nothing = [None] * len(sentences)
        inputs = list(map(self._encode, sentences, drafts or nothing, terms or nothing))
        results: dict[int, Translation] = {}
        lengths = [max(len(item.request.source), len(item.request.draft)) + 1 for item in inputs]
        batches = by_length(lengths, _MAX_BATCH_TOKENS, batch_size)
        for rows in progress("translating", batches, unit="batches") if show_progress else batches:
            ranked = self.generator.generate([inputs[row].request for row in rows], steps)
            for row, hypotheses in zip(rows, ranked, strict=True):
                best, *others = (self._decode(inputs[row], found) for found in hypotheses)
                results[row] = replace(best, alternatives=tuple(others)) if others else best
        return [results[row] for row in range(len(inputs))]

    @property
    def kind(self) -> str:
        """Either "levenshtein" or "fertility"."""
        return str(self.generator.models[0].kind)

    def _encode(self, source: str, draft: str | None, terms: Sequence[str] | None) -> _Input:
        draft, terms = draft or "", terms or ()
        if max(len(source), len(draft), sum(map(len, terms))) > MAX_LINE_CHARACTERS:
            return _Input("", "", [], Request([]), [], too_long=True)
        source, draft, terms = clean(source), clean(draft), [*filter(None, map(clean, terms))]
        (source_text, target_text), vocabularies = self.folder.pipelines, self.folder.vocabularies
        unknown: dict[str, int] = {}

        def ids(line: str) -> list[int]:
            return [
                vocabularies[1].ids.get(token) or unknown.setdefault(token, -1 - len(unknown))
                for token in target_text.encode(line)
            ]

        request = Request(vocabularies[0].encode(source_text.encode(source)))
        if draft or terms:
            request.draft, request.terms = ids(draft), [ids(term) for term in terms]
            request.glued_unknowns = frozenset(
                i for t, i in unknown.items() if target_text.continues(t)
            )
        too_long = not self.generator.fits(request)
        return _Input(
            source, draft, terms, Request([]) if too_long else request, [*unknown], too_long
        )

    def _decode(self, item: _Input, found: Hypothesis) -> Translation:
        source_symbols, symbols = (vocabulary.symbols for vocabulary in self.folder.vocabularies)

        def spell(ids: Sequence[int]) -> tuple[str, ...]:
            return tuple(
                item.unknown[-1 - i] if i < 0 else symbols[i] if i < len(symbols) else PLACEHOLDER
                for i in ids
            )

        if found.tokens and found.tokens == item.request.draft:
            text = item.draft
        else:
            typed = [*item.terms, *item.draft.split()]
            text = self.folder.pipelines[1].decode(spell(found.tokens), typed)
        steps = tuple(
            Step(
                iteration,
                action,
                tuple(source_symbols[i] for i in ids) if action == "fertility" else spell(ids),
                tuple(marks),
            )
            for iteration, action, ids, marks in found.steps
        )
        limits = (found.converged, found.hit_length_limit, item.too_long)
        return Translation(item.source, text, found.score, found.iterations, *limits, steps)


def _open_folders(model: str | Path | Sequence[str | Path]) -> list[Folder]:
    if isinstance(model, str | Path):
        model = [model] if Path(model).exists() else str(model).split(":")
    for path in model:
        if not Path(path, MODEL_FILE).is_file():
            raise NatlevError(f"{path}: is not a model folder; make one with `natlev export`")
    first, *others = folders = [Folder(path) for path in model]
    for other in others:
        if [v.symbols for v in other.vocabularies] != [v.symbols for v in first.vocabularies]:
            raise NatlevError(f"{other.path}: has another dictionary than {first.path}")
    return folders


def _check_arguments(sentences: Any, drafts: Any, terms: Any, batch_size: int) -> None:
    if batch_size < 1:
        raise NatlevError(f"batch_size must be at least 1, not {batch_size}")
    for name, values in (("sentences", sentences), ("drafts", drafts), ("terms", terms)):
        if isinstance(values, str | bytes):
            raise TypeError(f"{name} must be a list with an entry for each sentence, not a string")
        if values is not None and len(values) != len(sentences):
            raise NatlevError(f"there are {len(sentences)} sentences but {len(values)} {name}")
    if not all(isinstance(sentence, str) for sentence in sentences):
        raise TypeError("every sentence must be a string")
    if any(isinstance(entry, str) for entry in terms or ()):
        raise TypeError("terms must hold a list of terms for each sentence, not a string")
