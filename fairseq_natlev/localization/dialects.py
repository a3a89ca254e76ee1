"""Format strings: the dialects that we know, and the order of their arguments."""

import re
from collections.abc import Sequence

_WIDTH = r"(?:\d{1,3}|\*(?:\d{1,3}\$)?)"
_SIZES = rf"[-+#0',]{{0,5}}{_WIDTH}?(?:\.{_WIDTH})?"
_PRINTF = rf"%(?:\d{{1,3}}\$)?{_SIZES}(?:hh|ll|I64|I32|[hlLzjtqI])?"
ANGLED = rf"{_PRINTF}<\w{{1,40}}>(?:(?<!\d>)(?<!MAX>)(?<!PTR>){_SIZES}[a-zA-Z])?"
"""C's %<PRIu64> and Ruby's %<count>d. They are found first, since they look like tags."""
# Each one either is bounded or cannot restart inside a failed attempt, so a scan stays linear.
DIALECTS = {
    "Windows": r"%[A-Z][A-Z0-9_]{2,40}%",
    "Symfony": r"%[a-z][a-z_]{2,40}%(?![%\w])",
    "Apple's plurals": r"%#@\w{1,60}@",
    "Qt": r"%L\d{1,2}",
    "Python": rf"%\([\w.-]{{1,60}}\){_SIZES}[A-Za-z]",
    "printf": rf"(?<!\d){_PRINTF}(?:p[AB]|[A-Za-z@])|%%",
    "printf after a digit": rf"{_PRINTF}[diuoxXfs](?![A-Za-z'\u2019])",
    "printf with a space": r"(?<!\d)(?<!\d )% \d{0,2}[dif](?![\w'\u2019])",
    "numbered": r"(?<!\d)%\d{1,2}|\$\d(?![\d]|[.,]\d| ?(?:[mb]illion|[mb]n?\b))",
    "braces": r"[$%#]?\{(?!-)(?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*\}",
    "shell and i18next": r"\$(?:t?\([^()\s]{1,200}\)|[A-Za-z_][A-Za-z0-9_]*|[@*?#])",
    "Laravel": r"(?<![^\s(\"']):[a-z][a-z_0-9]{1,40}\b",
}
_NUMBERED = re.compile(r"(?<=[%*])\d+\$|(?<=^\{)\d+(?=[:!}])")
_UNNUMBERED_PRINTF = re.compile(rf"%(?!\d+\$) ?{_SIZES}(?:[a-zA-Z0-9]{{1,4}}|@|<PRI\w+>)")
_UNNUMBERED_BRACES = re.compile(r"\{(?:[:!][^{}]*)?\}")


def takes_the_next_argument(text: str) -> bool:
    """Whether a format string means another value when it changes places with another."""
    if text == "%m" or re.fullmatch(r"%L?\d+", text):
        return False
    return bool(_UNNUMBERED_PRINTF.fullmatch(text) or _UNNUMBERED_BRACES.fullmatch(text))


def numbered(formats: Sequence[str]) -> list[str]:
    """A string's unnumbered formats, in its order, each with its argument's number."""
    result = []
    printf = 0
    braces = 0
    for text in formats:
        if text.startswith("{"):
            result.append(f"{{{braces}{text[1:]}")
            braces += 1
            continue
        first, *after_stars = text[1:].split("*")
        for rest in after_stars:  # a width or a precision is an argument too, and comes first
            printf += 1
            first += f"*{printf}${rest}"
        printf += 1
        result.append(f"%{printf}${first}")
    return result


def same_arguments(written: Sequence[str], wanted: Sequence[str]) -> bool:
    """Whether a translation's formats read each argument as its source's do."""
    ours, theirs = ([*filter(takes_the_next_argument, side)] for side in (written, wanted))
    if ours == theirs:
        return sorted(written) == sorted(wanted)
    others = [text for text in wanted if text not in theirs]
    return sorted(written) == sorted([*others, *numbered(theirs)])


def unnumbered(text: str) -> str:
    return _NUMBERED.sub("", text)
