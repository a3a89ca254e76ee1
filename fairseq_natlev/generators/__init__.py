"""The two searches. Sequences live on the host as lists, and a back end only runs passes."""

from collections.abc import Sequence
from typing import Any

from ..backends.base import Backend, Scorer, Teacher
from ..backends.ensemble import together
from ..errors import NatlevError
from ..formats.tables import Tables
from ..options import DecodingOptions
from .base import Generator, Hypothesis, Request
from .boundaries import WordBoundaries
from .fertility import FertilityGenerator
from .levenshtein import LevenshteinGenerator

__all__ = [
    "FertilityGenerator",
    "Generator",
    "Hypothesis",
    "Request",
    "WordBoundaries",
    "make_generator",
]


def make_generator(
    models: Sequence[Any],
    options: DecodingOptions,
    boundaries: WordBoundaries | None = None,
    teacher: Scorer | None = None,
    tables: Tables | None = None,
    carried: Teacher | None = None,
) -> Generator:
    """Returns the search for `models`, which are back ends or torch networks.

    Several models are an ensemble. Without `boundaries`, each token counts as a word. `teacher`
    ranks the candidates, and `tables` serve the n-gram search and the shortlist. `carried` is the
    model's own teacher, which verifies lines and ranks in the absence of another. Raises
    NatlevError for an option that these cannot follow.
    """
    backend = together([_as_backend(model, options.int8) for model in models])
    tables = tables or Tables()
    options.check_for(backend.info, "ngrams" in tables)
    boundaries = boundaries or WordBoundaries(backend.info.target_size, lambda token: 0)
    kind = LevenshteinGenerator if backend.info.max_insertions else FertilityGenerator
    teacher = teacher or (carried if options.ranks_candidates else None)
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
    from ..backends.cuda_graphs import torch_backend

    return torch_backend(model, int8)
