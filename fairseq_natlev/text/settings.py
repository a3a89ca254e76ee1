"""How a folder's text is cut into tokens, and the files that say so."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..messages import NatlevError
from .bpe import (
    CONTINUATION,
    Merges,
    SegmentedElsewhere,
    Segmenter,
    TextPipeline,
    read_merges,
    write_merges,
)
from .pieces import PieceTokenizer, read_model
from .tokenizer import Tokenizer

CODES = "codes"
TARGET_CODES = "target.codes"
PIECES = "sentencepiece.model"
TARGET_PIECES = "target.sentencepiece.model"
FILES = (CODES, TARGET_CODES, PIECES, TARGET_PIECES)


@dataclass(frozen=True)
class TextSettings:
    """The target side shares the source's subwords unless it has its own."""

    tokenizer: str | None = None
    lowercase: bool = False
    merges: Merges | None = None
    target_merges: Merges | None = None
    pieces: bytes | None = None
    target_pieces: bytes | None = None

    @classmethod
    def read(cls, folder: Path, manifest: Any) -> "TextSettings":
        return cls(
            manifest.tokenizer,
            manifest.lowercase,
            read_merges(folder / CODES) if manifest.bpe else None,
            read_merges(folder / TARGET_CODES) if manifest.target_bpe else None,
            read_model(folder / PIECES) if manifest.sentencepiece else None,
            read_model(folder / TARGET_PIECES) if manifest.target_sentencepiece else None,
        )

    def with_files(
        self, codes: Path | None, target_codes: Path | None, pieces: Path | None
    ) -> "TextSettings":
        """With the subwords of those files that are given."""
        return replace(
            self,
            merges=read_merges(codes) if codes else self.merges,
            target_merges=read_merges(target_codes) if target_codes else self.target_merges,
            pieces=read_model(pieces) if pieces else self.pieces,
        )

    def check_fits(self, symbols: Sequence[str], dictionary: Path) -> None:
        if self.pieces is not None:
            known = set(PieceTokenizer(self.pieces).pieces())
            if len(known.intersection(symbols)) < 0.7 * min(len(known), len(symbols)):
                raise NatlevError(f"{dictionary}: was not made with this SentencePiece model")

    def write(self, folder: Path) -> dict[str, Any]:
        """Returns the manifest's fields that go with the files."""
        for name, merges in ((CODES, self.merges), (TARGET_CODES, self.target_merges)):
            if merges is not None:
                write_merges(merges, folder / name)
        for name, model in ((PIECES, self.pieces), (TARGET_PIECES, self.target_pieces)):
            if model is not None:
                (folder / name).write_bytes(model)
        return {
            "tokenizer": self.tokenizer,
            "lowercase": self.lowercase,
            "bpe": self.merges is not None,
            "target_bpe": self.target_merges is not None,
            "sentencepiece": self.pieces is not None,
            "target_sentencepiece": self.target_pieces is not None,
        }

    @property
    def has_subwords(self) -> bool:
        return self.merges is not None or self.pieces is not None

    def tokenizers(
        self,
        languages: Sequence[str],
        symbols: Sequence[Sequence[str]] = ((), ()),
        also_lowercase: Sequence[bool] = (False, False),
    ) -> tuple[Tokenizer, Tokenizer]:
        """For the source and the target, whose dictionaries hold `symbols`."""
        lower = [self.lowercase or also for also in also_lowercase]
        if self.pieces is not None:
            source = PieceTokenizer(self.pieces, lower[0], symbols[0])
            if self.target_pieces is None and symbols[0] is symbols[1]:
                return source, source
            return source, PieceTokenizer(self.target_pieces or self.pieces, lower[1], symbols[1])
        joint = Segmenter(self.merges) if self.merges else None
        of_target = Segmenter(self.target_merges) if self.target_merges else joint
        return (
            TextPipeline(languages[0], self.tokenizer, joint, lower[0], symbols[0]),
            TextPipeline(languages[1], self.tokenizer, of_target, lower[1], symbols[1]),
        )


def segmented_elsewhere(language: str, symbols: Sequence[str]) -> Tokenizer | None:
    """What joins a dictionary's tokens, if they are plainly BPE subwords."""
    if sum(symbol.endswith(CONTINUATION) for symbol in symbols) > len(symbols) / 20:
        return SegmentedElsewhere(language, None, None)
    return None
