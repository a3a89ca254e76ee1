"""What the model reads in place of a sentence's protected spans.

Tags and emoji are hidden from it. Numbers, and spans that it met often in training, stay. Any other
span becomes a *stand-in*: a span of its kind that the model knows, or else a small number.
"""

import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from ..text.languages import WORD_CHARACTER, is_word_character
from ..text.spans import find_spans
from ..text.tokenizer import Range

HIDDEN = ("tag", "emoji")
_LONGEST_NUMBER = 16
_CONTEXT = 40
_WORD = re.compile(f"{WORD_CHARACTER}*")
_PUNCTUATION = re.compile(r"[^\w\s]*")


@dataclass
class Span:
    text: str
    """As typed. A hidden one holds its neighbouring hidden spans, and the spaces around them."""
    kind: str
    stand_in: str = ""
    place: Range = (0, 0)
    """Of the stand-in, in the masked text."""

    @property
    def is_hidden(self) -> bool:
        return self.kind in HIDDEN


@dataclass
class Masked:
    text: str
    spans: list[Span] = field(default_factory=list)


def _spans(text: str, unreadable: str) -> list[tuple[Range, str]]:
    """Characters that the model cannot read are protected like an address."""
    spans = [(match.span(), str(match.lastgroup)) for match in find_spans(text)]
    if unreadable:
        rest = list(text)
        for (start, end), _ in spans:
            rest[start:end] = " " * (end - start)
        marks = f"[{re.escape(unreadable)}]"
        runs = re.finditer(rf"{marks}(?:\w*{marks})*", "".join(rest))
        spans += [(match.span(), "address") for match in runs]
    return sorted(spans)


def _hidden_runs(text: str, unreadable: str) -> Iterator[tuple[Range, str]]:
    """Every span, with each run of hidden ones and their spaces as one."""
    run: Range | None = None
    for (start, end), kind in _spans(text, unreadable):
        is_hidden = kind in HIDDEN
        if run and not (is_hidden and start <= run[1]):
            yield run, "tag"
            run = None
        if is_hidden:
            start -= text[start - 1 : start] == " "
            run = (run[0] if run else start, end + (text[end : end + 1] == " "))
        else:
            yield (start, end), kind
    if run:
        yield run, "tag"


def _stretches(text: str, familiar: Mapping[str, str], unreadable: str) -> list[tuple[Range, str]]:
    """A stand-in must not merge with what it touches, so its span takes that in."""
    found: list[tuple[Range, str]] = []
    runs = [*_hidden_runs(text, unreadable), ((len(text), len(text)), "")]
    for ((start, end), kind), ((limit, _), _) in itertools.pairwise(runs):
        floor = found[-1][0][1] if found else 0
        if _needs_stand_in(text[start:end], kind, familiar):
            start -= _length(_WORD, text[floor:start][::-1])
            end += _length(_WORD, text[end:limit])
        if found and kind not in HIDDEN and found[-1][1] not in HIDDEN:
            (first, last), earlier = found[-1]
            apart = text[first:last] in familiar and text[start:end] in familiar
            if _PUNCTUATION.fullmatch(text, last, start) and not apart:
                start, kind = first, earlier if earlier == kind == "format" else "address"
                found.pop()
        found.append(((start, end), kind))
    return found


def _length(pattern: re.Pattern[str], text: str) -> int:
    match = pattern.match(text)
    return match.end() if match else 0


def _needs_stand_in(text: str, kind: str, familiar: Mapping[str, str]) -> bool:
    if kind in HIDDEN or text in familiar:
        return False
    return kind not in ("number", "code") or len(text) > _LONGEST_NUMBER


def mask(
    text: str, familiar: Mapping[str, str], like: Masked | None = None, unreadable: str = ""
) -> Masked:
    """`familiar` gives the kind of each span that the model knows, the most frequent first.

    A draft is masked `like` its source: a span that both have gets the same stand-in.
    """
    stretches = _stretches(text, familiar, unreadable)
    if not stretches:
        return Masked(text)
    given = {span.text: span.stand_in for span in like.spans} if like else {}
    used = set(re.findall("[0-9]+", f"{text} {like.text if like else ''}"))
    numbers = (str(number) for number in itertools.count(3) if str(number) not in used)
    typed = [text[start:end] for (start, end), _ in stretches]
    # A stand-in must not also be part of other text, where it would be taken for this span.
    usable = [other for other in familiar if text.count(other) == typed.count(other)]
    parts, spans, cursor = [], [], 0  # plain text and stand-ins in turn
    for (start, end), kind in stretches:
        span = Span(text[start:end], kind)
        if _needs_stand_in(span.text, kind, familiar):
            known = next((other for other in usable if familiar[other] == kind), None)
            given[span.text] = given.get(span.text) or known or next(numbers)
        span.stand_in = "" if span.is_hidden else given.get(span.text, span.text)
        parts += [text[cursor:start], span.stand_in]
        spans.append(span)
        cursor = end
    parts.append(text[cursor:])

    masked = ""
    for number, span in enumerate(spans):
        masked += parts[2 * number]
        if span.is_hidden:
            following = "".join(parts[2 * number + 2 : 2 * number + 9])
            span.stand_in = _filler(span.text, masked[-_CONTEXT:], following[:_CONTEXT])
        span.place = (len(masked), len(masked) + len(span.stand_in))
        masked += span.stand_in
    return Masked(masked + parts[-1], spans)


def _filler(hidden: str, before: str, after: str) -> str:
    """A space, if the hidden run had one or if its neighbours would merge without it."""
    if not before or not after:
        return ""
    had_space = " " in (hidden[0], hidden[-1])
    between_words = is_word_character(before[-1]) and is_word_character(after[0])
    fused = any(span.start() < len(before) < span.end() for span in find_spans(before + after))
    return " " if had_space or between_words or fused else ""
