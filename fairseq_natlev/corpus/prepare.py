"""`natlev prepare`: parallel text to a fairseq data folder."""

import re
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from ..formats.binarized import BinarizedWriter
from ..formats.data_folder import (
    MEMORY_LANG,
    REFERENCES,
    TARGET_TEXT,
    WORD_LIST,
    DataFolder,
    new_data_folder,
)
from ..formats.destinations import write_manifest
from ..formats.manifests import DataManifest
from ..formats.vocabulary import Vocabulary
from ..localization.files.entries import Reading, ending_of
from ..localization.files.reading import READERS, read_entries
from ..localization.tags import untagged
from ..messages import NatlevError, flag, note
from ..text import pieces
from ..text.bpe import learn_merges
from ..text.reader import clean, read_lines
from ..text.settings import TextSettings
from .borrowed import Borrowed, borrow
from .split import MemoryDrafts, Split

DEFAULT_MERGES = 10_000
DEFAULT_MAX_LENGTH = 1023  # with </s>, the models' default of 1,024 positions
_ENDINGS = ("", ".gz", ".xz", ".bz2", ".zst")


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
    sentencepiece_size: int | None = None
    sentencepiece_model: Path | None = None
    tgtdict: Path | None = None
    target_bpe_codes: Path | None = None
    lowercase: bool = False
    memory_drafts: bool = False
    vocabulary_from: str | None = None
    target_text: Path | None = None
    max_pairs: int | None = None
    columns: str | None = None
    separate_bpe: bool = False
    takes_last_pairs: bool = False
    """Whether `max_pairs` counts from the end."""

    @property
    def languages(self) -> list[str]:
        """Those that have files."""
        return [self.source_lang, self.target_lang, *filter(None, [self.draft_lang])]

    @property
    def prefixes(self) -> dict[str, str]:
        given = {"train": self.trainpref, "valid": self.validpref, "test": self.testpref}
        return {split: prefix for split, prefix in given.items() if prefix is not None}

    @property
    def uses_pieces(self) -> bool:
        return bool(self.sentencepiece_size or self.sentencepiece_model or self.vocabulary_from)

    @property
    def learns_bpe(self) -> bool:
        return self.bpe_codes is None and self.bpe != "none" and not self.uses_pieces

    @property
    def learns_from_pairs(self) -> bool:
        has_dictionary = self.srcdict or self.vocabulary_from or self.sentencepiece_model
        learns = self.learns_bpe or self.sentencepiece_size or self.memory_drafts
        return bool(learns or not has_dictionary)

    @property
    def encodings(self) -> list[str | None]:
        """For each language. `zh=gbk` names one for that side alone."""
        language, _, name = (self.encoding or "").rpartition("=")
        if language not in ("", *self.languages):
            raise NatlevError(f"--encoding {self.encoding}: {language} is none of the languages")
        return [(name or None) if language in ("", side) else None for side in self.languages]

    def check(self) -> None:
        if len({*self.languages} - {REFERENCES, TARGET_TEXT}) < len(self.languages):
            raise NatlevError(f"-s, -t and --draft-lang must differ, also from {REFERENCES!r}")
        for language in self.languages:
            if not re.fullmatch(r"[\w-]+", language):
                raise NatlevError(f"{language!r} is no language code: use letters, digits, _ or -")
        if self.trainpref is None and (
            not self.prefixes or self.learns_from_pairs or self.target_text
        ):
            raise NatlevError("pass --trainpref, or another split with --srcdict and its BPE")
        if self.srcdict and self.learns_bpe and self.bpe_merges is None:
            raise NatlevError(
                "--srcdict needs the subwords that it was made with: --bpe-codes, "
                "--sentencepiece-model or --bpe none"
            )
        if self.target_bpe_codes and not self.bpe_codes:
            raise NatlevError("--target-bpe-codes needs --bpe-codes for the source")
        if self.separate_bpe and (not self.learns_bpe or self.srcdict):
            raise NatlevError("--separate-bpe learns BPE and dictionaries, so it takes no others")
        if self.tgtdict and not self.srcdict:
            raise NatlevError("--tgtdict needs --srcdict")
        if self.tokenizer and self.uses_pieces:
            raise NatlevError("SentencePiece reads raw text, so it takes no --tokenizer")
        for one, other in (("memory_drafts", "draft_lang"), ("vocabulary_from", "srcdict")):
            if getattr(self, one) and getattr(self, other):
                raise NatlevError(f"{flag(one)} cannot be used with {flag(other)}")


