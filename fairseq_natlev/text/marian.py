"""A Marian model's subwords and vocabulary, as our text settings and dictionary."""

import json
from pathlib import Path

from ..errors import NatlevError
from ..optional import require
from ..symbols import CONTROL_SYMBOLS

_FILES = ("source.spm", "target.spm", "vocab.json", "config.json")


def model_folder(name: str | Path) -> Path:
    """A folder, or the cached copy of a model on the Hugging Face hub."""
    folder = Path(name)
    if not folder.is_dir():
        require("transformers", f"{name}, which is no folder,")
        from huggingface_hub import snapshot_download

        try:
            folder = Path(snapshot_download(str(name), allow_patterns=list(_FILES)))
        except (OSError, ValueError) as error:
            raise NatlevError(f"{name}: {str(error).splitlines()[0]}") from None
    for file in _FILES:
        if not (folder / file).is_file():
            raise NatlevError(f"{name}: is not a Marian model: it has no {file}")
    return folder


def read_ids(folder: Path) -> dict[str, int]:
    return dict(json.loads((folder / "vocab.json").read_bytes()))


def symbols_of(folder: Path) -> list[str]:
    ids = read_ids(folder)
    pieces = sorted(ids, key=ids.__getitem__)
    return [piece for piece in pieces if piece not in CONTROL_SYMBOLS and piece.split() == [piece]]
