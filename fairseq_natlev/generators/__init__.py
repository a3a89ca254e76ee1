"""Decoding. Sequences live on the host as lists; the device only runs decoder passes."""

from collections.abc import Sequence
from typing import Any

from ..errors import NatlevError
from ..options import DecodingOptions
from ..teacher import Teacher
from .base import Generator, Hypothesis, Request
from .fertility import FertilityGenerator
from .levenshtein import LevenshteinGenerator

__all__ = ["Generator", "Hypothesis", "Request", "make_generator"]

_GENERATORS = {"levenshtein": LevenshteinGenerator, "fertility": FertilityGenerator}


def make_generator(
    models: Sequence[Any],
    options: DecodingOptions,
    continuations: Sequence[bool],
    teacher: Teacher | None = None,
) -> Generator:
    """`continuations` says of each target token whether the next one is glued to it."""
    kinds = {model.kind for model in models}
    if len(kinds) != 1:
        raise NatlevError("an ensemble needs models of one kind")
    options.check_for(models[0].kind)
    return _GENERATORS[models[0].kind](models, options, continuations, teacher)
