"""The version of every stored format, and the JSON record that carries it."""

import json
from pathlib import Path
from typing import Any

from ..errors import NatlevError

# Raise a number only together with a migration and a frozen sample in tests/frozen.
VERSIONS = {"data": 1, "fertilities": 1, "checkpoint": 1, "model": 1}
RECORD = "natlev.json"
CHECKPOINT_KEY = "natlev_format"  # in a checkpoint's task_state


def check_version(kind: str, version: Any, path: str | Path) -> None:
    if not isinstance(version, int) or version < 1:
        raise NatlevError(f"{path}: damaged: its {kind} format version is {version!r}")
    if version > VERSIONS[kind]:
        raise NatlevError(
            f"{path}: {kind} format version {version} is newer than this release reads "
            f"({VERSIONS[kind]}); upgrade fairseq_natlev"
        )


def check_checkpoint_version(state: dict[str, Any], path: str | Path) -> None:
    task_state = state.get("task_state") or {}
    if CHECKPOINT_KEY in task_state:
        check_version("checkpoint", task_state[CHECKPOINT_KEY], path)


def write_record(folder: Path, kind: str, content: dict[str, Any]) -> None:
    record = {**content, "format": kind, "version": VERSIONS[kind]}
    (folder / RECORD).write_text(json.dumps(record, indent=2, sort_keys=True) + "\n", "utf-8")


def read_record(folder: Path) -> dict[str, Any]:
    """The folder's record, or an empty one if it has none."""
    path = folder / RECORD
    if not path.exists():
        return {}
    try:
        record = json.loads(path.read_bytes())
        kind, version = record["format"], record["version"]
        VERSIONS[kind]
    except (ValueError, KeyError, TypeError):
        raise NatlevError(f"{path}: damaged, or not written by natlev") from None
    check_version(kind, version, path)
    return dict(record)
