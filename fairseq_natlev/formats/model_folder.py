"""An exported model. It is untrusted input: its paths and sizes are checked before use."""

import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from ..messages import NatlevError
from ..text import settings
from .data_folder import DataFolder
from .destinations import NameTest, was_interrupted
from .folder import Folder, split_paths
from .manifests import MANIFEST, ModelManifest, kind_of, read_manifest
from .model_files import Buffer, ModelFiles, private_copy
from .tables import FOLDER as TABLES
from .tables import NAMES as TABLE_NAMES
from .tables import Tables

MODEL_FILE = "model.pt"
GRAPHS = "onnx"
MOMENTS = "moments.pt"
DRAFTER = "drafter"
TEACHER = "teacher"
"""The subfolders of a model that carries those."""
_FILES = "|".join([MANIFEST, MODEL_FILE, MOMENTS, *settings.FILES])
_PART = re.compile(
    rf"({DRAFTER}/|{TEACHER}/)*({_FILES}|dict\.[^/]+\.txt"
    rf"|{GRAPHS}/[\w-]+\.((float32|int8)\.onnx|weights)|{TABLES}/({'|'.join(TABLE_NAMES)})\.npy)"
)

Paths = str | Path | Sequence[str | Path]


class ModelFolder(Folder):
    """It keeps the text that it has at opening, whatever is written to its path later."""

    manifest: ModelManifest

    def __init__(self, path: str | Path) -> None:
        path = Path(path)
        if was_interrupted(path):
            raise NatlevError(
                f"{path}: `natlev upgrade` or `natlev export` was interrupted while writing it; "
                "run that command again"
            )
        if kind_of(path) != "model" and not (path / MODEL_FILE).is_file():
            raise NatlevError(f"{path}: is not a model folder; make one with `natlev export`")
        manifest = read_manifest(path, ModelManifest)
        if manifest is None:
            raise NatlevError(f"{path / MANIFEST}: is missing; make the model with `natlev export`")
        super().__init__(path, manifest)
        # A device or a pipe in a file's place could be read for ever.
        for file in [*path.glob("dict.*.txt"), *(path / name for name in settings.FILES)]:
            if file.exists() and not file.is_file():
                raise NatlevError(f"{file}: damaged: it is not a file")
        self.files = ModelFiles(path, manifest.checksums)
        self.pipelines  # noqa: B018 - these read the dictionaries and the subwords
        if read_manifest(path, ModelManifest) != manifest:
            raise NatlevError(f"{path}: was replaced while it was being loaded; try again")

    def weights(self, name: str = MODEL_FILE) -> Buffer:
        return self.files.take(name) if self.manifest.checksums else private_copy(self.path / name)

    @cached_property
    def tables(self) -> Tables:
        files = {name: f"{TABLES}/{name}.npy" for name in TABLE_NAMES}
        present = {name: self.files[file] for name, file in files.items() if file in self.files}
        return Tables.parse(present, self.sizes, self.path / TABLES)


def parts_of_model(path: Path) -> NameTest:
    """What an export may replace at `path`: nothing, unless an export made that folder."""
    is_model = (path / MANIFEST).exists() or was_interrupted(path)
    return lambda name: is_model and _PART.fullmatch(name)


def open_folder(path: str | Path, source_lang: str | None, target_lang: str | None) -> Folder:
    """A data folder or a model, for what needs only their dictionaries and text settings."""
    if kind_of(Path(path)) == "model" or was_interrupted(Path(path)):
        return ModelFolder(path)
    return DataFolder(path, source_lang, target_lang)


def open_ensemble(models: Paths) -> list[ModelFolder]:
    paths = split_paths(str(models)) if isinstance(models, str | Path) else models
    first, *others = folders = [ModelFolder(path) for path in paths]
    for other in others:
        check_same_pair(first, other)
        if other.symbols != first.symbols:
            raise NatlevError(f"{other.path}: has another dictionary than {first.path}")
    return folders


def check_same_pair(folder: Folder, other: Folder) -> None:
    if folder.base_languages != other.base_languages:
        raise NatlevError(f"{other.path}: is for {other.pair}, but {folder.path} for {folder.pair}")


def export_of(checkpoint: str | Path) -> ModelFolder | None:
    """The exported model whose `model.pt` this is, if it is one."""
    path = Path(checkpoint)
    return (
        ModelFolder(path.parent)
        if path.name == MODEL_FILE and kind_of(path.parent) == "model"
        else None
    )
