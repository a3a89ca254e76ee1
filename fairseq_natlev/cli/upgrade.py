"""bring an exported model to the current format"""

from pathlib import Path

from .arguments import Arguments, Parser, add_shared


def add_arguments(parser: Parser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL")
    parser.add_argument("--destdir", type=Path, help="default: in place")
    add_shared(parser, "--overwrite")


def run(args: Arguments) -> None:
    from ..export.model import upgrade

    upgrade(args.model, args.destdir, args.overwrite)
