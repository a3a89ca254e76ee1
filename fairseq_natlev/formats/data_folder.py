"""A data folder: binarised splits, as fairseq reads them."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from ..messages import NatlevError
from ..text import settings
from .binarized import BinarizedReader, files_of
from .destinations import new_folder, was_interrupted, write_manifest
from .folder import Folder
from .manifests import MANIFEST, DataManifest, kind_of, read_manifest

REFERENCES = "references"
"""In place of a language: the real targets that a distilled folder keeps beside the teacher's."""
TARGET_TEXT = "target-text"
"""In place of a language: text in the target language, which need not translate the sources."""
WORD_LIST = "words.txt"
"""The words of the model that the folder's vocabulary came from."""
MEMORY_LANG = "memory"
"""The side that `prepare --memory-drafts` makes. Training uses it without being told."""
FIRST_PASS_LANG = "first-pass"
"""The side that `distill --post-edit` makes: a student's drafts."""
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

    def unknown_drafts_path(self, split: str) -> Path:
        """Where `prepare` keeps, by line number, the tokens of drafts that are unknown."""
        return self.path / f"{split}.{self.pair}.{self.manifest.draft_lang}.json"

    def unknown_in_drafts(self, split: str) -> dict[int, list[str]]:
        if not self.unknown_drafts_path(split).exists():
            return {}
        stored = json.loads(self.unknown_drafts_path(split).read_bytes())
        return {int(number): tokens for number, tokens in stored.items()}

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


_SPLIT_FILE = re.compile(r"[^./]+\.[^./]+-[^./]+\.[^./]+\.(bin|idx|json|jsonl)")
_TEXT_FILE = re.compile(rf"{'|'.join([MANIFEST, WORD_LIST, *settings.FILES])}|dict\.[^/]+\.txt")


@contextmanager
def new_data_folder(path: Path, overwrite: bool) -> Iterator[Path]:
    """A scratch folder to fill, with a manifest. Splits that the block does not write stay."""
    is_data = path.is_dir() and (kind_of(path) == "data" or was_interrupted(path))
    kept: list[str] = []

    def is_ours(name: str) -> object:
        return is_data and (_SPLIT_FILE.fullmatch(name) or _TEXT_FILE.fullmatch(name))

    def stays(name: str) -> bool:
        # Beside plain fairseq's data, the codes are the user's own.
        is_users = name in settings.FILES and not (path / MANIFEST).exists()
        return is_users or name.split(".")[0] in ("dict", *kept)

    with new_folder(path, overwrite, "data", is_ours, stays) as scratch:
        yield scratch
        if is_data:
            new = DataFolder(scratch)
            old = DataFolder(path, *new.languages)
            kept += _kept_splits(old, new)
            if kept:
                write_manifest(scratch, _merged(old.manifest, new.manifest, kept))


def _kept_splits(old: DataFolder, new: DataFolder) -> list[str]:
    """Raises if they would not fit the new dictionaries."""
    for _, pair, _ in old.indexes():
        if pair != new.pair:
            raise NatlevError(f"{old.path}: holds {pair} data; give {new.pair} a folder of its own")
    others = (split for split in old.splits() if split not in new.splits())
    kept = [s for s in others if files_of(old.prefix(s, old.source_lang))[0].exists()]
    if not kept:
        return kept
    if old.symbols != new.symbols or (not old.is_plain and old.text_settings != new.text_settings):
        raise NatlevError(
            f"{old.path}: its {' and '.join(kept)} data would no longer fit the dictionary or the "
            "subwords; reuse those (--srcdict), prepare every split, or choose another folder"
        )
    return kept


def _merged(old: DataManifest, new: DataManifest, kept: list[str]) -> DataManifest:
    if "train" in kept:
        new = replace(new, max_length=old.max_length, distilled=old.distilled)
    splits = {name: facts for name, facts in old.splits.items() if name in kept}
    return replace(new, draft_lang=new.draft_lang or old.draft_lang, splits=splits | new.splits)
