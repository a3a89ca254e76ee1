"""The sentences of a line, and the clauses of a sentence that is too long."""

import re
from collections.abc import Callable, Sequence

from .languages import base_language
from .parts import pairs_of_marks
from .spans import find_spans

_INNER_STOP = re.compile(r"[.!?\u061f\u0964\u2026]\S{0,80} \S|[\u3002\uff01\uff1f].")
# The library cuts after an initial or a title such as the French M.
_INITIAL = re.compile(r"(?:^|[ (])(?:[A-Z]|MM|Mme)\.$")
_CLOSING_QUOTES = '"\u201d\u2019\xbb)'
_CLOSING_TAGS = re.compile(r"(?:</\w+>)+ ")
_QUOTATION = re.compile("\u300c[^\u300c\u300d]{1,200}\u300d|\u300e[^\u300e\u300f]{1,200}\u300f")
# Where to cut a long sentence, the best first.
_CLAUSE_ENDS = [
    re.compile(pattern) for pattern in (r"[;:.!?] |[\uff1b\uff1a]", r", |[\uff0c\u3001]", " ", ".")
]


def _inside_spans(line: str, patterns: Sequence[str]) -> bytearray:
    inside = bytearray(len(line) + 1)
    parts = find_spans(line, patterns)
    for first, last in [*zip(parts, parts, strict=True), *pairs_of_marks(parts)]:
        inside[first.start + 1 : last.end] = b"\1" * (last.end - first.start - 1)
    for start, end in (quotation.span() for quotation in _QUOTATION.finditer(line)):
        inside[start + 1 : end + 1] = b"\1" * (end - start)
    return inside


def split_sentences(line: str, language: str, patterns: Sequence[str] = ()) -> list[str]:
    """Never inside a protected span."""
    if not _INNER_STOP.search(line):
        return [line]
    import sentencex

    inside, language = _inside_spans(line, patterns), base_language(language)
    sentences, start, cursor = [], 0, 0
    # The library ignores a side's name, such as `src`, and then splits nothing.
    for sentence in sentencex.segment(language if len(language) == 2 else "en", line)[:-1]:
        cursor = max(line.find(sentence, cursor), cursor) + len(sentence)
        if line[cursor - 1] != " " and (closers := _CLOSING_TAGS.match(line, cursor)):
            cursor = closers.end()
        if cursor == len(line) or inside[cursor] or _INITIAL.search(sentence.rstrip()[-6:]):
            continue
        # A quotation mark right after the stop still belongs to this sentence.
        if line[cursor - 1] == " " or line[cursor] not in _CLOSING_QUOTES:
            sentences.append(line[start:cursor].strip())
            start = cursor
    return [sentence for sentence in (*sentences, line[start:].strip()) if sentence]


def split_clauses(
    sentence: str, fits: Callable[[str], bool], patterns: Sequence[str] = ()
) -> list[str]:
    """Halves a sentence until each part fits. A lone span that does not fit stays whole."""
    if fits(sentence):
        return [sentence]
    inside, size = _inside_spans(sentence, patterns), len(sentence)
    for pattern in _CLAUSE_ENDS:
        ends = (match.end() for match in pattern.finditer(sentence, size // 5, size - size // 5))
        cuts = [end for end in ends if end < size and not inside[end]]
        if cuts:
            cut = min(cuts, key=lambda end: abs(end - size / 2))
            halves = sentence[:cut].strip(), sentence[cut:].strip()
            return [part for half in halves for part in split_clauses(half, fits, patterns)]
    return [sentence]
