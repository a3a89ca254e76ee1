"""The doors to what may be missing: compiled modules, extras, and the parts that need torch."""

import importlib
from typing import Any

from .errors import NatlevError

_EXTRAS = {"ctranslate2": "ctranslate2", "transformers": "huggingface"}
_ONLY_IN_THE_FULL_PACKAGE = ("torch", "fairseq", "onnx", "omegaconf", "sacrebleu", "_natlev_cpu")
REBUILD = "rebuild it with `make install`, or `pip install --force-reinstall --no-deps .`"


def require(module: str, purpose: str) -> Any:
    """Imports one of our modules (`.name`) or a library, or says in one line what is lacking."""
    try:
        return importlib.import_module(module, __package__)
    except ModuleNotFoundError as error:
        missing = (error.name or "").partition(".")[0]
        if missing in _EXTRAS:
            advice = f"`pip install {missing}`, as the extra [{_EXTRAS[missing]}] does"
        elif missing in _ONLY_IN_THE_FULL_PACKAGE:
            advice = f"the full fairseq_natlev package; this install has no {missing}"
        else:
            raise
        raise NatlevError(f"{purpose} needs {advice}") from None
    except ImportError:
        if module.startswith("_natlev"):
            compiled(module)
        raise


def compiled(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise NatlevError(f"{name} cannot be loaded ({error}); {REBUILD}") from None
