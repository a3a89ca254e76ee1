"""The format flags of gettext. A flag says what is a directive, so we need not guess."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from .dialects import numbered, same_arguments, takes_the_next_argument
from .spans import find_spans


class Dialect(NamedTuple):
    directive: str
    doubled: str = ""
    """The characters that text writes twice."""
    forbidden: str = ""
    """Those that text cannot have at all."""
    can_number: bool = False
    """Whether %s may become %2$s."""


_PRINTF = (
    r"%(?:\([^()]*\)|\[\d+\]|<(?!PRI)\w+>|[-+ #'_,.*:$^(=!\d])*"
    r"(?:<PRI\w+>|\{\w+\}|(?:hh|ll|I64|[hlLzZjtTqIvV][+#]?)?[A-Za-z@]|<s)"
)
_BRACES = r"\{(?:[^{}]|\{[^{}]*\})*\}"
_FAMILIES = {
    "c objc awk tcl perl ruby d javascript librep java-printf sh-printf ocaml gfc-internal": (
        Dialect(_PRINTF, "%", can_number=True)
    ),
    "python lua go elisp object-pascal modula2": Dialect(_PRINTF, "%"),
    "php": Dialect(rf"%(?:\d+\$)?'.\d*[A-Za-z]|{_PRINTF}", "%", can_number=True),
    "gcc-internal": Dialect(rf"%[<>'{{}}]|{_PRINTF}", "%", can_number=True),
    "boost": Dialect(rf"%\d+%|%\|[^|]*\||{_PRINTF}", "%", can_number=True),
    "smalltalk ycp": Dialect(r"%\d", "%"),
    "qt qt-plural kde": Dialect(r"%L?(?:\d+|n)"),
    "kde-kuit": Dialect(r"%\d+|<[^<>]+>", forbidden="<"),
    "lisp scheme": Dialect(r"~(?:'.|[-+\d,vV#])*[:@]*(?:/[^/]*/|[^~])", "~"),
    "python-brace csharp c++ rust": Dialect(_BRACES, "{}", can_number=True),
    "java": Dialect(f"'[^']+'|{_BRACES}", "'", forbidden="{}"),
    "perl-brace": Dialect(r"\{\w+\}"),
    "sh": Dialect(r"\$\w+|\$\{\w+\}", forbidden="$"),
}
FLAGS = {f"{name}-format": family for names, family in _FAMILIES.items() for name in names.split()}
# A translator may pad or cut an argument in another way.
_WIDTHS = re.compile(r"(?<=[%$])(?<!^\$)[-+ #']*\d*(?:\.\d+)?(?=[A-Za-z<])")
_PER_CENT = re.compile(r"(?<!\S)(?<!\d )%(?: |(?=[a-z]{3,}\b(?!%)))")
# These name their argument, or take none, so they may stand anywhere.
_MOVABLE = re.compile(
    r"%[m<>']|%L?(?:\d+%?|n)|%\|?\d+[$:].*|%(?:[({]|<(?!PRI))\w.*|\{[^:!}].*|\$.*|~%|'.*"
)


class FormatString:
    """A source with format flags: what the model reads of it, and what may be written for it."""

    def __init__(self, source: str, flags: Sequence[str]) -> None:
        self._dialects = [FLAGS[flag] for flag in flags if flag in FLAGS]
        self._is_prose = any(flag.removeprefix("no-") in FLAGS.keys() - {flag} for flag in flags)
        self._doubled = "".join(dialect.doubled for dialect in self._dialects)
        self._escapes = [2 * mark for mark in self._doubled]
        self._marks = self._doubled + "".join(dialect.forbidden for dialect in self._dialects)
        patterns = [
            *map(re.escape, self._escapes),
            *(dialect.directive for dialect in self._dialects),
        ]
        self._pattern = re.compile("|".join(patterns) or "(?!)")
        self._source = source
        self._hidden = dict[tuple[str, int], str]()
        self.directives = self._directives(source)
        self.can_number = all(dialect.can_number for dialect in self._dialects)

    def _directives(self, text: str) -> list[str]:
        return [found for found in self._pattern.findall(text) if found not in self._escapes]

    def readable(self, text: str) -> str:
        """With a stand-in such as {#1} for each directive that `find_spans` would misread."""
        if self._is_prose and not self._dialects:
            self._hidden["%", 1] = "{#1}"
            return _PER_CENT.sub("{#1} ", text)
        known = {part[:2] for part in find_spans(text)}
        seen = Counter[str]()

        def shown(match: re.Match[str]) -> str:
            if match[0] == "''" or match.span() in known:
                return match[0].replace("''", "'")
            seen[match[0]] += 1
            key = match[0], seen[match[0]]
            return self._hidden.setdefault(key, f"{{#{len(self._hidden) + 1}}}")

        return self._pattern.sub(shown, text)

    def written(self, text: str) -> str:
        """The directives come back, and a mark that is only text is doubled."""
        if self._is_prose:  # a model that reads "17 of the votes" may add the sign itself
            text = text.replace("{#1} %", "{#1}")
        arguments = [*filter(takes_the_next_argument, self.directives)]
        kept = [*self.directives, *numbered(arguments), *self._escapes]
        forms = {mark: 2 * mark for mark in self._doubled} | {escape: escape for escape in kept}
        forms |= {stand_in: directive for (directive, _), stand_in in self._hidden.items()}
        pattern = "|".join(map(re.escape, sorted(forms, key=len, reverse=True)))
        return re.sub(pattern, lambda match: forms[match[0]], text) if forms else text

    def allows(self, text: str) -> bool:
        """Whether a program can use the text in place of the source."""
        sides = [
            [_WIDTHS.sub("", directive) for directive in self._directives(side)]
            for side in (text, self._source)
        ]
        fixed = [
            [directive for directive in side if not _MOVABLE.fullmatch(directive)] for side in sides
        ]
        is_in_order = fixed[0] == fixed[1] and sorted(sides[0]) == sorted(sides[1])
        is_numbered = self.can_number and not fixed[0] and same_arguments(*sides)
        ours, theirs = (self._pattern.sub("", side) for side in (text, self._source))
        has_a_stray = any(ours.count(mark) > theirs.count(mark) for mark in self._marks)
        return (is_in_order or is_numbered) and not has_a_stray
