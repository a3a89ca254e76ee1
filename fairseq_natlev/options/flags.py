"""The options as flags of a command line."""

import argparse
from collections.abc import Sequence
from typing import Any

from ..messages import NatlevError, flag
from . import OPTIONS, type_of


def add_decoding_flags(parser: argparse.ArgumentParser, description: str) -> None:
    """An option whose flag is not given is None."""
    group = parser.add_argument_group("decoding", description)
    for name, declared in OPTIONS.items():
        default = declared.default
        allowed = declared.allowed
        details: dict[str, Any] = {"action": argparse.BooleanOptionalAction, "help": declared.help}
        if isinstance(default, tuple):
            details |= {"action": "extend", "nargs": "+", "metavar": "REGEX"}
        elif not isinstance(default, bool):
            details = {"type": type_of(name), "help": f"{declared.help} (default: {default})"}
            details |= {"choices": allowed} if isinstance(default, str) else {"metavar": "N"}
        flags = dict.fromkeys(map(flag, [name, declared.fairseq or name]))
        group.add_argument(*flags, dest=name, **details)


def parse_decoding_flags(flags: Sequence[str]) -> dict[str, Any]:
    """The options that the flags give. Raises NatlevError for any other flag."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    add_decoding_flags(parser, "")
    try:
        parsed, unknown = parser.parse_known_args(flags)
    except argparse.ArgumentError as error:
        raise NatlevError(str(error)) from None
    if unknown:
        raise NatlevError(f"{unknown[0]} is no decoding flag")
    return decoding_options(parsed)


def decoding_options(parsed: argparse.Namespace) -> dict[str, Any]:
    """Those whose flags were given."""
    return {name: getattr(parsed, name) for name in OPTIONS if getattr(parsed, name) is not None}
