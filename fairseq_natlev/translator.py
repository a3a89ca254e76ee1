"""The released home of `runtime.translator`."""

from .runtime.codec import PLACEHOLDER
from .runtime.translator import Terms, Translator

__all__ = ["PLACEHOLDER", "Terms", "Translator"]
