"""BLEU, chrF and the share of garbled lines: the figures that we report everywhere."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from sacrebleu.metrics import BLEU, CHRF

from .languages import LETTER, base_language

_LETTERS = re.compile(f"{LETTER}+")


def bleu_tokenizer(language: str, raw: bool) -> str:
    """sacrebleu's for the language. Text that the user tokenised is scored as it is."""
    if not raw:
        return "none"
    return {"zh": "zh", "ja": "ja-mecab", "ko": "ko-mecab"}.get(base_language(language), "13a")


def bleu_metric(language: str, raw: bool, lowercase: bool = False) -> Any:
    return BLEU(lowercase, force=True, tokenize=bleu_tokenizer(language, raw))


def words_of(line: str, raw: bool) -> list[str]:
    """In raw text a word is a run of letters, lower-cased."""
    return _LETTERS.findall(line.lower()) if raw else line.split()


def word_set(lines: Iterable[str], raw: bool) -> set[str]:
    return {word for line in lines for word in words_of(line, raw)}


class Metrics:
    """Scores translations of one test set. `is_known` tells the training targets' words."""

    def __init__(
        self,
        sources: Sequence[str],
        references: Sequence[str],
        language: str,
        raw: bool,
        is_known: Callable[[str], bool] | None = None,
        lowercase: bool = False,
    ) -> None:
        self.raw, self.is_known = raw, is_known
        self.given = [word_set(pair, raw) for pair in zip(sources, references, strict=True)]
        tokenize = bleu_tokenizer(language, raw)
        self.bleu = BLEU(lowercase, force=True, tokenize=tokenize, references=[list(references)])
        self.chrf = CHRF(lowercase=lowercase, references=[list(references)])

    def garbled(self, lines: Sequence[str]) -> float | None:
        """The per cent of lines with a word that no training target, source or reference has."""
        if (is_known := self.is_known) is None:
            return None
        spoiled = (
            not all(word in given or is_known(word) for word in words_of(line, self.raw))
            for line, given in zip(lines, self.given, strict=True)
        )
        return round(100 * sum(spoiled) / len(lines), 1)

    def __call__(self, lines: Sequence[str], chrf: bool = True) -> dict[str, Any]:
        bleu = self.bleu.corpus_score(list(lines), None)
        return {
            "bleu": round(bleu.score, 2),
            "chrf": round(self.chrf.corpus_score(list(lines), None).score, 2) if chrf else None,
            "garbled": self.garbled(lines),
            "length_ratio": round(bleu.ratio, 3),
        }

    def signatures(self) -> dict[str, str]:
        return {"bleu": str(self.bleu.get_signature()), "chrf": str(self.chrf.get_signature())}
