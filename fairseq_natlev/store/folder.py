"""A data folder or an exported model: its languages, dictionaries and text settings."""

import json
import re
import shutil
from functools import cached_property
from pathlib import Path
from typing import Any

from ..errors import NatlevError
from ..text.languages import base_language
from ..text.settings import CODES, TextSettings, segmented_elsewhere
from ..text.tokenizer import Tokenizer
from .binarized import BinarizedReader, files_of
from .formats import read_record
from .vocabulary import Vocabulary

__all__ = ["CODES", "MEMORY_LANG", "MODEL_FILE", "REFERENCES", "Folder"]

MODEL_FILE = "model.pt"
REFERENCES = "references"
"""In place of a language: the real targets that a distilled folder keeps beside the teacher's."""
MEMORY_LANG = "memory"
"""The side that `prepare --memory-drafts` makes. Training uses it without being told."""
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

    def indexes(self) -> list[tuple[str, ...]]:
        """The split, pair and language of every side."""
        matches = (_INDEX_NAME.fullmatch(entry.name) for entry in sorted(self.path.iterdir()))
        return [match.groups() for match in matches if match]

    def _find_pair(self) -> tuple[str, str]:
        if "source_lang" in self.record and "target_lang" in self.record:
            return self.record["source_lang"], self.record["target_lang"]
        pairs = {
            (language, pair[len(language) + 1 :])
            for _, pair, language in self.indexes()
            if pair.startswith(f"{language}-")
        }
        if len(pairs) != 1:
            cause = "holds several language pairs; pass -s and -t" if pairs else "holds no data"
            raise NatlevError(f"{self.path}: {cause}")
        return pairs.pop()

    @property
    def pair(self) -> str:
        return f"{self.source_lang}-{self.target_lang}"

    @property
    def languages(self) -> tuple[str, str]:
        return self.source_lang, self.target_lang

    @property
    def base_languages(self) -> tuple[str, ...]:
        return tuple(map(base_language, self.languages))

    def splits(self) -> list[str]:
        return list(dict.fromkeys(s for s, _, _ in self.indexes() if self.has(s, self.source_lang)))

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
        source, target = map(self.dictionary_path, self.languages)
        first = Vocabulary.read(source)
        if target.is_file() and target.read_bytes() == source.read_bytes():
            return first, first
        return first, Vocabulary.read(target)

    @cached_property
    def text_settings(self) -> TextSettings:
        return TextSettings.read(self.path, self.record)

    @cached_property
    def pipelines(self) -> tuple[Tokenizer, Tokenizer]:
        symbols = [vocabulary.symbols for vocabulary in self.vocabularies]
        # A dictionary without capitals was made from lower-cased text, whatever the record says.
        lowercase = [vocabulary.is_lowercase for vocabulary in self.vocabularies]
        return self.text_settings.tokenizers(self.languages, symbols, lowercase)

    @cached_property
    def joiners(self) -> tuple[Tokenizer, ...]:
        """Like `pipelines`, but they also join subwords that the text came with."""
        if self.text_settings.has_subwords:
            return self.pipelines
        sides = zip(self.languages, self.vocabularies, self.pipelines, strict=True)
        return tuple(segmented_elsewhere(name, v.symbols) or own for name, v, own in sides)

    def as_text(self, ids: list[int], side: int = 1) -> str:
        symbols = self.vocabularies[side].symbols
        return self.joiners[side].join([symbols[token] for token in ids])

    def respelled_path(self, split: str) -> Path:
        """Where `prepare` keeps, by line number, the references that their tokens do not spell."""
        return self.path / f"{split}.{self.pair}.{REFERENCES}.json"

    @property
    def dropped_path(self) -> Path:
        """Where `prepare` lists the training lines that it dropped, counted from 0."""
        return self.path / f"train.{self.pair}.dropped.json"

    def references(self, split: str) -> list[str]:
        """A valid or test split's targets, as they were given."""
        side = self.read(split, self.target_lang)[0]
        lines = [self.as_text(ids) for block in side.blocks(10_000) for ids in block.sentences()]
        if self.respelled_path(split).exists():
            for number, line in json.loads(self.respelled_path(split).read_bytes()).items():
                lines[int(number)] = line
        return lines

    def knows_references(self, split: str) -> bool:
        """Whether `references` is exact. Older and plain folders hold only the tokens."""
        return bool(self.record.get("splits", {}).get(split, {}).get("exact_references"))

    def inexact_bleu(self, split: str) -> str:
        return (
            f"{self.path} holds only the tokens of {split}'s references, so this BLEU may differ "
            "from sacrebleu's on the raw text"
        )

    def copy_text_settings(
        self, destination: Path, settings: TextSettings | None = None
    ) -> dict[str, Any]:
        """Copies the dictionaries, writes the subwords, and returns the record's entries."""
        for language in self.languages:
            path = self.dictionary_path(language)
            shutil.copyfile(path, destination / path.name)
        languages = {"source_lang": self.source_lang, "target_lang": self.target_lang}
        return languages | (settings or self.text_settings).write(destination)
