"""Writing splits into a data folder that may already hold others."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..errors import NatlevError
from ..text import settings
from .atomic import new_folder
from .binarized import files_of
from .folder import Folder
from .formats import kind_of, write_record


@contextmanager
def new_data_folder(path: Path, overwrite: bool) -> Iterator[tuple[Path, dict[str, Any]]]:
    """A scratch folder and a record to fill. Splits that the block does not write stay."""
    record: dict[str, Any] = {}
    replaced: list[str] = []

    def outdated(name: str) -> bool:
        return name in settings.FILES or name.startswith(tuple(replaced))

    with new_folder(path, overwrite, "data", outdated) as scratch:
        yield scratch, record
        write_record(scratch, "data", record)
        if path.is_dir() and kind_of(path) == "data":
            new = Folder(scratch)
            old = Folder(path, *new.languages)
            kept = _kept_splits(old, new)
            replaced += [f"{s}.{pair}." for s, pair, _ in old.indexes() if s not in kept]
            if kept:
                write_record(scratch, "data", _merged(old.record, record, kept))


def _kept_splits(old: Folder, new: Folder) -> list[str]:
    """Raises if they would not fit the new dictionaries."""
    for _, pair, _ in old.indexes():
        if pair != new.pair:
            raise NatlevError(f"{old.path}: holds {pair} data; give {new.pair} a folder of its own")
    others = (split for split in old.splits() if split not in new.splits())
    kept = [s for s in others if files_of(old.prefix(s, old.source_lang))[0].exists()]
    if not kept:
        return kept
    same_symbols = [v.symbols for v in old.vocabularies] == [v.symbols for v in new.vocabularies]
    if not same_symbols or (old.record and old.text_settings != new.text_settings):
        raise NatlevError(
            f"{old.path}: its {' and '.join(kept)} data would no longer fit the dictionary or the "
            "subwords; reuse those (--srcdict), prepare every split, or choose another folder"
        )
    return kept


def _merged(old: dict[str, Any], new: dict[str, Any], kept: list[str]) -> dict[str, Any]:
    splits = {name: facts for name, facts in old.get("splits", {}).items() if name in kept}
    record = new | old if "train" in kept else dict(new)
    record["draft_lang"] = new.get("draft_lang") or old.get("draft_lang")
    return record | {"splits": splits | new["splits"]}
