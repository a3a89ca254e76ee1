"""The released home of `interop.checkpoints`."""

from .interop.checkpoints import architecture, load_model, load_state
from .models import MODELS

__all__ = ["MODELS", "architecture", "load_model", "load_state"]
