"""A data folder: binarised splits, as fairseq reads them."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from ..errors import NatlevError
from .binarized import BinarizedReader, files_of
from .folder import Folder
from .manifests import DataManifest, read_manifest

REFERENCES = "references"
"""In place of a language: the real targets that a distilled folder keeps beside the teacher's."""
TARGET_TEXT = "target-text"
"""In place of a language: text in the target language, which need not translate the sources."""
WORD_LIST = "words.txt"
"""The words of the model that the folder's vocabulary came from."""
MEMORY_LANG = "memory"
"""The side that `prepare --memory-drafts` makes. Training uses it without being told."""
_INDEX_NAME = re.compile(r"([^.]+)\.([^.]+)\.([^.]+)\.idx")  # split, pair, language
_BLOCK = 10_000


class DataFolder(Folder):
    """Made by `natlev`, or by plain `fairseq-preprocess`, which writes no manifest."""

    manifest: DataManifest

    def __init__(
        self, path: str | Path, source_lang: str | None = None, target_lang: str | None = None
    ) -> None:
        self.path = Path(path)
        if not self.path.is_dir():
            raise NatlevError(f"{path}: no such folder")
        manifest = read_manifest(self.path, DataManifest)
        self.is_plain = manifest is None
        if source_lang is None or target_lang is None:
            pair = (manifest.source_lang, manifest.target_lang) if manifest else self._find_pair()
            flipped = source_lang == pair[1] or target_lang == pair[0]
            source_lang = source_lang or pair[flipped]
            target_lang = target_lang or pair[not flipped]
        manifest = manifest or DataManifest(source_lang=source_lang, target_lang=target_lang)
        manifest = replace(manifest, source_lang=source_lang, target_lang=target_lang)
        super().__init__(self.path, manifest)

    def indexes(self) -> list[tuple[str, ...]]:
        """The split, pair and language of every side."""
        matches = (_INDEX_NAME.fullmatch(entry.name) for entry in sorted(self.path.iterdir()))
        return [match.groups() for match in matches if match]

    def _find_pair(self) -> tuple[str, str]:
        pairs = {
            (language, pair[len(language) + 1 :])
            for _, pair, language in self.indexes()
            if pair.startswith(f"{language}-")
        }
        if len(pairs) == 1:
            return pairs.pop()
        if pairs or any(self.path.glob("dict.*.txt")):
            cause = "holds several language pairs" if pairs else "does not name its languages"
            raise NatlevError(f"{self.path}: {cause}; pass -s and -t")
        raise NatlevError(f"{self.path}: holds no data")

    def splits(self) -> list[str]:
        return list(dict.fromkeys(s for s, _, _ in self.indexes() if self.has(s, self.source_lang)))

    def training_splits(self) -> list[str]:
        """`train` and its numbered parts."""
        return ["train", *(split for split in self.splits() if re.fullmatch(r"train\d+", split))]

    def prefix(self, split: str, language: str) -> Path:
        forward = self.path / f"{split}.{self.pair}.{language}"
        backward = self.path / f"{split}.{self.target_lang}-{self.source_lang}.{language}"
        if files_of(backward)[1].exists() and not files_of(forward)[1].exists():
            return backward
        return forward

    def has(self, split: str, language: str) -> bool:
        return files_of(self.prefix(split, language))[1].exists()

    def read(self, split: str, *languages: str) -> list[BinarizedReader]:
        """Sides of a split, by default source and target, checked to be equally long."""
        sides = [BinarizedReader(self.prefix(split, name)) for name in languages or self.languages]
        if len({len(side) for side in sides}) > 1:
            counts = ", ".join(f"{side.index} has {len(side)}" for side in sides)
            raise NatlevError(f"unequal sentence counts: {counts}")
        return sides

    def texts(self, split: str, language: str, side: int = 1) -> Iterator[str]:
        """What a side's tokens spell."""
        for block in self.read(split, language)[0].blocks(_BLOCK):
            yield from (self.as_text(ids, side) for ids in block.sentences())

    def respelled_path(self, split: str) -> Path:
        """Where `prepare` keeps, by line number, the references that their tokens do not spell."""
        return self.path / f"{split}.{self.pair}.{REFERENCES}.json"

    def respelled_sources_path(self, split: str) -> Path:
        """The same for sources, as a line of JSON for each: its number and its text."""
        return self.path / f"{split}.{self.pair}.{self.source_lang}.jsonl"

    @property
    def dropped_path(self) -> Path:
        """Where `prepare` lists the training lines that it dropped, counted from 0."""
        return self.path / f"train.{self.pair}.dropped.json"

    def sources(self, split: str) -> Iterator[str]:
        """A split's sources as they were given, as far as the folder knows."""
        respelled = self._respelled_sources(split)
        number, text = next(respelled)
        for place, spelled in enumerate(self.texts(split, self.source_lang, side=0)):
            yield text if place == number else spelled
            if place == number:
                number, text = next(respelled)

    def _respelled_sources(self, split: str) -> Iterator[tuple[int, str]]:
        if self.respelled_sources_path(split).exists():
            with self.respelled_sources_path(split).open("rb") as lines:
                yield from map(json.loads, lines)
        yield -1, ""

    def references(self, split: str) -> list[str]:
        """A valid or test split's targets, as they were given."""
        lines = list(self.texts(split, self.target_lang))
        if self.respelled_path(split).exists():
            for number, line in json.loads(self.respelled_path(split).read_bytes()).items():
                lines[int(number)] = line
        return lines

    def knows_references(self, split: str) -> bool:
        """Whether `references` is exact. Older and plain folders hold only the tokens."""
        return split in self.manifest.splits and self.manifest.splits[split].exact_references

    def inexact_bleu(self, split: str) -> str:
        return (
            f"{self.path} holds only the tokens of {split}'s references, so this BLEU may differ "
            "from sacrebleu's on the raw text"
        )

    @property
    def real_targets(self) -> str | None:
        """The training side with text that people wrote, or else the teacher's, if there is one."""
        sides = (TARGET_TEXT, REFERENCES, self.target_lang)
        return next((side for side in sides if self.has("train", side)), None)

    def real_text(self) -> Iterator[str]:
        if self.real_targets is not None:
            yield from self.texts("train", self.real_targets)
        elif self.has("valid", self.target_lang):
            yield from self.references("valid")
