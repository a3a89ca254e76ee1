"""Our generators behind the interface that fairseq-generate and fairseq-interactive call."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from fairseq.token_generation_constraints import unpack_constraints
from torch import Tensor

from ..backends.base import Scorer
from ..backends.caching import CachingBackend
from ..corpus.tables import cached_tables
from ..formats.data_folder import DataFolder
from ..formats.folder import Folder
from ..formats.model_folder import ModelFolder
from ..formats.tables import Tables
from ..generators import Generator, Request, WordBoundaries, make_generator
from ..generators.base import Hypothesis, TokenStep
from ..messages import NatlevError
from ..modules.network import unpad
from ..options import (
    TEXT_OPTIONS,
    DecodingOptions,
    Use,
    check_given,
    for_decoding,
    overriding,
)
from ..options.tuning import best_options
from ..symbols import BOS, EOS, PAD, UNK
from ..translator.loading import carried_teacher
from .spelling import Spelling

logger = logging.getLogger(__name__)


@dataclass
class FairseqGenerator:
    generator: Generator
    wants_history: bool = False
    wants_constraints: bool = False
    spelling: Spelling | None = None
    wants_links: bool = False
    eos = EOS
    symbols_to_strip_from_output = frozenset({BOS, EOS})

    def generate(
        self,
        models: Any,
        sample: dict[str, Any],
        prefix_tokens: Tensor | None = None,
        constraints: Tensor | None = None,
    ) -> list[list[dict[str, Any]]]:
        if self.wants_constraints and constraints is None:
            raise NatlevError("--constraints works in fairseq-interactive, which can read them")
        requests = [Request(source) for source in unpad(sample["net_input"]["src_tokens"])]
        if "draft" in sample:
            for request, draft in zip(requests, unpad(sample["draft"]), strict=True):
                request.draft = draft
                request.whole_words = True
            for request, row in zip(requests, sample["id"].tolist(), strict=True):
                if self.spelling is not None:
                    self.spelling.mark_unknown(request, sample["split"], row)
        if prefix_tokens is not None:
            for request, prefix in zip(requests, prefix_tokens.tolist(), strict=True):
                request.prefix = [token for token in prefix if token != PAD]
        if constraints is not None:
            for request, packed in zip(requests, constraints.cpu(), strict=True):
                terms = (term.tolist() for term in unpack_constraints(packed))
                request.terms = [[max(token, UNK) for token in term] for term in terms]
                if any(UNK in term for term in request.terms):
                    logger.warning(
                        "a constraint is not in the dictionary; `natlev translate` keeps such"
                    )
        for row, request in enumerate(requests):
            if not self.generator.fits(request):
                name = f"sentence {int(sample['id'][row])}" if "id" in sample else "a sentence"
                logger.warning("%s is too long for the model; its output is left empty", name)
        results = self.generator.generate(requests, self.wants_history)
        if self.wants_history and any(best.tokens and not best.steps for best, *_ in results):
            raise NatlevError(
                "--retain-iter-history needs steps, which this generator does not keep"
            )
        return [
            [self._as_dictionary(request, hypothesis) for hypothesis in ranked]
            for request, ranked in zip(requests, results, strict=True)
        ]

    def _as_dictionary(self, request: Request, hypothesis: Hypothesis) -> dict[str, Any]:
        tokens = self.spelling.tokens(request, hypothesis) if self.spelling else hypothesis.tokens
        links = [(hypothesis.copies[slot], n) for n, slot in enumerate(hypothesis.slots)]
        if self.wants_links and len(links) != len(hypothesis.tokens):
            raise NatlevError(
                "--print-alignment needs the fertility pass's own text: --verify never"
            )
        # Made outside inference mode, because fairseq divides the scores in place.
        return {
            "tokens": torch.tensor([*tokens, EOS]),
            "score": hypothesis.score,
            "positional_scores": torch.tensor(hypothesis.token_scores),
            "steps": max(0, hypothesis.iterations - 1),  # as in fairseq: those after the first
            "alignment": links if self.wants_links else None,
            "attention": None,
            "history": [{"tokens": self._after(step)} for step in hypothesis.steps],
        }

    def _after(self, step: TokenStep) -> Tensor:
        """The target sequence after a step. Placeholders show as <unk>, as in stock fairseq."""
        marked = list(zip(step.tokens, step.marks, strict=True))
        tokens: Sequence[int] = step.tokens
        if step.action == "delete":
            tokens = [token for token, deleted in marked if not deleted]
        elif step.action == "insert":
            tokens = [UNK if new else token for token, new in marked]
        elif step.action == "fertility":
            tokens = [UNK] * sum(step.marks)
        return torch.tensor([*map(abs, tokens), EOS])


_CALIBRATION_LINES = 128
_BLANK_PENALTIES = [step / 2 for step in range(-4, 21)]
_USUAL_BLANK_PENALTY = 2.0


def build_generator(
    models: Sequence[Any],
    given: Mapping[str, Any],
    seed: int,
    folder: Folder,
    export: ModelFolder | None,
    teacher: Scorer | None,
    calibrates: bool = True,
) -> Generator:
    """`export` is the model whose `model.pt` the first of `models` is, if it is one."""
    info = models[0].info
    device = models[0].device
    stored = {} if export is None else _usable_settings(export, given, device.type)
    options = for_decoding(stored, {**given, "seed": seed})
    tables = Tables() if export is None else export.tables
    if (options.search or options.shortlist) and not tables and isinstance(folder, DataFolder):
        tables = cached_tables(folder)
    carried = None if export is None else carried_teacher(export, models[0])
    boundaries = WordBoundaries.of((export or folder).joiners[1], folder.symbols[1])
    generator = make_generator(models, options, boundaries, teacher, tables, carried)
    has_known_words = "known_words" in tables
    use = Use(info, options, has_known_words=has_known_words, names_read=generator.names_read())
    check_given(given, use._replace(verifies=generator.verifier is not None))
    name = "first_pass_penalty" if info.kind == "levenshtein" else "eos_penalty"
    writes_too_little = export is None and info.spare_slots and use.makes_a_fertility_pass
    if calibrates and writes_too_little and name not in given:
        options = replace(options, **{name: _blank_penalty(generator, name, folder)})
        logger.info("for the right length, decoding with %s", options.as_flags())
        generator = make_generator([generator.backend], options, boundaries, teacher, tables)
    return generator


def _usable_settings(export: ModelFolder, given: Mapping[str, Any], device: str) -> dict[str, Any]:
    stored = export.manifest.decoding
    unusable = stored.keys() & TEXT_OPTIONS
    unusable |= {"int8"} if device != "cpu" else set()
    usable = {name: value for name, value in stored.items() if name not in unusable}
    applied = overriding({n: v for n, v in usable.items() if n not in given}, {})
    unused = sorted(unusable & stored.keys()) + ["its drafter"] * export.manifest.drafter
    logger.info(
        "settings stored in %s: using %s; overridden by flags: %s; only for natlev translate: %s",
        export.path,
        applied.as_flags() or "none",
        ", ".join(sorted(usable.keys() & given.keys())) or "none",
        ", ".join(unused) or "none",
    )
    return usable


def _blank_penalty(generator: Generator, name: str, folder: Folder) -> Any:
    """A pass with CTC writes too little. This penalty gives valid the length of its references."""
    if not (isinstance(folder, DataFolder) and folder.has("valid", folder.target_lang)):
        return _USUAL_BLANK_PENALTY
    sources, references = (s.block(0, _CALIBRATION_LINES).sentences() for s in folder.read("valid"))
    backend = CachingBackend(generator.backend)

    def count_words(sentences: Sequence[list[int]]) -> int:
        return sum(len(folder.as_text(ids).split()) for ids in sentences)

    def merit(options: DecodingOptions) -> tuple[int, float]:
        trial = make_generator([backend], options, generator.boundaries, None, generator.tables)
        found = [ranked[0].tokens for ranked in trial.generate(list(map(Request, sources)))]
        surplus = count_words(found) - count_words(references)
        # Where a step changes nothing, tuning must still go on towards the right length.
        return -abs(surplus), -surplus * getattr(options, name)

    plain = {"nbest": 1, "candidates": 1, "fertility_decoding": "argmax"}
    start = overriding(generator.options.changed(), plain | {name: _USUAL_BLANK_PENALTY})
    ranked = best_options(start, lambda n, _: _BLANK_PENALTIES if n == name else (), merit, True)
    return getattr(ranked[0], name)
