"""Parsing a line into text and protected parts: markup, code, format strings and numbers."""

import functools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from ..messages import NatlevError
from ..text.languages import UNSPACED
from . import markup
from .dialects import ANGLED, DIALECTS
from .markup import CLAIMED, Part

Parser = Callable[[str], Iterable[Part]]

CURRENCY = "[$\xa3\xa5\u20a0-\u20bf]"
_SIGN = (
    f"(?:(?<![^\\s(\\[=:;\"'\u201c\xab{CLAIMED}])|(?<={CURRENCY})(?<![0-9].)(?<![0-9] .))"
    "[-+\u2212\u2013\xb1]"
)
_COMPARISON = "(?:(?<![-=<>])[<>]=?|[\u2264\u2265\u2248\u2260~]) ?[-+\u2212]?"
_DIGITS = r"[0-9]{1,3}(?: [0-9]{3}){1,6}(?![0-9])(?:[.,][0-9]+)?|[0-9]+(?:[.,:/'-][0-9]+)*"
_EXPONENT = "[\u207a\u207b]?[\xb2\xb3\xb9\u2070\u2074-\u2079]+|\\^-?[0-9]+|[eE][-+]?[0-9]+\\b"
NUMBER = re.compile(
    f"(?P<sign>(?:{_COMPARISON}|{_SIGN})(?P<currency>{CURRENCY})?)?"
    f"(?P<digits>{_DIGITS})(?P<exponent>{_EXPONENT})?"
)
_PICTURE = (
    "(?:[\u2300-\u23ff\u2600-\u27bf\u2b00-\u2bff\U0001f000-\U0001faff]|[^\\s\0\ufe0f]\ufe0f)"
    "[\ufe0f\u20e3\U0001f3fb-\U0001f3ff\U000e0020-\U000e007f]*"
)
_IN_URL = '[^\\s\0<>"()\u3000-\u303f\uff00-\uff65]'
_STARTS = f"(?<![^\\s(\\[\"'`=|\u2018\u201c\xab{CLAIMED}{UNSPACED}])"
_NAME = "[A-Za-z0-9_]"
# Each one either is bounded or cannot restart inside a failed attempt, so a scan stays linear.
_ADDRESSES = {
    "URL": (
        f"(?<![A-Za-z0-9])(?:(?:https?|s?ftp|file)://|www\\.)(?:{_IN_URL}|\\({_IN_URL}*\\))+"
        "(?<![.,;:!?'*\u2019\u201d\xbb\\]])"
    ),
    "e-mail": (
        f"(?<![^\\W{UNSPACED}])(?<![.+-])(?:[^\\W{UNSPACED}]|[.+-]){{1,64}}"
        "@[A-Za-z0-9-]{1,63}(?:\\.[A-Za-z0-9-]{1,63})+"
    ),
    "Windows path": rf"{_STARTS}(?:[A-Z]:|\\)(?:\\[\w.$-]+)+(?<!\.)",
}
_NAMES = {
    "option": rf"{_STARTS}(?:--[A-Za-z][\w-]*(?:=[\w./-]*\w)?|-[A-Za-z](?![\w'\u2019]))",
    "path": rf"{_STARTS}(?:~|\.\.?)?(?:/[.~]?[A-Za-z_][\w.-]*)+/?(?<!\.)",
    "file": (rf"{_STARTS}(?:\*|[\w/-]{{2,200}})(?:\.(?:[a-z_][a-z0-9_]+|[ch]\b))+\b(?:\(\))?"),
    "identifier": (
        rf"(?<!{_NAME})(?=_*[A-Za-z])(?:_*[A-Za-z0-9]+_{_NAME}+|[a-z]{{2,}}[A-Z]{_NAME}*"
        rf"|{_NAME}+(?=\(\)))(?:\(\))?"
    ),
    "telephone": rf"{_STARTS}\+[0-9]{{1,3}}(?:[ .-]\(?[0-9]{{1,4}}\)?){{2,6}}(?![0-9])",
    "fraction": f"[0-9]{{0,9}}[\xbc-\xbe\u2150-\u215e]|{_STARTS}\\.[0-9]+",
}
# Bars part a table's cells, and the plural forms of Symfony and Laravel, which may have a range.
_BAR = r"(?:^|\| ?)(?:\{[\d, ]{1,40}\}|[][][-\w]{1,9}, ?[\w*+]{1,9}[][])(?= )|\|"
_FOOTNOTES = r"(?<!\])(?:\[[0-9]{1,3}\]){1,20}(?![(\[])"


