"""The sentences of a line."""

import re

from .languages import base_language
from .spans import find_spans

_INNER_STOP = re.compile(r"[.!?\u061f\u0964\u2026]\S{0,80} \S|[\u3002\uff01\uff1f].")


def split_sentences(line: str, language: str) -> list[str]:
    """Never inside a protected span."""
    if not _INNER_STOP.search(line):
        return [line]
    import sentencex

    inside = bytearray(len(line) + 1)
    for match in find_spans(line):
        inside[match.start() + 1 : match.end()] = b"\1" * (len(match[0]) - 1)
    language = base_language(language)
    sentences, start, cursor = [], 0, 0
    # The library ignores a side's name, such as `src`, and then splits nothing.
    for sentence in sentencex.segment(language if len(language) == 2 else "en", line)[:-1]:
        cursor = max(line.find(sentence, cursor), cursor) + len(sentence)
        if cursor < len(line) and not inside[cursor]:
            sentences.append(line[start:cursor].strip())
            start = cursor
    return [sentence for sentence in (*sentences, line[start:].strip()) if sentence]
