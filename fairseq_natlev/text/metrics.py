"""The figures that we report: sacrebleu's scores and tests, and the share of garbled lines."""

import functools
import re
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from sacrebleu.metrics import BLEU, CHRF, TER
from sacrebleu.significance import PairedTest

from ..messages import NatlevError
from .languages import LETTER, base_language

_LETTERS = re.compile(f"{LETTER}+")
MOST_WORDS_FOR_TER = 250
"""A longer line would take minutes."""
_BOOTSTRAP_SAMPLES = 1000
_LONGEST = (10, 20, 30, 40)
"""Where each band of lengths ends. One more band has the rest."""


def bleu_tokenizer(language: str, raw: bool) -> str:
    """sacrebleu's for the language. Text that the user tokenised is scored as it is."""
    if not raw:
        return "none"
    return {"zh": "zh", "ja": "ja-mecab", "ko": "ko-mecab"}.get(base_language(language), "13a")


def bleu_metric(language: str, raw: bool, lowercase: bool = False, references: Any = None) -> Any:
    tokenize = bleu_tokenizer(language, raw)
    try:
        return BLEU(lowercase, force=True, tokenize=tokenize, references=references)
    except RuntimeError:  # it has no other way to say that a tokeniser is missing
        extra = base_language(language)
        raise NatlevError(f"BLEU for {language} needs `pip install 'sacrebleu[{extra}]'`") from None


def ter_metric(language: str, raw: bool, case_sensitive: bool, references: Any = None) -> TER:
    is_asian = bleu_tokenizer(language, raw) not in ("13a", "none")
    asian: dict[str, Any] = {"normalized": is_asian, "asian_support": is_asian}
    return TER(**asian, case_sensitive=case_sensitive, references=references)


class EditScores:
    """The TER of edited drafts, beside that of doing nothing."""

    def __init__(self, metric: TER, references: Sequence[str], drafts: Sequence[str]) -> None:
        self._references = references
        # TER is slow, and the trials of a tuning share most of their lines.
        self._score = functools.cache(lambda line, wanted: metric.sentence_score(line, [wanted]))
        self._of_drafts = self._edits(drafts)
        self._words = sum(score.ref_length for score in map(self._score, drafts, references))

    def _edits(self, lines: Sequence[str]) -> list[float]:
        return [score.num_edits for score in map(self._score, lines, self._references)]

    def __call__(self, lines: Sequence[str]) -> dict[str, float]:
        """All are per cent: of the references' words, or of the lines."""
        edits = self._edits(lines)
        pairs = list(zip(edits, self._of_drafts, strict=True))
        shares = {
            "ter": sum(edits) / max(1, self._words),
            "ter_of_drafts": sum(self._of_drafts) / max(1, self._words),
            "improved": statistics.fmean(after < before for after, before in pairs),
            "worsened": statistics.fmean(after > before for after, before in pairs),
        }
        return {name: round(100 * share, 2) for name, share in shares.items()}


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
        self.raw = raw
        self.is_known = is_known
        self.given = [word_set(pair, raw) for pair in zip(sources, references, strict=True)]
        self.bleu = bleu_metric(language, raw, lowercase, [list(references)])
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


def paired_bootstrap(
    outputs: Sequence[list[str]], metrics: Mapping[str, Any]
) -> tuple[list[dict[str, Any]], dict[str, str]]:
    """Each system's scores, their 95% intervals, and p against the first system (Koehn 2004).

    It also returns each metric's signature. The metrics hold their references.
    """
    # sacrebleu resamples only in a comparison, so a single system is compared with itself.
    compared = outputs if len(outputs) > 1 else [*outputs, *outputs]
    named: Any = [(str(number), lines) for number, lines in enumerate(compared)]
    found: Any
    signatures, found = PairedTest(named, metrics, None, "bs", _BOOTSTRAP_SAMPLES)()
    del found["System"]
    rows: list[dict[str, Any]] = [{} for _ in outputs]
    for name, results in zip(metrics, found.values(), strict=True):
        for row, result in zip(rows, results, strict=False):
            row[name] = round(float(result.score), 2)
            row[f"{name}_interval"] = round(float(result.ci), 2)
            if row is not rows[0]:
                # The test has no answer for two systems that score alike in every sample.
                is_same = result.score == results[0].score
                row[f"{name}_p"] = 1.0 if is_same else round(float(result.p_value), 3)
    return rows, dict(zip(metrics, map(str, signatures.values()), strict=True))


def length_bands(lengths: Sequence[int]) -> dict[str, list[int]]:
    """The numbers of the lines in each band, such as "11-20". An empty band is left out."""
    shortest = [0, *(longest + 1 for longest in _LONGEST)]
    bands = {}
    for low, high in zip(shortest, [*_LONGEST, None], strict=True):
        rows = [row for row, length in enumerate(lengths) if low <= length <= (high or length)]
        if rows:
            bands[f"{max(low, 1)}-{high}" if high else f"{low}+"] = rows
    return bands
