"""Several source texts as one data folder, for a teacher to translate."""

import heapq
import itertools
import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ..corpus.prepare import PrepareSettings, lines_with_text, prepare
from ..formats.data_folder import DataFolder
from ..formats.destinations import remove
from ..localization.files.entries import ending_of
from ..localization.files.reading import READERS
from ..messages import NatlevError, note
from ..text.reader import read_lines
from ..text.settings import CODES, PIECES, TARGET_CODES
from .altering import NewWords, with_new_words
from .splicing import spliced

_FIRST_LINES = 200


def prepare_mixed(
    settings: PrepareSettings,
    sources: Sequence[Path],
    target_text: Path | None,
    new_words: float,
    splices: float,
    destdir: Path,
) -> None:
    """Like the folder that `settings` made, but it trains on `sources` and has no targets.

    The share `new_words` of the first text's lines get words that the texts hardly use. For each
    line, `splices` more are made by splicing.
    """
    data = settings.destdir
    encoding = settings.encodings[0]
    settings = replace(settings, destdir=destdir, target_text=target_text)
    if settings.bpe_merges:
        settings.bpe_codes = data / CODES
        settings.bpe_merges = None
    if settings.sentencepiece_size:
        settings.sentencepiece_model = data / PIECES
        settings.sentencepiece_size = None
    if not settings.vocabulary_from:
        settings.srcdict = DataFolder(data).dictionary_path(settings.source_lang)
    if settings.separate_bpe:
        settings.target_bpe_codes = data / TARGET_CODES
        settings.separate_bpe = False
        settings.tgtdict = DataFolder(data).dictionary_path(settings.target_lang)
    for extra in sources[1:]:
        _check_holds_sources(extra, encoding)
    texts = [lines_with_text(path, encoding) for path in sources]
    if new_words:
        words = NewWords(_mixed([lines_with_text(p, encoding) for p in sources]), _words(data))
        texts[0] = _with_new_words(texts[0], words, new_words)
    lines = itertools.islice(_mixed(texts), settings.max_pairs)
    # A kill leaves this file beside the folder, where the next run replaces it.
    settings = replace(settings, trainpref=f"{destdir}.sources", max_pairs=None)
    path = Path(f"{settings.trainpref}.{settings.source_lang}")
    remove(path)
    try:
        count = _append(path, lines, encoding)
        if splices:
            more = spliced(lines_with_text(path, encoding), round(splices * count))
            _append(path, more, encoding)
        prepare(settings)
    finally:
        remove(path)


def _check_holds_sources(path: Path, encoding: str | None) -> None:
    """It also counts the lines that are too long to read."""
    lines = itertools.islice(read_lines(path, encoding), _FIRST_LINES)
    texts = [line for line in lines if line and line.strip()]
    is_a_table = 2 * sum("\t" in line.strip() for line in texts) > len(texts)
    is_a_catalogue = any(line.startswith(("msgid ", "<?xml")) for line in texts)
    if ending_of(path) in READERS or is_a_table or is_a_catalogue:
        raise NatlevError(f"{path}: is a catalogue or a table; give its sources, one on each line")
    if next(lines_with_text(path, encoding), None) is None:
        raise NatlevError(f"{path}: holds no text")
    if overlong := sum(line is None for line in read_lines(path, encoding)):
        note(f"{path}: dropped {overlong} overlong lines")


def _append(path: Path, lines: Iterator[str], encoding: str | None) -> int:
    count = 0
    with path.open("a", encoding=encoding or "utf-8") as stream:
        for line in lines:
            stream.write(f"{line}\n")
            count += 1
    return count


def _words(data: Path) -> Iterator[str]:
    """The source's subwords that begin a word."""
    folder = DataFolder(data)
    spellings = map(folder.pipelines[0].spelling, folder.symbols[0])
    return (spelling[1:] for spelling in spellings if spelling.startswith(" "))


def _with_new_words(lines: Iterator[str], words: NewWords, share: float) -> Iterator[str]:
    chance = random.Random(1)
    for line in lines:
        yield with_new_words(line, words, chance) if chance.random() < share else line


def _mixed(texts: Sequence[Iterator[str]]) -> Iterator[str]:
    """Any start of it has as many characters from each text, until one of them ends."""

    def counted(lines: Iterator[str]) -> Iterator[tuple[int, str]]:
        total = 0
        for line in lines:
            yield total, line
            total += len(line)

    return (line for _, line in heapq.merge(*map(counted, texts)))
