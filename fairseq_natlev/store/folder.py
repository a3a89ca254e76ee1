"""A data folder or an exported model: its languages, dictionaries and text settings."""

import re
import shutil
from functools import cached_property
from pathlib import Path
from typing import Any

from ..errors import NatlevError
from ..text.bpe import Segmenter, read_merges
from ..text.pipeline import TextPipeline
from .binarized import BinarizedReader, files_of
from .formats import read_record
from .vocabulary import Vocabulary

CODES = "codes"
MODEL_FILE = "model.pt"
_INDEX_NAME = re.compile(r"([^.]+)\.([^.]+)\.([^.]+)\.idx")  # split, pair, language


class Folder:
    """Made by `natlev`, or by plain `fairseq-preprocess` and then without a record."""

    def __init__(
        self, path: str | Path, source_lang: str | None = None, target_lang: str | None = None
    ) -> None:
        self.path = Path(path)
        if not self.path.is_dir():
            raise NatlevError(f"{path}: no such folder")
        self.record = read_record(self.path)
        if source_lang is None or target_lang is None:
            pair = self._find_pair()
            flipped = source_lang == pair[1] or target_lang == pair[0]
            source_lang = source_lang or pair[flipped]
            target_lang = target_lang or pair[not flipped]
        self.source_lang, self.target_lang = source_lang, target_lang

    def _indexes(self) -> list[tuple[str, ...]]:
        matches = (_INDEX_NAME.fullmatch(entry.name) for entry in sorted(self.path.iterdir()))
        return [match.groups() for match in matches if match]

    def _find_pair(self) -> tuple[str, str]:
        if "source_lang" in self.record and "target_lang" in self.record:
            return self.record["source_lang"], self.record["target_lang"]
        pairs = {
            (language, pair[len(language) + 1 :])
            for _, pair, language in self._indexes()
            if pair.startswith(f"{language}-")
        }
        if len(pairs) != 1:
            cause = "holds several language pairs; pass -s and -t" if pairs else "holds no data"
            raise NatlevError(f"{self.path}: {cause}")
        return pairs.pop()

    @property
    def pair(self) -> str:
        return f"{self.source_lang}-{self.target_lang}"

    def splits(self) -> list[str]:
        return list(
            dict.fromkeys(s for s, _, _ in self._indexes() if self.has(s, self.source_lang))
        )

    def prefix(self, split: str, language: str) -> Path:
        forward = self.path / f"{split}.{self.pair}.{language}"
        backward = self.path / f"{split}.{self.target_lang}-{self.source_lang}.{language}"
        return (
            backward
            if files_of(backward)[1].exists() and not files_of(forward)[1].exists()
            else forward
        )

    def has(self, split: str, language: str) -> bool:
        return files_of(self.prefix(split, language))[1].exists()

    def read(self, split: str, *languages: str) -> list[BinarizedReader]:
        """Sides of a split, by default source and target, checked to be equally long."""
        languages = languages or (self.source_lang, self.target_lang)
        sides = [BinarizedReader(self.prefix(split, language)) for language in languages]
        if len({len(side) for side in sides}) > 1:
            counts = ", ".join(f"{side.index} has {len(side)}" for side in sides)
            raise NatlevError(f"unequal sentence counts: {counts}")
        return sides

    def dictionary_path(self, language: str) -> Path:
        return self.path / f"dict.{language}.txt"

    @cached_property
    def vocabularies(self) -> tuple[Vocabulary, Vocabulary]:
        source, target = map(self.dictionary_path, (self.source_lang, self.target_lang))
        return Vocabulary.read(source), Vocabulary.read(target)

    @cached_property
    def pipelines(self) -> tuple[TextPipeline, TextPipeline]:
        segmenter = Segmenter(read_merges(self.path / CODES)) if self.record.get("bpe") else None
        tokenizer = self.record.get("tokenizer")
        return (
            TextPipeline(self.source_lang, tokenizer, segmenter),
            TextPipeline(self.target_lang, tokenizer, segmenter),
        )

    def copy_text_settings(self, destination: Path) -> dict[str, Any]:
        """Copies dictionaries and codes, and returns the record's entries that go with them."""
        for language in (self.source_lang, self.target_lang):
            path = self.dictionary_path(language)
            shutil.copyfile(path, destination / path.name)
        if self.record.get("bpe"):
            shutil.copyfile(self.path / CODES, destination / CODES)
        return {
            "source_lang": self.source_lang,
            "target_lang": self.target_lang,
            "tokenizer": self.record.get("tokenizer"),
            "bpe": bool(self.record.get("bpe")),
        }
