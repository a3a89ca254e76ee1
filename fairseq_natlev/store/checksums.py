"""Checksums of a model's files and of its record. They find damage, not forgery."""

import json
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import xxhash

from ..errors import NatlevError

_OWN = "record_checksum"
_ADVICE = "copy or export the model again"


def file_checksum(path: Path) -> str:
    checksum = xxhash.xxh3_64()
    with path.open("rb", buffering=0) as stream:
        while block := stream.read(1 << 20):
            checksum.update(block)
    return checksum.hexdigest()


def _record_checksum(record: Mapping[str, Any]) -> str:
    content = {name: value for name, value in record.items() if name != _OWN}
    return xxhash.xxh3_64_hexdigest(json.dumps(content, sort_keys=True).encode())


def with_checksums(folder: Path, record: Mapping[str, Any], but: str) -> dict[str, Any]:
    """A record that already lists its files keeps that list. A drafter has a record of its own."""
    summed = dict(record)
    if "checksums" not in summed:
        files = (path for path in sorted(folder.rglob("*")) if path.is_file())
        names = (path.relative_to(folder).as_posix() for path in files)
        summed["checksums"] = {
            name: file_checksum(folder / name)
            for name in names
            if name != but and not name.startswith("drafter/")
        }
    return summed | {_OWN: _record_checksum(summed)}


def check_record(record: Mapping[str, Any], path: Path) -> None:
    if record.get(_OWN) != _record_checksum(record):
        raise NatlevError(f"{path}: damaged or edited; {_ADVICE}")


def check_files(folder: Path, record: Mapping[str, Any], optional: tuple[str, ...] = ()) -> None:
    """Files whose names end like one of `optional` may have been left out when shipping."""
    for name, expected in record.get("checksums", {}).items():
        path = folder / name
        if not path.is_file():
            if not name.endswith(optional):
                raise NatlevError(f"{path}: is missing, so the model is damaged; {_ADVICE}")
        elif file_checksum(path) != expected:
            raise NatlevError(f"{path}: damaged: its checksum differs; {_ADVICE}")


@contextmanager
def checking_files(
    folder: Path, record: Mapping[str, Any], optional: tuple[str, ...] = ()
) -> Iterator[None]:
    """Checks in a thread while the block loads the files. Damage explains any error there."""
    with ThreadPoolExecutor(1) as pool:
        checked = pool.submit(check_files, folder, record, optional)
        try:
            yield
        finally:
            checked.result()
