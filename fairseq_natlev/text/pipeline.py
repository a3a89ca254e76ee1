"""Words, perhaps cut by Moses and then into BPE subwords."""

import functools
import html
from collections.abc import Iterable, Sequence

from ..errors import NatlevError
from ..symbols import CONTROL_SYMBOLS, JOINS_LEFT, JOINS_RIGHT
from .bpe import CONTINUATION, Segmenter
from .languages import base_language
from .tokenizer import Tokenizer

TOKENIZERS = ("moses",)
# Follows a word's last token if that would otherwise read as a control symbol or as unfinished.
ESCAPE = "\u241b"
_MOSES_ESCAPES = ("&apos;", "&quot;", "&amp;")
_MOSES_HYPHEN = "@-@"
_CACHED = 1 << 16


class TextPipeline(Tokenizer):
    """Moses escapes and splits hyphens only if the dictionary's `symbols` show that it did."""

    def __init__(
        self,
        language: str,
        tokenizer: str | None,
        segmenter: Segmenter | None,
        lowercase: bool = False,
        symbols: Sequence[str] = (),
    ) -> None:
        if tokenizer not in (None, *TOKENIZERS):
            raise NatlevError(f"--tokenizer {tokenizer}: the choices are {TOKENIZERS}")
        self.segmenter, self.lowercase = segmenter, lowercase
        self.reads_raw_text = self.respaces = tokenizer is not None
        self._word_tokens = functools.lru_cache(_CACHED)(self._cut)
        self._token_text = functools.lru_cache(_CACHED)(self._unmarked)
        self._moses = None
        self._escapes = self._splits_hyphens = False
        if tokenizer == "moses":
            from sacremoses import MosesDetokenizer, MosesTokenizer

            language = base_language(language)
            self._moses = MosesTokenizer(language), MosesDetokenizer(language)
            self._escapes = any(symbol.startswith(_MOSES_ESCAPES) for symbol in symbols)
            self._splits_hyphens = _MOSES_HYPHEN in symbols

    def tokenize(self, line: str) -> list[str]:
        if self._moses is None:
            return super().tokenize(line)
        words = self._moses[0].tokenize(line, self._splits_hyphens, escape=self._escapes)
        return [word.lower() for word in words] if self.lowercase else list(words)

    def segment(self, words: Iterable[str]) -> list[str]:
        return [token for word in words for token in self._word_tokens(word)]

    def _cut(self, word: str) -> tuple[str, ...]:
        *parts, last = (word,) if self.segmenter is None else self.segmenter.split(word)
        ambiguous = last in CONTROL_SYMBOLS or last.endswith(ESCAPE) or self.continues(last)
        return *(part + CONTINUATION for part in parts), last + ESCAPE if ambiguous else last

    def continues(self, token: str) -> bool:
        """Whether the next token belongs to the same word."""
        return self.segmenter is not None and token.endswith(CONTINUATION)

    def boundary(self, token: str) -> int:
        return JOINS_LEFT | JOINS_RIGHT * self.continues(token)

    def spelling(self, token: str) -> str:
        text = self._unmarked(token)
        if self._moses is not None and token == _MOSES_HYPHEN:
            return "- "
        return html.unescape(text) if self._escapes else text

    def join(self, tokens: Sequence[str]) -> str:
        words = "".join(map(self._token_text, tokens)).split()
        if self._moses is None:
            return " ".join(words)
        return str(self._moses[1].detokenize(words, unescape=self._escapes))

    def _unmarked(self, token: str) -> str:
        if self.continues(token):
            return token[: -len(CONTINUATION)]
        return token.removesuffix(ESCAPE) + " "


class SegmentedElsewhere(TextPipeline):
    """BPE subwords whose codes we lack: they can be joined, but text cannot be cut into them."""

    def continues(self, token: str) -> bool:
        return token.endswith(CONTINUATION)
