"""Several source texts as one data folder, for a teacher to translate."""

import heapq
import itertools
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ..formats.data_folder import DataFolder
from ..text.settings import CODES, PIECES
from .prepare import PrepareSettings, lines_with_text, prepare


def prepare_mixed(
    settings: PrepareSettings, sources: Sequence[Path], target_text: Path | None, destdir: Path
) -> None:
    """Like the folder that `settings` made, but it trains on `sources` and has no targets."""
    data, encoding = settings.destdir, settings.encodings[0]
    settings = replace(settings, destdir=destdir, target_text=target_text)
    if settings.bpe_merges:
        settings.bpe_codes, settings.bpe_merges = data / CODES, None
    if settings.sentencepiece_size:
        settings.sentencepiece_model, settings.sentencepiece_size = data / PIECES, None
    if not settings.vocabulary_from:
        settings.srcdict = DataFolder(data).dictionary_path(settings.source_lang)
    with tempfile.TemporaryDirectory() as scratch:
        settings.trainpref = f"{scratch}/train"
        lines = itertools.islice(_mixed(sources, encoding), settings.max_pairs)
        path = Path(f"{settings.trainpref}.{settings.source_lang}")
        with path.open("w", encoding=encoding or "utf-8") as stream:
            stream.writelines(f"{line}\n" for line in lines)
        prepare(settings)


def _mixed(paths: Sequence[Path], encoding: str | None) -> Iterator[str]:
    """Any start of it has as many characters from each text, until one of them ends."""

    def counted(path: Path) -> Iterator[tuple[int, str]]:
        total = 0
        for line in lines_with_text(path, encoding):
            yield total, line
            total += len(line)

    return (line for _, line in heapq.merge(*map(counted, paths)))
