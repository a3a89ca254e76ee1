"""`natlev prepare`: parallel text to a fairseq data folder."""

import re
import tempfile
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from ..errors import NatlevError, flag
from ..progress import note
from ..store.folder import MEMORY_LANG, REFERENCES
from ..store.splits import new_data_folder
from ..store.vocabulary import Vocabulary
from ..text import marian, pieces
from ..text.bpe import learn_merges
from ..text.settings import TextSettings
from .memory_drafts import MemoryDrafts
from .split import Split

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
    def encodings(self) -> list[str | None]:
        """For each language. `zh=gbk` names one for that side alone."""
        language, _, name = (self.encoding or "").rpartition("=")
        if language not in ("", *self.languages):
            raise NatlevError(f"--encoding {self.encoding}: {language} is none of the languages")
        return [(name or None) if language in ("", own) else None for own in self.languages]

    def check(self) -> None:
        if len({*self.languages, REFERENCES}) <= len(self.languages):
            raise NatlevError(f"-s, -t and --draft-lang must differ, also from {REFERENCES!r}")
        for language in self.languages:
            if not re.fullmatch(r"[\w-]+", language):
                raise NatlevError(f"{language!r} is no language code: use letters, digits, _ or -")
        learns = self.learns_bpe or self.sentencepiece_size or self.memory_drafts
        has_dictionary = self.srcdict or self.vocabulary_from or self.sentencepiece_model
        if not self.prefixes or (self.trainpref is None and (learns or not has_dictionary)):
            raise NatlevError("pass --trainpref, or another split with --srcdict and its BPE")
        if self.srcdict and self.learns_bpe and self.bpe_merges is None:
            raise NatlevError(
                "--srcdict needs the subwords that it was made with: --bpe-codes, "
                "--sentencepiece-model or --bpe none"
            )
        if self.target_bpe_codes and not self.bpe_codes:
            raise NatlevError("--target-bpe-codes needs --bpe-codes for the source")
        if self.tgtdict and not self.srcdict:
            raise NatlevError("--tgtdict needs --srcdict")
        if self.tokenizer and self.uses_pieces:
            raise NatlevError("SentencePiece reads raw text, so it takes no --tokenizer")
        for one, other in (("memory_drafts", "draft_lang"), ("vocabulary_from", "srcdict")):
            if getattr(self, one) and getattr(self, other):
                raise NatlevError(f"{flag(one)} cannot be used with {flag(other)}")


def prepare(settings: PrepareSettings) -> None:
    settings.check()
    paths = {
        split: [find_text(prefix, language) for language in settings.languages]
        for split, prefix in settings.prefixes.items()
    }
    text, vocabularies = _given(settings)
    symbols = [vocabulary.symbols for vocabulary in vocabularies] or [[], []]
    draft_lang = MEMORY_LANG if settings.memory_drafts else settings.draft_lang
    sides = [*settings.languages[:2], *filter(None, [draft_lang])]
    with (
        new_data_folder(settings.destdir, settings.overwrite) as (folder, record),
        ExitStack() as stack,
    ):
        drafts = (
            MemoryDrafts(paths["train"], settings.encodings) if settings.memory_drafts else None
        )
        splits = {}
        for name in paths:
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=folder)))
            splits[name] = Split(name, scratch, settings.max_length)
            splits[name].tokenize(
                paths[name], settings.encodings, text.tokenizers(sides, symbols), drafts
            )
        text = _with_learned_subwords(text, settings, splits)
        for split in splits.values():
            split.segment(text.tokenizers(sides, symbols))
        vocabularies = vocabularies or _count_vocabularies(text, splits.get("train"))
        for language, vocabulary in zip(sides, vocabularies, strict=False):
            vocabulary.write(folder / f"dict.{language}.txt")
        record |= text.write(folder) | {
            "source_lang": settings.source_lang,
            "target_lang": settings.target_lang,
            "draft_lang": draft_lang,
            "max_length": settings.max_length,
        }
        record["splits"] = {
            name: split.binarize(folder, record, sides, vocabularies)
            for name, split in splits.items()
        }
    note(f"wrote {settings.destdir}: {len(vocabularies[1])} dictionary entries")


def find_text(prefix: str, language: str) -> Path:
    names = [Path(f"{prefix}.{language}{ending}") for ending in _ENDINGS]
    for path in names:
        if path.exists():
            return path
    raise NatlevError(f"{names[0]}: no such file, nor {names[1].name}")


def _given(settings: PrepareSettings) -> tuple[TextSettings, list[Vocabulary]]:
    """The subwords and the two dictionaries, as far as the user gave them."""
    text = TextSettings(settings.tokenizer, settings.lowercase)
    if settings.vocabulary_from:
        folder = marian.model_folder(settings.vocabulary_from)
        source, target = (
            pieces.read_model(folder / f"{side}.spm") for side in ("source", "target")
        )
        vocabulary = Vocabulary.from_counts(dict.fromkeys(marian.symbols_of(folder), 1))
        return replace(text, pieces=source, target_pieces=target), [vocabulary] * 2
    text = text.with_files(
        settings.bpe_codes, settings.target_bpe_codes, settings.sentencepiece_model
    )
    if settings.srcdict is None:
        return text, []
    vocabularies = [
        Vocabulary.read(p) for p in (settings.srcdict, settings.tgtdict or settings.srcdict)
    ]
    text.check_fits(vocabularies[0].symbols, settings.srcdict)
    return text, vocabularies


def _with_learned_subwords(
    text: TextSettings, settings: PrepareSettings, splits: dict[str, Split]
) -> TextSettings:
    if settings.sentencepiece_size:
        model = pieces.learn_model(splits["train"].sentences(), settings.sentencepiece_size)
        return replace(text, pieces=model)
    if settings.learns_bpe:
        counts = sum(splits["train"].counts, Counter())
        return replace(text, merges=learn_merges(counts, settings.bpe_merges or DEFAULT_MERGES))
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
