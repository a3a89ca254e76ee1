"""The losses. Importing this package registers them with fairseq."""

from ..registration import register

register()

from .base import NatlevCriterion
from .fertility import FertilityCriterion, FertilityFinetuneCriterion
from .levenshtein import LevenshteinCriterion

__all__ = [
    "FertilityCriterion",
    "FertilityFinetuneCriterion",
    "LevenshteinCriterion",
    "NatlevCriterion",
]
