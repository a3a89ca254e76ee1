"""Splitting a text into blocks, a block into sentences, and a long sentence into clauses."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..text.languages import base_language
from .markup import pairs_of_marks
from .spans import find_spans

_HINT = re.compile(r"[^\S ]|[<\\`|]|   |^[ #>*+\u2022\d-]| $")
_SPACE = re.compile(r"\s+")
_BREAK = re.compile(r"[\t-\r\x85\u2028\u2029]|   ")
_LIST_MARKS = re.compile(r"^[ \t]*(?:(?:#{1,6}|[-*+>\u2022]|\d{1,2}[.)]) +){1,9}", re.MULTILINE)


class Layout(NamedTuple):
    blocks: list[str]
    glue: list[str]
    """What comes before each block, and after the last."""


def split_layout(text: str, has_markup: bool, patterns: Sequence[str] = ()) -> Layout:
    """Without `has_markup`, only white space is layout."""
    if not _HINT.search(text):
        return Layout([text], ["", ""]) if text else Layout([], [""])
    is_glue = bytearray(len(text))
    parts = find_spans(text, patterns) if has_markup else []
    ranges = [mark.span() for mark in _LIST_MARKS.finditer(text)] if has_markup else []
    ranges += [(part.start, part.end) for part in parts if part.kind == "block"]
    for start, end in ranges:
        is_glue[start:end] = b"\1" * (end - start)
    parts = [part for part in parts if part.kind != "block"]
    for first, last in list(pairs_of_marks(parts)):
        if 1 in is_glue[first.end : last.start] or _BREAK.search(text, first.end, last.start):
            for mark in (first, last):
                is_glue[mark.start : mark.end] = b"\1" * len(mark.text)
                parts.remove(mark)
    for space in _SPACE.finditer(text):
        start, end = space.span()
        at_an_edge = start == 0 or end == len(text) or is_glue[start - 1] or is_glue[end]
        if at_an_edge or _BREAK.search(space[0]):
            is_glue[start:end] = b"\1" * (end - start)
    for part in parts:
        is_glue[part.start : part.end] = bytes(part.end - part.start)
    blocks = []
    glue = []
    cursor = 0
    for block in re.finditer(b"\0+", is_glue):
        glue.append(text[cursor : block.start()])
        blocks.append(text[block.start() : block.end()])
        cursor = block.end()
    return Layout(blocks, [*glue, text[cursor:]])


def with_outer_space(text: str, like: str) -> str:
    return like[: len(like) - len(like.lstrip())] + text.strip() + like[len(like.rstrip()) :]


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

    inside = _inside_spans(line, patterns)
    language = base_language(language)
    sentences = []
    start = 0
    cursor = 0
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
    inside = _inside_spans(sentence, patterns)
    size = len(sentence)
    for pattern in _CLAUSE_ENDS:
        ends = (match.end() for match in pattern.finditer(sentence, size // 5, size - size // 5))
        cuts = [end for end in ends if end < size and not inside[end]]
        if cuts:
            cut = min(cuts, key=lambda end: abs(end - size / 2))
            halves = sentence[:cut].strip(), sentence[cut:].strip()
            return [part for half in halves for part in split_clauses(half, fits, patterns)]
    return [sentence]
