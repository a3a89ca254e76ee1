"""The check of a translation against its source: the same parts, in an order that is safe."""

import re
from collections.abc import Sequence

from .dialects import numbered, same_arguments, takes_the_next_argument, unnumbered
from .markup import Part
from .masking import Masked, Span
from .output import Output
from .spans import find_spans, replaced

# Where a source has such a character only in its parts, it has a meaning to a program.
_SYNTAX = "%{}<>&$\\`*[]"


def remove_stray_syntax(source: Masked, output: Output) -> None:
    """A lone % or {, or a format that the model made up, would break the string around it."""
    for part in find_spans(output.text):
        if part.kind == "format" and output.is_free(part[:2]):
            output.remove(part[:2])
    in_parts = set("".join(part.text for part in source.parts if part.kind != "number"))
    for character in in_parts.intersection(_SYNTAX).difference(source.words):
        for stray in re.finditer(re.escape(character), output.text):
            if output.is_free(stray.span()):
                output.replace(stray.span(), "")


def arguments(parts: Sequence[Part]) -> list[Part]:
    return [p for p in parts if p.kind == "format" and takes_the_next_argument(p.text)]


def in_a_safe_order(
    text: str, source: Masked, placed: Sequence[Span], patterns: Sequence[str]
) -> str:
    """Unnumbered arguments that the translation has reordered get their numbers.

    `placed` are the source's visible spans, in the translation's order.
    """
    wanted = arguments(source.parts)
    written = arguments([p for s in placed for p in s.parts])
    if wanted == written or sorted(wanted) != sorted(written):
        return text
    found = arguments(find_spans(text, patterns))
    if [part.text for part in found] != [part.text for part in written]:
        return text
    with_numbers = dict(zip(wanted, numbered([part.text for part in wanted]), strict=True))
    new = {part: with_numbers[argument] for part, argument in zip(found, written, strict=True)}
    return replaced(text, found, new.__getitem__)


def without_numbers(text: str, source: str) -> str:
    """For a dialect that cannot number its arguments: the source's, in the source's order."""
    wanted = arguments(find_spans(source))
    parts = (part for part in find_spans(text) if part.kind == "format")
    found = [part for part in parts if takes_the_next_argument(unnumbered(part.text))]
    if len(found) != len(wanted):
        return text
    return replaced(
        text, found, dict(zip(found, (p.text for p in wanted), strict=True)).__getitem__
    )


def has_the_parts(text: str, parts: Sequence[Part], patterns: Sequence[str] = ()) -> bool:
    """Whether a text has a source's tags in their order, and reads its arguments as that does."""
    sides = find_spans(text, patterns), parts
    tags = [[part.text for part in side if part.kind in ("tag", "emoji")] for side in sides]
    written, wanted = ([part.text for part in side if part.kind == "format"] for side in sides)
    return tags[0] == tags[1] and same_arguments(written, wanted)
