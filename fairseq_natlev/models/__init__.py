"""The two models. Importing this package registers them and their sizes with fairseq."""

from .. import register

register()

from .base import NatlevModel, register_with_sizes
from .fertility import FertilityModel
from .levenshtein import LevenshteinModel

__all__ = ["FertilityModel", "LevenshteinModel", "NatlevModel", "register_with_sizes"]
