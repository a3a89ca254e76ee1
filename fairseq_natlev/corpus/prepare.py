"""`natlev prepare`: parallel text to a fairseq data folder."""

import re
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import NatlevError
from ..progress import note, progress
from ..store.atomic import new_folder
from ..store.binarized import BinarizedWriter
from ..store.folder import CODES
from ..store.formats import write_record
from ..store.vocabulary import Vocabulary
from ..symbols import UNK
from ..text.bpe import Merges, Segmenter, learn_merges, read_merges, write_merges
from ..text.pipeline import TextPipeline
from ..text.reader import clean, overlong_error, read_parallel

DEFAULT_MERGES = 10_000
DEFAULT_MAX_LENGTH = 1023  # with </s>, the models' default of 1,024 positions

Row = list[list[str]]
"""The source, the target and perhaps the draft, as words or tokens."""


@dataclass
class PrepareSettings:
    source_lang: str
    target_lang: str
    destdir: Path
    trainpref: str | None = None
    validpref: str | None = None
    testpref: str | None = None
    bpe_merges: int | None = None
    bpe_codes: Path | None = None
    bpe: str | None = None
    srcdict: Path | None = None
    tokenizer: str | None = None
    draft_lang: str | None = None
    max_length: int = DEFAULT_MAX_LENGTH
    encoding: str | None = None
    overwrite: bool = False

    @property
    def languages(self) -> list[str]:
        return [self.source_lang, self.target_lang, *filter(None, [self.draft_lang])]

    @property
    def prefixes(self) -> dict[str, str]:
        given = {"train": self.trainpref, "valid": self.validpref, "test": self.testpref}
        return {split: prefix for split, prefix in given.items() if prefix is not None}

    @property
    def learns_bpe(self) -> bool:
        return self.bpe_codes is None and self.bpe != "none"

    def check(self) -> None:
        if len(set(self.languages)) < len(self.languages):
            raise NatlevError("-s, -t and --draft-lang must differ")
        for language in self.languages:
            if not re.fullmatch(r"[\w-]+", language):
                raise NatlevError(f"{language!r} is no language code: use letters, digits, _ or -")
        if not self.prefixes or (self.trainpref is None and (self.learns_bpe or not self.srcdict)):
            raise NatlevError("pass --trainpref, or another split with --srcdict and its BPE")
        if self.srcdict and self.learns_bpe and self.bpe_merges is None:
            raise NatlevError("--srcdict needs the BPE it was made with: --bpe-codes or --bpe none")

    def pipelines(self, segmenter: Segmenter | None) -> list[TextPipeline]:
        source = TextPipeline(self.source_lang, self.tokenizer, segmenter)
        target = TextPipeline(self.target_lang, self.tokenizer, segmenter)
        return [source, target, target][: len(self.languages)]


def prepare(settings: PrepareSettings) -> None:
    settings.check()
    paths = {
        split: [_find_text(prefix, language) for language in settings.languages]
        for split, prefix in settings.prefixes.items()
    }
    merges = read_merges(settings.bpe_codes) if settings.bpe_codes else None
    vocabulary = Vocabulary.read(settings.srcdict) if settings.srcdict else None
    with new_folder(settings.destdir, settings.overwrite) as folder, ExitStack() as stack:
        splits = {
            name: _Split(
                name, stack.enter_context(tempfile.TemporaryDirectory(dir=folder)), settings
            )
            for name in paths
        }
        for name, split in splits.items():
            split.tokenize(paths[name])
        if settings.learns_bpe:
            merges = learn_merges(splits["train"].counts, settings.bpe_merges or DEFAULT_MERGES)
        segmenter = _write_codes(merges, folder)
        for split in splits.values():
            split.segment(segmenter)
        vocabulary = vocabulary or Vocabulary.from_counts(splits["train"].counts)
        for language in settings.languages[:2]:
            vocabulary.write(folder / f"dict.{language}.txt")
        record = {
            "source_lang": settings.source_lang,
            "target_lang": settings.target_lang,
            "draft_lang": settings.draft_lang,
            "tokenizer": settings.tokenizer,
            "bpe": merges is not None,
            "max_length": settings.max_length,
            "splits": {name: split.binarize(vocabulary, folder) for name, split in splits.items()},
        }
        write_record(folder, "data", record)
    note(f"wrote {settings.destdir}: {len(vocabulary)} dictionary entries")


