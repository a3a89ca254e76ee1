"""Stretches that translation must not change: numbers, addresses, markup, format strings, emoji."""

import re
from collections.abc import Iterator

from .languages import UNSPACED

_PICTURE = (
    "(?:[\u2300-\u23ff\u2600-\u27bf\u2b00-\u2bff\U0001f000-\U0001faff]|[^\\s\ufe0f]\ufe0f)"
    "[\ufe0f\u20e3\U0001f3fb-\U0001f3ff\U000e0020-\U000e007f]*"
)
_IN_URL = '[^\\s<>"()\u3000-\u303f\uff00-\uff65]'
_BRACKETED = f"\\({_IN_URL}*\\)"
# Every part either is bounded or cannot restart inside a failed attempt, so a scan stays linear.
_KINDS = {
    "tag": r"</?[A-Za-z0-9][\w:.-]{0,40}(?:(?<!\d)\s[^<>]{0,2000})?/?>|<[!?][^<>]{1,2000}>",
    "emoji": f"{_PICTURE}(?:\u200d{_PICTURE})*",
    "address": (
        f"(?<![A-Za-z0-9])(?:(?:https?|s?ftp|file)://|www\\.)(?:{_IN_URL}|{_BRACKETED})+"
        "(?<![.,;:!?'\u2019\u201d\xbb\\]])"
        f"|(?<![^\\W{UNSPACED}])(?<![.+-])(?:[^\\W{UNSPACED}]|[.+-]){{1,64}}"
        "@[A-Za-z0-9-]{1,63}(?:\\.[A-Za-z0-9-]{1,63})+"
    ),
    "format": (
        r"(?<!\d)%(?:\d{1,3}\$|\(\w{1,60}\))?[-+#0']{0,5}(?:\d{1,3}|\*)?(?:\.(?:\d{1,3}|\*))?"
        r"(?:hh|ll|[hlLzjtq])?(?:p[AB]|[A-Za-z@])|%%|(?<!\d)%\d"
        r"|[$%#]?\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*\}"
        r"|\$(?:[A-Za-z_][A-Za-z0-9_]*|\([^()\s]{1,200}\)|[@*?#])|\\[nt]"
        r"|&(?:[A-Za-z][A-Za-z0-9]{1,31}|#[0-9]{1,7}|#[xX][0-9A-Fa-f]{1,6});"
    ),
    "code": r"(?<![A-Za-z])[A-Z]{1,5}-?[0-9][A-Z0-9]*(?:[-/.][0-9]+)*",
    "number": (r"[0-9]{1,3}(?: [0-9]{3}){1,6}(?![0-9])(?:[.,][0-9]+)?|[0-9]+(?:[.,:/'-][0-9]+)*"),
}
_SPAN = re.compile("|".join(f"(?P<{kind}>{pattern})" for kind, pattern in _KINDS.items()))
# Most lines have none of these, and one character class is much quicker than the whole pattern.
_HINT = re.compile("[0-9<@%{$&\\\\/\u2300-\u2bff\ufe0f\U0001f000-\U0001faff]|www\\.")


def find_spans(text: str) -> Iterator[re.Match[str]]:
    """A match's `lastgroup` is its kind."""
    return _SPAN.finditer(text) if _HINT.search(text) else iter(())