class _Files(NamedTuple):
    paths: list[Path]
    encodings: Sequence[str | None]


def prepare(settings: PrepareSettings) -> None:
    """Writes `settings.destdir`. Raises NatlevError for bad input, and then changes nothing."""
    settings.check()
    with tempfile.TemporaryDirectory() as scratch:
        _prepare(settings, {split: _files(settings, split, scratch) for split in settings.prefixes})


def _prepare(settings: PrepareSettings, inputs: dict[str, _Files]) -> None:
    text, vocabularies, words = _given(settings, inputs)
    symbols = [vocabulary.symbols for vocabulary in vocabularies] or [[], []]
    draft_lang = MEMORY_LANG if settings.memory_drafts else settings.draft_lang
    sides = [*settings.languages[:2], *filter(None, [draft_lang])]
    with new_data_folder(settings.destdir, settings.overwrite) as path, ExitStack() as stack:
        drafts = None
        if settings.memory_drafts:
            drafts = MemoryDrafts(*inputs["train"])
        splits = {}
        for name, files in inputs.items():
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=path)))
            splits[name] = Split(name, scratch, settings.max_length, settings.max_pairs)
            tokenizers = text.tokenizers(sides, symbols)
            splits[name].tokenize(*files, tokenizers, drafts, settings.takes_last_pairs)
        text = _with_learned_subwords(text, settings, splits)
        for split in splits.values():
            split.segment(text.tokenizers(sides, symbols))
        vocabularies = vocabularies or _count_vocabularies(text, splits.get("train"))
        for language, vocabulary in zip(sides, vocabularies, strict=False):
            vocabulary.write(path / f"dict.{language}.txt")
        manifest = DataManifest(
            source_lang=settings.source_lang,
            target_lang=settings.target_lang,
            draft_lang=draft_lang,
            has_change_marks=settings.memory_drafts,
            max_length=settings.max_length,
            **text.write(path),
        )
        write_manifest(path, manifest)
        folder = DataFolder(path)
        manifest.splits = {name: split.binarize(folder, sides) for name, split in splits.items()}
        write_manifest(path, manifest)
        if settings.target_text is not None:
            with BinarizedWriter(
                folder.prefix("train", TARGET_TEXT), len(vocabularies[1])
            ) as writer:
                for line in lines_with_text(settings.target_text, settings.encodings[1]):
                    writer.add(folder.as_ids(line))
        if words:
            (path / WORD_LIST).write_text("".join(f"{word}\n" for word in words), "utf-8")
    note(f"wrote {settings.destdir}: {len(vocabularies[1])} dictionary entries")


def find_text(prefix: str, language: str) -> Path | None:
    names = (Path(f"{prefix}.{language}{ending}") for ending in _ENDINGS)
    return next(filter(Path.exists, names), None)


def find_texts(prefix: str, languages: Sequence[str], may_lack_target: bool) -> list[Path]:
    """The file of each language, perhaps compressed. Raises NatlevError if one is missing."""
    found = [find_text(prefix, language) for language in languages]
    if may_lack_target and found[1:] == [None]:
        found.pop()
    for language, path in zip(languages, found, strict=False):
        if path is None:
            raise NatlevError(f"{prefix}.{language}: no such file, nor a compressed one")
    return list(filter(None, found))


