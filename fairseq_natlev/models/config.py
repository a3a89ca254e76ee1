"""What a plugin needs to give its model more flags."""

from ..registration import register

register()

from ..modules.config import setting
from .registered import FertilityConfig, LevenshteinConfig

__all__ = ["FertilityConfig", "LevenshteinConfig", "setting"]
