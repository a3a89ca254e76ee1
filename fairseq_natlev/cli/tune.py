"""find a model's best decoding settings on a valid set, and store them in it"""

import argparse
from pathlib import Path
from typing import Any

from ..options import OPTIONS, DecodingOptions, add_decoding_flags
from .arguments import Arguments, Parser, add_shared, given


def _values(text: str) -> tuple[str, list[Any]]:
    name, _, values = text.replace("_", "-").partition("=")
    name = name.replace("-", "_")
    if name not in OPTIONS or isinstance(getattr(DecodingOptions, name), bool | tuple):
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
    add_decoding_flags(parser, "stored as given, and not searched")


def run(args: Arguments) -> None:
    from ..export.tuning import TuneSettings, tune
    from ..formats.destinations import sole_writer
    from ..formats.model_folder import ModelFolder

    chosen: dict[str, Any] = {
        "grid": dict(args.tries or ()),
        "options": given(args, DecodingOptions),
    }
    with sole_writer(args.model):
        if ModelFolder(args.model).manifest.version == 1:  # it has no checksums to store
            from ..export.model import upgrade

            upgrade(args.model)
        tune(TuneSettings(**given(args, TuneSettings), **chosen))
