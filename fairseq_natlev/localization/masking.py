"""What the model reads in place of a sentence's protected spans.

Tags and emoji are hidden from it. Numbers stay, without their signs, and so do spans that it met
often in training. Any other span becomes a *stand-in*: a span of its kind that the model knows, or
else a number, for a pretrained model with a letter before it.
"""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..text.languages import WORD_CHARACTER, is_word_character
from ..text.tokenizer import Range
from .dialects import takes_the_next_argument
from .markup import CLAIMED, HIDDEN, Part
from .spans import NUMBER, find_spans, replaced

_LONGEST_NUMBER = 16
# A model may spell out a smaller number, or a round one: trois.
_FIRST_STAND_IN = 17
_CONTEXT = 40
_WORD = re.compile(f"{WORD_CHARACTER}*")
_PUNCTUATION = re.compile(r"[^\w\s]*")


@dataclass
class Span:
    """One part, or several that touch and so move together."""

    start: int
    end: int
    kind: str
    parts: list[Part]
    text: str = ""
    """As typed. A hidden one holds the spaces around it."""
    stand_in: str = ""
    place: Range = (0, 0)
    """Of the stand-in, in the masked text."""

    @property
    def is_hidden(self) -> bool:
        return self.kind in HIDDEN

    @property
    def number(self) -> re.Match[str] | None:
        return NUMBER.fullmatch(self.text) if self.kind == "number" else None


@dataclass
class Masked:
    text: str
    spans: list[Span] = field(default_factory=list)

    @property
    def parts(self) -> list[Part]:
        return [part for span in self.spans for part in span.parts]

    @property
    def words(self) -> str:
        """The text without its stand-ins."""
        places = (Part(*span.place, span.kind) for span in self.spans)
        return replaced(self.text, places, lambda _: " ")


@dataclass(frozen=True)
class Masker:
    familiar: Mapping[str, str]
    """The kind of each span that the model knows, the most frequent first."""
    patterns: Sequence[str] = ()
    letter: str = ""
    """Goes before a number that stands in for a name. T5 would make "at 17" an age or a time."""

    def mask(self, text: str, unreadable: str = "", like: Masked | None = None) -> Masked:
        """A draft is masked `like` its source: a span that both have gets the same stand-in."""
        parts = self._parts(text, unreadable)
        if not parts:
            return Masked(text)
        spans = self._widened(text, list(_with_hidden_runs(text, parts)))
        for span in spans:
            span.text = text[span.start : span.end]
        self._choose_stand_ins(text, [span for span in spans if not span.is_hidden], like)
        masked = text[: spans[0].start]
        for number, span in enumerate(spans):
            if span.is_hidden:
                following = _following(text, spans[number : number + 5])
                span.stand_in = _filler(span, masked[-_CONTEXT:], following[:_CONTEXT])
            span.place = (len(masked), len(masked) + len(span.stand_in))
            masked += span.stand_in + _following(text, spans[number : number + 2], 1)
        return Masked(masked, spans)

    def _parts(self, text: str, unreadable: str) -> list[Part]:
        """Characters that the model cannot read are protected too."""
        parts = find_spans(text, self.patterns)
        if unreadable:
            rest = replaced(text, parts, lambda part: CLAIMED * len(part.text))
            marks = f"[{re.escape(unreadable)}]"
            runs = re.finditer(rf"{marks}(?:\w*{marks})*", rest)
            parts += [Part(*run.span(), "unreadable", run[0]) for run in runs]
        return sorted(parts)

    def _widened(self, text: str, spans: list[Span]) -> list[Span]:
        """A stand-in must not merge with what it touches, so its span takes that in."""
        found: list[Span] = []
        limits = [*(span.start for span in spans[1:]), len(text)]
        for span, limit in zip(spans, limits, strict=True):
            last = found[-1] if found else None
            typed = text[span.start : span.end]
            if self._needs_stand_in(typed, span.kind):
                span.start -= _length(_WORD, text[last.end if last else 0 : span.start][::-1])
                span.end += _length(_WORD, text[span.end : limit])
            if last and not (span.is_hidden or last.is_hidden):
                apart = text[last.start : last.end] in self.familiar and typed in self.familiar
                if _PUNCTUATION.fullmatch(text, last.end, span.start) and not apart:
                    last.kind = "format" if last.kind == span.kind == "format" else "literal"
                    last.end, last.parts = span.end, last.parts + span.parts
                    continue
            found.append(span)
        return found

    def _needs_stand_in(self, text: str, kind: str) -> bool:
        if kind in HIDDEN or text in self.familiar:
            return False
        return kind not in ("number", "code") or len(text) > _LONGEST_NUMBER

    def _choose_stand_ins(self, text: str, spans: list[Span], like: Masked | None) -> None:
        theirs = [span for span in like.spans if not span.is_hidden] if like else []
        given = {key: span.stand_in for key, span in zip(_keys(theirs), theirs, strict=True)}
        used = set(re.findall("[0-9]+", f"{text} {like.text if like else ''}"))
        numbers = (
            str(n) for n in itertools.count(_FIRST_STAND_IN) if n % 10 and str(n) not in used
        )
        typed = [span.text for span in spans]
        # A stand-in must not also be part of other text, where it would be taken for this span.
        usable = [other for other in self.familiar if text.count(other) == typed.count(other)]
        unsigned = Counter(map(_unsigned, {span.text: span for span in spans}.values()))
        for key, span in zip(_keys(spans), spans, strict=True):
            if key in given:
                pass
            elif self._needs_stand_in(span.text, span.kind):
                known = (other for other in usable if self.familiar[other] == span.kind)
                given[key] = next(known, None) or self.letter + next(numbers)
            elif _unsigned(span) != span.text and unsigned[_unsigned(span)] > 1:
                given[key] = next(numbers)  # or the sign of -3 might go to another 3
            else:
                given[key] = _unsigned(span)
            span.stand_in = given[key]


