"""What runs a network for a generator: ONNX Runtime or torch."""

import importlib
from typing import Any

from ..messages import needed_for


def torch_side(purpose: str) -> Any:
    """The module `torch_loading`. The light wheel has no torch, so this is the only way to it."""
    with needed_for(purpose):
        return importlib.import_module(".torch_loading", __name__)
