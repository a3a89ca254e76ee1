"""One language's way from a cleaned line to tokens and back."""

from collections.abc import Iterable, Sequence

from ..errors import NatlevError
from ..symbols import CONTINUATION, CONTROL_SYMBOLS
from .bpe import Segmenter

TOKENIZERS = ("moses",)
# Follows a word's last token if that would otherwise read as a control symbol or as unfinished.
ESCAPE = "\u241b"


class TextPipeline:
    def __init__(self, language: str, tokenizer: str | None, segmenter: Segmenter | None) -> None:
        self.segmenter = segmenter
        self._moses = None
        if tokenizer == "moses":
            from sacremoses import MosesDetokenizer, MosesTokenizer

            self._moses = MosesTokenizer(language), MosesDetokenizer(language)
        elif tokenizer is not None:
            raise NatlevError(f"--tokenizer {tokenizer}: the choices are {TOKENIZERS}")

    def encode(self, line: str) -> list[str]:
        return self.segment(self.tokenize(line))

    def tokenize(self, line: str) -> list[str]:
        return self._moses[0].tokenize(line, escape=False) if self._moses else line.split()

    def segment(self, words: Iterable[str]) -> list[str]:
        tokens = []
        for word in words:
            if self.segmenter is not None:
                *parts, word = self.segmenter.split(word)
                tokens += [part + CONTINUATION for part in parts]
            ambiguous = word in CONTROL_SYMBOLS or word.endswith(ESCAPE) or self.continues(word)
            tokens.append(word + ESCAPE if ambiguous else word)
        return tokens

    def continues(self, token: str) -> bool:
        """Whether the next token belongs to the same word."""
        return self.segmenter is not None and token.endswith(CONTINUATION)

    def decode(self, tokens: Iterable[str], typed: Sequence[str] = ()) -> str:
        """Words that survive from the `typed` lines come out as they stand there."""
        joined = "".join(
            token[: -len(CONTINUATION)]
            if self.continues(token)
            else token.removesuffix(ESCAPE) + " "
            for token in tokens
        )
        words = joined.split()
        return self._detokenize(self._restore(words, typed)) if self._moses else " ".join(words)

    def _detokenize(self, words: list[str]) -> str:
        assert self._moses is not None
        return str(self._moses[1].detokenize(words, unescape=False))

    def _restore(self, words: list[str], typed: Sequence[str]) -> list[str]:
        """Rejoin what detokenising would spell otherwise, such as C++ or km/h."""
        phrases = {*typed, *(word for line in typed for word in line.split())}
        for phrase in sorted(phrases, key=lambda phrase: (-len(phrase), phrase)):
            parts = self.tokenize(phrase)
            if len(parts) < 2 or self._detokenize(parts) == phrase:
                continue
            for start in range(len(words)):
                if words[start : start + len(parts)] == parts:
                    words[start : start + len(parts)] = [phrase]
        return words
