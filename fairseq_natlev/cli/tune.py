"""find a model's best decoding settings on a valid set, and store them in it"""

import argparse
from pathlib import Path
from typing import Any

from ..option_flags import add_decoding
from ..optional import require
from ..options import HELP, DecodingOptions
from .arguments import Arguments, Parser, add_shared, given


def _values(text: str) -> tuple[str, list[Any]]:
    name, _, values = text.replace("_", "-").partition("=")
    name = name.replace("-", "_")
    if name not in HELP or isinstance(getattr(DecodingOptions, name), bool):
        raise argparse.ArgumentTypeError(f"expected a decoding option with numbers, not {text!r}")
    return name, [type(getattr(DecodingOptions, name))(value) for value in values.split(",")]


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="from natlev export")
    add("--input", required=True, metavar="FILE")
    add("--reference", required=True, metavar="FILE")
    add("--drafts", metavar="FILE", help="tune for editing drafts like these")
    add(
        "--try",
        type=_values,
        action="append",
        dest="tries",
        metavar="OPTION=A,B",
        help="such as eos-penalty=0,1",
    )
    add_shared(parser, "--memory", "--device", "--threads", "--encoding", "--user-dir")
    add_decoding(parser, "stored as given, and not searched")


def run(args: Arguments) -> None:
    module = require(".shipping.tuning", "natlev tune")
    chosen = {"grid": dict(args.tries or ()), "options": given(args, DecodingOptions)}
    module.tune(module.TuneSettings(**given(args, module.TuneSettings), **chosen))
