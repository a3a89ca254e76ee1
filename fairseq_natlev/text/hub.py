"""Models on the Hugging Face hub or in its format. Code that comes with one is never run."""

import logging
import os
from pathlib import Path
from typing import Any

from ..errors import NatlevError
from ..utils.optional import needed_for


def _transformers(name: str | Path) -> Any:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    with needed_for(f"{name}, as a Hugging Face model,"):
        import transformers
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    for client in ("httpx", "httpx2"):  # they log each request
        logging.getLogger(client).setLevel(logging.WARNING)
    return transformers


def load_pretrained(loader: str, name: str | Path) -> Any:
    """With one of transformers' Auto classes, such as "AutoConfig"."""
    transformers = _transformers(name)
    try:
        return getattr(transformers, loader).from_pretrained(str(name), trust_remote_code=False)
    except Exception as error:  # the hub, the files and the model each have errors of their own
        cause = " ".join(str(error).split())
        if not Path(name).exists():
            cause = f"no such file or folder, and the Hugging Face hub says: {cause}"
        raise NatlevError(
            f"{name}: cannot be loaded (its own code is never run): {cause[:300]}"
        ) from None


def model_file(name: str | Path, file: str) -> Path:
    """A file of a model's folder, or its cached copy from the hub."""
    cached_file = _transformers(name).utils.cached_file
    try:
        return Path(str(cached_file(str(name), file)))
    except (OSError, ValueError):
        raise NatlevError(f"{name}: has no {file}") from None


def is_hub_model(name: str | Path) -> bool:
    """Whether a teacher's path means such a model, and not a checkpoint or a CTranslate2 folder."""
    path = Path(name)
    return not (path.is_file() or path.suffix == ".pt" or (path / "model.bin").exists())
