"""The version of every stored format, and the JSON record that carries it."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..errors import NatlevError
from .checksums import check_record, with_checksums
from .vocabulary import fingerprint, fingerprints

# Raise a number only together with a migration and a frozen sample in tests/frozen.
VERSIONS = {"data": 2, "fertilities": 1, "checkpoint": 1, "model": 2}
RECORD = "natlev.json"
CHECKPOINT_KEY = "natlev_format"  # in a checkpoint's task_state
DICTIONARIES_KEY = "natlev_dictionaries"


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


def task_state(symbols: Sequence[list[str]]) -> dict[str, Any]:
    """What our checkpoints say of their format and of the source and target dictionaries."""
    return {
        CHECKPOINT_KEY: VERSIONS["checkpoint"],
        DICTIONARIES_KEY: list(map(fingerprint, symbols)),
    }


def check_dictionaries(stored: Mapping[str, Any], symbols: Sequence[list[str]], name: str) -> None:
    for theirs, ours in zip(stored.get(DICTIONARIES_KEY, ()), symbols, strict=False):
        if theirs not in fingerprints(ours):
            raise NatlevError(f"{name}: was trained with another dictionary than this folder's")


def write_record(folder: Path, kind: str, content: dict[str, Any]) -> None:
    """Write it last: a model's holds the checksums of the other files."""
    record = {**content, "format": kind, "version": VERSIONS[kind]}
    if kind == "model":
        record = with_checksums(folder, record, but=RECORD)
    scratch = folder / f".natlev.{RECORD}"
    try:
        scratch.write_text(json.dumps(record, indent=2, sort_keys=True) + "\n", "utf-8")
        scratch.replace(folder / RECORD)
    finally:
        scratch.unlink(missing_ok=True)


def kind_of(folder: Path) -> str | None:
    """Which of our formats a folder holds, even if it is damaged or plain fairseq made it."""
    try:
        kind = json.loads((folder / RECORD).read_bytes())["format"]
    except (OSError, ValueError, KeyError, TypeError):
        kind = None
    if kind in ("data", "model", "fertilities"):
        return str(kind)
    return "data" if any(folder.glob("*.*-*.*.idx")) else None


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
    if "checksums" in record or (kind == "model" and version > 1):
        check_record(record, path)
    return dict(record)