def _keys(spans: Sequence[Span]) -> Iterator[tuple[str, int]]:
    """Spans with one key mean the same. Each %s is another argument."""
    seen = Counter[str]()
    for span in spans:
        yield span.text, seen[span.text]
        seen[span.text] += any(takes_the_next_argument(part.text) for part in span.parts)


def _unsigned(span: Span) -> str:
    number = span.number
    return (number["currency"] or "") + number["digits"] if number else span.text


def _with_hidden_runs(text: str, parts: Sequence[Part]) -> Iterator[Span]:
    """A span for each part, but one for each run of hidden parts and their spaces."""
    run: Span | None = None
    for part in parts:
        is_hidden = part.kind in HIDDEN
        if run and not (is_hidden and part.start <= run.end):
            yield run
            run = None
        if not is_hidden:
            yield Span(part.start, part.end, part.kind, [part])
            continue
        run = run or Span(part.start - text.endswith(" ", 0, part.start), 0, "tag", [])
        run.end = part.end + text.startswith(" ", part.end)
        run.parts.append(part)
    if run:
        yield run


def _following(text: str, spans: Sequence[Span], count: int = 4) -> str:
    """What the model reads after the first of the spans, over so many stretches of plain text."""
    ends = [*(span.start for span in spans[1:]), len(text)]
    plain = [text[span.end : end] for span, end in zip(spans[:count], ends, strict=False)]
    stand_ins = ["", *(span.stand_in for span in spans[1:])]
    return "".join(before + after for before, after in zip(stand_ins, plain, strict=False))


def _length(pattern: re.Pattern[str], text: str) -> int:
    match = pattern.match(text)
    return match.end() if match else 0


def _filler(hidden: Span, before: str, after: str) -> str:
    """A space, if the hidden run had one or if its neighbours would merge without it."""
    if not before or not after:
        return ""
    had_space = " " in (hidden.text[0], hidden.text[-1]) or "&nbsp;" in hidden.text
    between_words = is_word_character(before[-1]) and is_word_character(after[0])
    fused = any(part.start < len(before) < part.end for part in find_spans(before + after))
    return " " if had_space or between_words or fused else ""


_MOST_WORDS = 8
_ACCELERATOR = re.compile(
    r"(?:(?<![^\s(])[_&]|(?<=[A-Za-z])&|(?<![^\s(])[A-Z][a-z]*_(?=[a-z]))(?=[^\W\d_]+(?![\w;=(]))"
)


class Accelerator(NamedTuple):
    mark: str
    letter: str

    def put_into(self, text: str, protected: str) -> str:
        """Before the same letter if it can be. `protected` is `text` with its spans blank."""
        if re.search(rf"{self.mark}\w", text):
            return text
        letter = re.escape(self.letter)
        for pattern in (rf"\b{letter}", letter, "[A-Za-z]", r"\w"):
            if found := re.search(pattern, protected, re.IGNORECASE):
                return text[: found.start()] + self.mark + text[found.start() :]
        return text


def take_accelerator(label: str) -> tuple[str, Accelerator | None]:
    if label.count("_") + label.count("&") != 1 or label.count(" ") >= _MOST_WORDS:
        return label, None
    found = _ACCELERATOR.search(label)
    # R&D has none. Beside code or an address, the mark may be a part of that.
    if found is None or re.search(r"\b[A-Z]+&[A-Z]+\b|[%{$`<@/]", label):
        return label, None
    end = found.end()
    return label[: end - 1] + label[end:], Accelerator(label[end - 1], label[end])