def _files(settings: PrepareSettings, split: str, scratch: str) -> _Files:
    prefix = settings.prefixes[split]
    languages = settings.languages
    is_bilingual = Path(prefix).is_dir() or (Path(prefix).exists() and ending_of(prefix) in READERS)
    if is_bilingual and find_text(prefix, settings.source_lang) is None:
        return _Files(_as_lines(settings, prefix, Path(scratch, split)), [None, None])
    may_lack_target = split == "train" and not settings.learns_from_pairs
    return _Files(find_texts(prefix, languages, may_lack_target), settings.encodings)


def _as_lines(settings: PrepareSettings, name: str, scratch: Path) -> list[Path]:
    """A bilingual file's pairs as a file for each side, without their inline codes."""
    if settings.draft_lang:
        raise NatlevError(f"--draft-lang needs files of lines, but {name} holds only pairs")
    reading = Reading(Path(name), settings.languages, settings.encodings[0], settings.columns)
    paths = [scratch.with_suffix(f".{side}") for side in ("source", "target")]
    with ExitStack() as stack:
        streams = [stack.enter_context(path.open("w", encoding="utf-8")) for path in paths]
        for entry in read_entries(reading):
            for stream, text in zip(streams, entry[:2], strict=True):
                print(untagged(text), file=stream)
    note(f"read {reading}")
    return paths


def lines_with_text(path: Path, encoding: str | None) -> Iterator[str]:
    return filter(None, (clean(line or "") for line in read_lines(path, encoding)))


def _given(settings: PrepareSettings, inputs: dict[str, _Files]) -> Borrowed:
    """The subwords and the two dictionaries, as far as the user gave them."""
    if settings.vocabulary_from:
        targets = [
            (files.paths[1], files.encodings[1]) for files in inputs.values() if files.paths[1:]
        ]
        if settings.target_text is not None:
            targets = [(settings.target_text, settings.encodings[1])]
        lines = (line for target in targets[:1] for line in lines_with_text(*target))
        borrowed = borrow(settings.vocabulary_from, lines)
        lowercase = settings.lowercase or borrowed.text.lowercase
        return borrowed._replace(text=replace(borrowed.text, lowercase=lowercase))
    text = TextSettings(settings.tokenizer, settings.lowercase).with_files(
        settings.bpe_codes, settings.target_bpe_codes, settings.sentencepiece_model
    )
    if settings.srcdict is None:
        return Borrowed(text, [], [])
    dictionaries = (settings.srcdict, settings.tgtdict or settings.srcdict)
    vocabularies = list(map(Vocabulary.read, dictionaries))
    text.check_fits(vocabularies[0].symbols, settings.srcdict)
    return Borrowed(text, vocabularies, [])


def _with_learned_subwords(
    text: TextSettings, settings: PrepareSettings, splits: dict[str, Split]
) -> TextSettings:
    if settings.sentencepiece_size:
        model = pieces.learn_model(splits["train"].sentences(), settings.sentencepiece_size)
        return replace(text, pieces=model)
    if settings.learns_bpe:
        counts = splits["train"].counts
        merges = settings.bpe_merges or DEFAULT_MERGES
        if settings.separate_bpe:
            source, target = (learn_merges(side, merges) for side in counts)
            return replace(text, merges=source, target_merges=target)
        return replace(text, merges=learn_merges(sum(counts, Counter()), merges))
    return text


def _count_vocabularies(text: TextSettings, train: Split | None) -> list[Vocabulary]:
    """One for both sides, unless the target has codes of its own."""
    sides = train.counts if train else [Counter()]
    if text.target_merges is not None:
        return [Vocabulary.from_counts(side) for side in sides]
    counts = dict(sum(sides, Counter()))
    if text.pieces is not None:  # also those that training lacks, so that any text can be read
        counts = dict.fromkeys(pieces.PieceTokenizer(text.pieces).pieces(), 0) | counts
    return [Vocabulary.from_counts(counts)] * 2
