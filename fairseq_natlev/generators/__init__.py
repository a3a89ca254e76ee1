"""The two searches. Sequences live on the host as lists, and a back end only runs passes."""

from collections.abc import Sequence
from typing import Any

from ..backends.base import Backend, Scorer
from ..backends.ensemble import together
from ..optional import require
from ..options import DecodingOptions
from ..store.tables import Tables
from .base import Generator, Hypothesis, Request
from .fertility import FertilityGenerator
from .joints import Joints
from .levenshtein import LevenshteinGenerator

__all__ = ["Generator", "Hypothesis", "Joints", "Request", "make_generator"]

_GENERATORS = {"levenshtein": LevenshteinGenerator, "fertility": FertilityGenerator}


def make_generator(
    models: Sequence[Any],
    options: DecodingOptions,
    continuations: Joints | Sequence[bool],
    teacher: Scorer | None = None,
    tables: Tables | None = None,
) -> Generator[Any]:
    """`models` are back ends or torch networks, and several are an ensemble.

    `continuations` may simply say of each target token whether the next one is glued to it.
    """
    members = [
        model
        if isinstance(model, Backend)
        else require(".backends.cuda_graphs", "a torch model").torch_backend(model, options.int8)
        for model in models
    ]
    backend = together(members)
    options.check_for(backend.info.kind)
    if backend.models and hasattr(teacher, "follow"):
        teacher.follow(backend.models[0].device)  # type: ignore[union-attr]
    if not isinstance(continuations, Joints):
        continuations = Joints.of_continuations(continuations)
    return _GENERATORS[backend.info.kind](backend, options, continuations, teacher, tables)
