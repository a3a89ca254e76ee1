"""What data folders and models share: their languages, dictionaries and text settings."""

import os
from functools import cached_property
from pathlib import Path
from typing import Any

from ..text.languages import base_language
from ..text.settings import TextSettings, segmented_elsewhere
from ..text.tokenizer import Tokenizer
from .manifests import TextManifest
from .vocabulary import Vocabulary


class Folder:
    def __init__(self, path: Path, manifest: TextManifest) -> None:
        self.path = path
        self.manifest = manifest
        self.source_lang = manifest.source_lang
        self.target_lang = manifest.target_lang

    @property
    def pair(self) -> str:
        return f"{self.source_lang}-{self.target_lang}"

    @property
    def languages(self) -> tuple[str, str]:
        return self.source_lang, self.target_lang

    @property
    def base_languages(self) -> tuple[str, ...]:
        return tuple(map(base_language, self.languages))

    def dictionary_path(self, language: str) -> Path:
        return self.path / f"dict.{language}.txt"

    @cached_property
    def vocabularies(self) -> tuple[Vocabulary, Vocabulary]:
        source, target = map(self.dictionary_path, self.languages)
        first = Vocabulary.read(source)
        if target.is_file() and target.read_bytes() == source.read_bytes():
            return first, first
        return first, Vocabulary.read(target)

    @property
    def symbols(self) -> list[list[str]]:
        """Of the source's and the target's dictionary."""
        return [vocabulary.symbols for vocabulary in self.vocabularies]

    @property
    def sizes(self) -> tuple[int, int]:
        return len(self.vocabularies[0]), len(self.vocabularies[1])

    @cached_property
    def text_settings(self) -> TextSettings:
        return TextSettings.read(self.path, self.manifest)

    @cached_property
    def pipelines(self) -> tuple[Tokenizer, Tokenizer]:
        # A dictionary without capitals was made from lower-cased text, whatever the manifest says.
        lowercase = [vocabulary.is_lowercase for vocabulary in self.vocabularies]
        return self.text_settings.tokenizers(self.languages, self.symbols, lowercase)

    @cached_property
    def joiners(self) -> tuple[Tokenizer, ...]:
        """Like `pipelines`, but they also join subwords that the text came with."""
        if self.text_settings.has_subwords:
            return self.pipelines
        sides = zip(self.languages, self.symbols, self.pipelines, strict=True)
        return tuple(segmented_elsewhere(name, symbols) or plain for name, symbols, plain in sides)

    def as_ids(self, text: str, side: int = 1) -> list[int]:
        return self.vocabularies[side].encode(self.pipelines[side].encode(text))

    def as_text(self, ids: list[int], side: int = 1) -> str:
        symbols = self.vocabularies[side].symbols
        return self.joiners[side].join([symbols[token] for token in ids])

    def copy_text_settings(
        self, destination: Path, settings: TextSettings | None = None
    ) -> dict[str, Any]:
        """Writes the dictionaries and the subwords. Returns the fields of a `TextManifest`."""
        for language, vocabulary in zip(self.languages, self.vocabularies, strict=True):
            vocabulary.write(destination / self.dictionary_path(language).name)
        languages = {"source_lang": self.source_lang, "target_lang": self.target_lang}
        return languages | (settings or self.text_settings).write(destination)


def split_paths(text: str) -> list[str]:
    """`A:B` is two paths, unless the colon is part of a name that exists."""
    parts = text.split(os.pathsep)
    paths = []
    while parts:
        counts = range(len(parts), 1, -1)
        count = next((n for n in counts if os.path.exists(os.pathsep.join(parts[:n]))), 1)
        paths.append(os.pathsep.join(parts[:count]))
        parts = parts[count:]
    return paths
