"""One line of advice where an install lacks an extra, a compiled module, or torch."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..errors import NatlevError

_EXTRAS = {"ctranslate2": "ctranslate2", "transformers": "huggingface"}
_ONLY_IN_THE_FULL_PACKAGE = ("torch", "fairseq", "onnx", "omegaconf", "sacrebleu", "_natlev_cpu")
REBUILD = "rebuild it with `make install`, or `pip install --force-reinstall --no-deps .`"


@contextmanager
def needed_for(purpose: str) -> Iterator[None]:
    """Wraps imports. If one that may be missing fails, it raises NatlevError with the advice."""
    try:
        yield
    except ModuleNotFoundError as error:
        missing = (error.name or "").partition(".")[0]
        if missing in _EXTRAS:
            advice = f"`pip install {missing}`, as the extra [{_EXTRAS[missing]}] does"
        elif missing in _ONLY_IN_THE_FULL_PACKAGE:
            advice = f"the full fairseq_natlev package; this install has no {missing}"
        else:
            raise
        raise NatlevError(f"{purpose} needs {advice}") from None


def compiled(name: str) -> Any:
    try:
        with needed_for("this command"):
            return importlib.import_module(name)
    except ImportError as error:
        raise NatlevError(f"{name} cannot be loaded ({error}); {REBUILD}") from None