def _matching(**kinds: str) -> Parser:
    """Where several kinds match at one place, the first wins."""

    @functools.cache
    def compiled() -> re.Pattern[str]:
        return re.compile("|".join(f"(?P<{kind}>{pattern})" for kind, pattern in kinds.items()))

    return lambda text: (Part(*m.span(), str(m.lastgroup)) for m in compiled().finditer(text))


def _any_of(patterns: dict[str, str]) -> str:
    return "|".join(patterns.values())


_NAME_HINT = r"[_/\xbc-\xbe\u2150-\u215e]|-(?<!\w-)\S|\.[a-z0-9]|[A-Z](?<=[a-z].)|\(\)|\+\d"
# In the order in which they claim text, each with a quick test for whether it could find any.
_PARSERS: list[tuple[re.Pattern[str], Parser]] = [
    (re.compile(hint), parser)
    for hint, parser in [
        ("`", markup.backtick_parts),
        ("%", _matching(format=ANGLED)),
        (">", markup.html_parts),
        (r"\[[0-9]", _matching(tag=_FOOTNOTES)),
        (r"\][(\[]", markup.link_parts),
        (r"[@\\]|://|www\.", _matching(literal=_any_of(_ADDRESSES))),
        (r"\{\\", markup.subtitle_parts),
        (r"\|", _matching(block=_BAR)),
        (r"[%{$]|:[a-z]", _matching(format=_any_of(DIALECTS))),
        (r"\\", _matching(block=r"(?:\\[nrt]|\\N(?![a-z]))+")),
        ("&", markup.entity_parts),
        (_NAME_HINT, _matching(literal=_any_of(_NAMES))),
        ("[*_~]", markup.emphasis_parts),
        (
            "[\u2300-\u2bff\ufe0f\U0001f000-\U0001faff]",
            _matching(emoji=f"{_PICTURE}(?:\u200d{_PICTURE})*"),
        ),
        (
            "[0-9]",
            _matching(
                code=r"(?<![A-Za-z])[A-Z]{1,5}-?[0-9][A-Z0-9]*(?:[-/.][0-9]+)*",
                number=NUMBER.pattern,
            ),
        ),
    ]
]
# Most lines fail this one test.
_HINT = re.compile(
    r"[0-9`%>\]@\\{|$&*_~/\xbc-\xbe\u2150-\u2bff\ufe0f\U0001f000-\U0001faff]"
    r"|[.:][a-z]|-(?<!\w-)\S|[A-Z](?<=[a-z].)|\(\)"
)
_SECONDS_FOR_A_PATTERN = 1


def _users(patterns: Sequence[str], text: str) -> Iterator[Part]:
    """A model may store its patterns, so they are not trusted to end."""
    import regex

    for pattern in patterns:
        try:
            for match in regex.finditer(pattern, text, timeout=_SECONDS_FOR_A_PATTERN):
                if typed := match[0].strip():
                    start = text.index(typed, match.start())
                    yield Part(start, start + len(typed), "literal")
        except TimeoutError:
            raise NatlevError(f"--protect-pattern {pattern!r} takes too long on a line") from None


def find_spans(text: str, patterns: Sequence[str] = ()) -> list[Part]:
    """The protected parts, in order. `patterns` are a user's own, and come first."""
    if not (patterns or _HINT.search(text)):
        return []
    parts = _merged(_users(patterns, text)) if patterns else []
    rest = _without(parts, text)
    for hint, parser in _PARSERS:
        if hint.search(rest) and (found := list(parser(rest))):
            parts = _merged([*parts, *found])
            rest = _without(parts, text)
    return [part._replace(text=text[part.start : part.end]) for part in parts]


def _merged(parts: Iterable[Part]) -> list[Part]:
    """A part takes in those that begin inside it, as a tag does a format string."""
    merged: list[Part] = []
    for part in sorted(parts, key=lambda part: (part.start, -part.end)):
        if merged and part.start < merged[-1].end:
            merged[-1] = merged[-1]._replace(end=max(merged[-1].end, part.end))
        else:
            merged.append(part)
    return merged


def _without(parts: Sequence[Part], text: str) -> str:
    return replaced(text, parts, lambda part: CLAIMED * (part.end - part.start))


def replaced(text: str, parts: Iterable[Part], new: Callable[[Part], str]) -> str:
    pieces = []
    cursor = 0
    for part in parts:
        pieces += [text[cursor : part.start], new(part)]
        cursor = part.end
    return "".join(pieces) + text[cursor:]


def outside_spans(text: str, change: Callable[[str], str]) -> str:
    pieces = []
    cursor = 0
    for part in find_spans(text):
        pieces += [change(text[cursor : part.start]), part.text]
        cursor = part.end
    return "".join(pieces) + change(text[cursor:])
