"""A recipe's strings of flags for `fairseq-train`: reading, merging and writing them."""

import re
import shlex
from typing import Any

from ..errors import NatlevError, flag

Flags = dict[str, Any]
"""Values by the name of their flag. True is a switch, and False or None leaves the flag out."""


def split_flags(text: str) -> list[str]:
    """Single quotes group words. Double quotes stay, since JSON needs them."""
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace_split, lexer.quotes, lexer.commenters, lexer.escape = True, "'", "", ""
    try:
        return list(lexer)
    except ValueError as error:
        raise NatlevError(f"{text!r}: {error}") from None


def parse_flags(*texts: str) -> Flags:
    """A switch has the value True. A later flag replaces an earlier one, and --no-X removes --X."""
    flags, name = Flags(), None
    for word in (word for text in texts for word in split_flags(text)):
        if match := re.fullmatch(r"--([a-z][\w-]*)(?:=(.*))?", word, re.DOTALL):
            name = match[1].replace("-", "_")
            if name.startswith("no_") and flags.pop(name.removeprefix("no_"), None):
                name = None
            else:
                flags[name] = True if match[2] is None else [match[2]]
        elif name is None:
            raise NatlevError(f"expected a flag such as --dropout, not {word!r}")
        else:
            flags[name] = [word] if flags[name] is True else [*flags[name], word]
    return flags


def as_arguments(flags: Flags) -> list[str]:
    arguments = []
    for name, value in flags.items():
        if value is True:
            arguments.append(flag(name))
        elif value is not False and value is not None:
            arguments += [flag(name), *map(str, value if isinstance(value, list) else [value])]
    return arguments


def as_text(flags: Flags) -> str:
    return " ".join(word if word.split() == [word] else f"'{word}'" for word in as_arguments(flags))