def _find_text(prefix: str, language: str) -> Path:
    plain, zipped = Path(f"{prefix}.{language}"), Path(f"{prefix}.{language}.gz")
    if not plain.exists() and not zipped.exists():
        raise NatlevError(f"{plain}: no such file, nor {zipped.name}")
    return plain if plain.exists() else zipped


def _write_codes(merges: Merges | None, folder: Path) -> Segmenter | None:
    if merges is None:
        return None
    write_merges(merges, folder / CODES)
    return Segmenter(merges)


class _Split:
    """One split on its way through three passes, kept on disk between them."""

    def __init__(self, name: str, scratch: str, settings: PrepareSettings) -> None:
        self.name, self.settings = name, settings
        self.words, self.tokens = Path(scratch, "words"), Path(scratch, "tokens")
        self.size = 0
        self.counts: Counter[str] = Counter()
        self.dropped: Counter[str] = Counter()

    def tokenize(self, paths: list[Path]) -> None:
        self._store(self._tokenized(paths), self.words)
        if self.size == 0:
            raise NatlevError(f"{paths[0]}: holds no usable sentence pair")

    def segment(self, segmenter: Segmenter | None) -> None:
        self._store(self._segmented(segmenter), self.tokens)
        if self.size == 0:
            raise NatlevError(f"every pair is over --max-length {self.settings.max_length}")

    def binarize(self, vocabulary: Vocabulary, folder: Path) -> dict[str, Any]:
        languages = self.settings.languages
        stem = f"{self.name}.{languages[0]}-{languages[1]}"
        tokens = unknown = 0
        with ExitStack() as stack:
            writers = [
                stack.enter_context(BinarizedWriter(folder / f"{stem}.{language}", len(vocabulary)))
                for language in languages
            ]
            for row in self._load(self.tokens, "binarising"):
                for writer, side in zip(writers, row, strict=True):
                    ids = vocabulary.encode(side)
                    writer.add(ids)
                    tokens, unknown = tokens + len(ids), unknown + ids.count(UNK)
        drops = "".join(f"; dropped {count} {reason}" for reason, count in self.dropped.items())
        note(
            f"{self.name}: {self.size} pairs, {unknown / max(tokens, 1):.2%} unknown tokens{drops}"
        )
        return {"pairs": self.size, "tokens": tokens, "unknown": unknown, "dropped": self.dropped}

    def _tokenized(self, paths: list[Path]) -> Iterator[Row]:
        pipelines = self.settings.pipelines(None)
        rows = progress(f"reading {self.name}", read_parallel(paths, self.settings.encoding))
        for number, lines in enumerate(rows, 1):
            if None in lines:
                if self.name != "train":
                    raise overlong_error(paths[lines.index(None)], number)
                self.dropped["overlong"] += 1
                continue
            row = [p.tokenize(clean(line)) for p, line in zip(pipelines, lines, strict=True)]
            if self.name == "train" and not (row[0] and row[1]):
                self.dropped["empty"] += 1
            else:
                yield row

    def _segmented(self, segmenter: Segmenter | None) -> Iterator[Row]:
        pipeline = self.settings.pipelines(segmenter)[0]
        for words in self._load(self.words, "segmenting"):
            row = [pipeline.segment(side) for side in words]
            if self.name == "train" and max(map(len, row)) > self.settings.max_length:
                self.dropped["overlong"] += 1
            else:
                yield row

    def _store(self, rows: Iterator[Row], path: Path) -> None:
        size, counts = 0, Counter[str]()
        with path.open("w", encoding="utf-8") as stream:
            for row in rows:
                stream.write("\t".join(map(" ".join, row)) + "\n")
                counts.update(row[0] + row[1])  # drafts do not change the dictionary
                size += 1
        self.size, self.counts = size, counts

    def _load(self, path: Path, doing: str) -> Iterator[Row]:
        with path.open(encoding="utf-8") as stream:
            for line in progress(f"{doing} {self.name}", stream, self.size):
                yield [side.split() for side in line.split("\t")]
