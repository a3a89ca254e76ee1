"""Decoding, written once for all back ends: each paper's, and the parts that we hand it."""

from collections.abc import Sequence
from typing import Any

from ..backends import torch_side
from ..backends.base import Backend, Scorer, Teacher
from ..backends.ensemble import together
from ..formats.tables import Tables
from ..messages import NatlevError, flag
from ..options import PLUGIN_OPTIONS, VERIFIER, GeneratorOptions
from .assembly import Assembly
from .base import Generator, Hypothesis, Request, names_read_by
from .boundaries import WordBoundaries
from .extensions.doubt import Doubting
from .extensions.one_pass import OnePassGenerator
from .extensions.verifying import Verifying
from .fertility import FertilityGenerator
from .levenshtein import LevenshteinGenerator

__all__ = [
    "FertilityGenerator",
    "Generator",
    "Hypothesis",
    "LevenshteinGenerator",
    "OnePassGenerator",
    "Request",
    "WordBoundaries",
    "backend_of",
    "generator_class_of",
    "make_generator",
    "names_read_by",
]


def generator_class_of(model: Any) -> type[Generator]:
    """For a torch network or a back end."""
    networks = model.models if isinstance(model, Backend) else [model]
    own: type[Generator] | None
    own = next((network.generator_class for network in networks if network.generator_class), None)
    if model.info.edits_in_one_pass:
        if own and not issubclass(own, OnePassGenerator):
            raise NatlevError("the generator of a one-pass editor must subclass OnePassGenerator")
        return own or OnePassGenerator
    return own or (LevenshteinGenerator if model.info.max_insertions else FertilityGenerator)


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
    backend = backend_of(models, options.int8)
    tables = tables or Tables()
    options.check_for(backend.info, "ngrams" in tables)
    boundaries = boundaries or WordBoundaries(backend.info.target_size, lambda token: 0)
    kind = generator_class_of(backend)
    if teacher is not None and "teacher" not in names_read_by(kind):
        raise NatlevError("this model's generator reads no --teacher or external reranker")
    for name in vars(options).keys() & PLUGIN_OPTIONS.keys():
        if not issubclass(kind.options_class, PLUGIN_OPTIONS[name]):
            raise NatlevError(f"{flag(name)} needs a model of the plugin that adds it")
    options = kind.options_class(**options.changed())
    teacher = teacher or (carried if options.ranks_candidates else None)
    if options.fertility_decoding == "npd" and teacher is None:
        raise NatlevError("--fertility-decoding npd needs a --teacher to choose the winner")
    # A teacher that ranks candidates has had its say already.
    can_verify = carried is not None and carried.can_verify and not options.ranks_candidates
    verifier = carried if can_verify and options.verify != "never" else None
    if options.verify_margin and options.verify != "never" and verifier is None:
        raise NatlevError(f"--verify-margin needs {VERIFIER}")
    only_drafts = verifier is not None and options.verify == "always" and not options.verify_margin
    generator = Assembly(backend, options, boundaries, teacher, tables, only_drafts).build(kind)
    if verifier is not None:
        return Verifying(generator, verifier)
    return Doubting(generator) if "known_words" in tables else generator


def backend_of(models: Sequence[Any], int8: bool) -> Backend:
    def as_backend(model: Any) -> Backend:
        if isinstance(model, Backend):
            return model
        return torch_side("a torch network").torch_backend(model, int8)

    return together(list(map(as_backend, models)))
