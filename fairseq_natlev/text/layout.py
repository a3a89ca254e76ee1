"""A text's layout: the spaces, line breaks, list marks and block tags around its words."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from .parts import pairs_of_marks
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
    blocks, glue, cursor = [], [], 0
    for block in re.finditer(b"\0+", is_glue):
        glue.append(text[cursor : block.start()])
        blocks.append(text[block.start() : block.end()])
        cursor = block.end()
    return Layout(blocks, [*glue, text[cursor:]])


def with_outer_space(text: str, like: str) -> str:
    return like[: len(like) - len(like.lstrip())] + text.strip() + like[len(like.rstrip()) :]
