"""The `natlev` command. A subcommand imports what it needs when it runs: torch takes seconds."""

import argparse
import logging
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from .. import __version__
from ..messages import NatlevError, needed_for
from ..registration import import_plugin
from ..text.reader import LONE_SURROGATE
from . import analyze, doctor, score, shipping, training, translate

_COMMANDS = (
    *(training.add_run, training.add_prepare, training.add_distill, training.add_align),
    *(shipping.add_average, shipping.add_export, shipping.add_upgrade, shipping.add_tune),
    *(translate.add_translate, score.add_score, analyze.add_analyze),
    *(training.add_toy, doctor.add_doctor),
)


class _OneLineParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see {self.prog} --help)\n")


def build_parser() -> argparse.ArgumentParser:
    parser = _OneLineParser(prog="natlev", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND", dest="command")
    for add in _COMMANDS:
        name = add.__name__.removeprefix("add_")
        summary = add.__doc__
        add(commands.add_parser(name, help=summary, description=summary, allow_abbrev=False))
    return parser


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    """A plugin is imported first, since it may add flags."""
    early = _OneLineParser(prog="natlev", add_help=False, allow_abbrev=False)
    early.add_argument("--user-dir")
    if user_dir := early.parse_known_args(arguments)[0].user_dir:
        import_plugin(user_dir)
    return build_parser().parse_args(arguments)


def main(arguments: Sequence[str] | None = None) -> int:
    args = argparse.Namespace()
    # Set first, or importing fairseq would send its log to stdout.
    logging.basicConfig(
        stream=sys.stderr, level=logging.WARNING, format="natlev: %(message)s", force=True
    )
    try:
        args = _parse(arguments)
        for argument in filter(LONE_SURROGATE.search, [vars(args).get("prompt") or ""]):
            raise NatlevError(f"--prompt {argument!a}: is not text in this terminal's encoding")
        with needed_for(f"natlev {args.command}"):
            args.run(args)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes at exit
        return 128 + signal.SIGPIPE
    except NatlevError as error:
        return _fail(str(error))
    except OSError as error:
        place = error.filename or getattr(args, "destdir", None) or "writing the output"
        return _fail(f"{place}: {error.strerror or error}")
    return 0


def _fail(message: str) -> int:
    print(f"natlev: error: {message}", file=sys.stderr)
    return 1
