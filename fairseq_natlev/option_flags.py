"""The decoding options as command-line flags."""

import argparse
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

from .errors import NatlevError, flag
from .options import FERTILITY_DECODINGS, DecodingOptions


def add_decoding(parser: argparse.ArgumentParser, description: str) -> None:
    decoding = parser.add_argument_group("decoding", description)
    for option in fields(DecodingOptions):
        names = dict.fromkeys(map(flag, [option.name, option.metadata["fairseq"] or option.name]))
        text = option.metadata["help"]
        details: dict[str, Any] = {"action": argparse.BooleanOptionalAction, "help": text}
        if not isinstance(option.default, bool):
            details = {"type": type(option.default), "help": f"{text} (default: {option.default})"}
            is_choice = option.name == "fertility_decoding"
            details |= {"choices": FERTILITY_DECODINGS} if is_choice else {"metavar": "N"}
        decoding.add_argument(*names, dest=option.name, **details)


def parse_decoding(flags: Sequence[str]) -> dict[str, Any]:
    """The options that the flags give."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    add_decoding(parser, "")
    try:
        parsed, unknown = parser.parse_known_args(flags)
    except argparse.ArgumentError as error:
        raise NatlevError(str(error)) from None
    if unknown:
        raise NatlevError(f"{unknown[0]} is no decoding flag")
    return {name: value for name, value in vars(parsed).items() if value is not None}
