"""Writing splits into a data folder that may already hold others."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from ..errors import NatlevError
from ..text import settings
from .binarized import files_of
from .data_folder import WORD_LIST, DataFolder
from .destinations import new_folder, was_interrupted, write_manifest
from .manifests import MANIFEST, DataManifest, kind_of

_SPLIT_FILE = re.compile(r"[^./]+\.[^./]+-[^./]+\.[^./]+\.(bin|idx|json|jsonl)")
_TEXT_FILE = re.compile(rf"{'|'.join([MANIFEST, WORD_LIST, *settings.FILES])}|dict\.[^/]+\.txt")


@contextmanager
def new_data_folder(path: Path, overwrite: bool) -> Iterator[Path]:
    """A scratch folder to fill, with a manifest. Splits that the block does not write stay."""
    is_data = path.is_dir() and (kind_of(path) == "data" or was_interrupted(path))
    kept: list[str] = []

    def is_ours(name: str) -> object:
        return is_data and (_SPLIT_FILE.fullmatch(name) or _TEXT_FILE.fullmatch(name))

    def stays(name: str) -> bool:
        # Beside plain fairseq's data, the codes are the user's own.
        is_users = name in settings.FILES and not (path / MANIFEST).exists()
        return is_users or name.split(".")[0] in ("dict", *kept)

    with new_folder(path, overwrite, "data", is_ours, stays) as scratch:
        yield scratch
        if is_data:
            new = DataFolder(scratch)
            old = DataFolder(path, *new.languages)
            kept += _kept_splits(old, new)
            if kept:
                write_manifest(scratch, _merged(old.manifest, new.manifest, kept))


def _kept_splits(old: DataFolder, new: DataFolder) -> list[str]:
    """Raises if they would not fit the new dictionaries."""
    for _, pair, _ in old.indexes():
        if pair != new.pair:
            raise NatlevError(f"{old.path}: holds {pair} data; give {new.pair} a folder of its own")
    others = (split for split in old.splits() if split not in new.splits())
    kept = [s for s in others if files_of(old.prefix(s, old.source_lang))[0].exists()]
    if not kept:
        return kept
    if old.symbols != new.symbols or (not old.is_plain and old.text_settings != new.text_settings):
        raise NatlevError(
            f"{old.path}: its {' and '.join(kept)} data would no longer fit the dictionary or the "
            "subwords; reuse those (--srcdict), prepare every split, or choose another folder"
        )
    return kept


def _merged(old: DataManifest, new: DataManifest, kept: list[str]) -> DataManifest:
    if "train" in kept:
        new = replace(new, max_length=old.max_length, distilled=old.distilled)
    splits = {name: facts for name, facts in old.splits.items() if name in kept}
    return replace(new, draft_lang=new.draft_lang or old.draft_lang, splits=splits | new.splits)
