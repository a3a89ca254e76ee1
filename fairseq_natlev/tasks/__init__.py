"""The two tasks. Importing this package registers them with fairseq."""

from .fertility import FertilityTask
from .levenshtein import LevenshteinTask

__all__ = ["FertilityTask", "LevenshteinTask"]
