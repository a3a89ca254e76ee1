"""The two tasks. Importing this package registers them with fairseq."""

from .. import register

register()

from .fertility import FertilityTask
from .levenshtein import LevenshteinTask

__all__ = ["FertilityTask", "LevenshteinTask"]
