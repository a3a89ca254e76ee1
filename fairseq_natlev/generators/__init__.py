"""Decoding, written once for all back ends: each paper's, with our extensions mixed in."""

from collections.abc import Sequence
from typing import Any

from ..backends import torch_side
from ..backends.base import Backend, Scorer, Teacher
from ..backends.ensemble import together
from ..formats.tables import Tables
from ..messages import NatlevError, flag
from ..options import GENERATOR_OPTIONS, PLUGIN_OPTIONS, GeneratorOptions
from .base import Generator, Hypothesis, Request
from .boundaries import WordBoundaries
from .extensions.ctc import SpareSlotDecoding
from .extensions.first_guess import FirstGuess
from .extensions.ngram_search import PlaceholderSearch, SlotSearch
from .extensions.one_pass import OnePass
from .extensions.shortlist import Shortlisting
from .extensions.terms import Terms
from .extensions.verifying import Verifying

__all__ = [
    "FertilityGenerator",
    "Generator",
    "Hypothesis",
    "LevenshteinGenerator",
    "Request",
    "WordBoundaries",
    "generator_class_of",
    "make_generator",
]


class FertilityGenerator(Verifying, SpareSlotDecoding, SlotSearch, Shortlisting):
    reads = GENERATOR_OPTIONS  # each says in its declaration which model it needs


class LevenshteinGenerator(Verifying, FirstGuess, PlaceholderSearch, OnePass, Terms):
    reads = GENERATOR_OPTIONS
    first_pass_class = FertilityGenerator


def generator_class_of(model: Any) -> type[Generator]:
    """For a torch network or a back end."""
    networks = model.models if isinstance(model, Backend) else [model]
    usual = LevenshteinGenerator if model.info.max_insertions else FertilityGenerator
    return next((network.generator_class for network in networks if network.generator_class), usual)


def make_generator(
    models: Sequence[Any],
    options: GeneratorOptions,
    boundaries: WordBoundaries | None = None,
    teacher: Scorer | None = None,
    tables: Tables | None = None,
    carried: Teacher | None = None,
) -> Generator:
    """Returns the generator for `models`, which are back ends or torch networks.

    Several models are an ensemble. Without `boundaries`, each token counts as a word. `teacher`
    ranks the candidates, and `tables` serve the n-gram search and the shortlist. `carried` is the
    model's own teacher, which verifies lines and ranks in the absence of another. Raises
    NatlevError for an option that these cannot follow.
    """
    backend = together([_as_backend(model, options.int8) for model in models])
    tables = tables or Tables()
    options.check_for(backend.info, "ngrams" in tables)
    boundaries = boundaries or WordBoundaries(backend.info.target_size, lambda token: 0)
    kind = generator_class_of(backend)
    if teacher is not None and "teacher" not in kind.names_read():
        raise NatlevError("this model's generator reads no --teacher or external reranker")
    for name in vars(options).keys() & PLUGIN_OPTIONS.keys():
        if not issubclass(kind.options_class, PLUGIN_OPTIONS[name]):
            raise NatlevError(f"{flag(name)} needs a model of the plugin that adds it")
    options = kind.options_class(**options.changed())
    teacher = teacher or (carried if options.ranks_candidates else None)
    if options.fertility_decoding == "npd" and teacher is None:
        raise NatlevError("--fertility-decoding npd needs a --teacher to choose the winner")
    generator = kind(backend, options, boundaries, teacher, tables)
    generator.carried = carried
    if (options.verify == "always" or options.verify_margin) and generator.verifier is None:
        name = "--verify always" if options.verify == "always" else "--verify-margin"
        if options.ranks_candidates:
            raise NatlevError(f"{name} cannot go with candidates, which the teacher ranks")
        if options.verify != "never":
            raise NatlevError(
                f"{name} needs a model that carries its teacher; see `natlev export --teacher`"
            )
    return generator


def _as_backend(model: Any, int8: bool) -> Backend:
    if isinstance(model, Backend):
        return model
    return torch_side("a torch network").torch_backend(model, int8)
