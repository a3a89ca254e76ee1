"""The `natlev` command's arguments. Commands import what they need, since torch takes seconds."""

import argparse
import logging
import os
import signal
import sys
from collections.abc import Callable, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, NoReturn

from . import __version__, register
from .errors import NatlevError, flag
from .options import FERTILITY_DECODINGS, DecodingOptions
from .store.folder import Folder
from .text.pipeline import TOKENIZERS

Arguments = argparse.Namespace
Parser = argparse.ArgumentParser


class _OneLineParser(Parser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see {self.prog} --help)\n")


def _count(highest: int = 1 << 30) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or not 1 <= int(text) <= highest:
            raise argparse.ArgumentTypeError(f"expected a number from 1 to {highest}, not {text!r}")
        return int(text)

    return parse


def _given(args: Arguments, settings: Any) -> dict[str, Any]:
    """The arguments that were given and are fields of a dataclass."""
    values = {option.name: getattr(args, option.name, None) for option in fields(settings)}
    return {name: value for name, value in values.items() if value is not None}


def _add_data(parser: Parser) -> None:
    parser.add_argument("data", metavar="DATA", help="from natlev prepare or fairseq-preprocess")
    parser.add_argument("-s", "--source-lang", help="needed only if DATA holds several pairs")
    parser.add_argument("-t", "--target-lang")


def _data(args: Arguments) -> Folder:
    return Folder(args.data, args.source_lang, args.target_lang)


def _add_shared(parser: Parser, *names: str) -> None:
    shared: dict[str, dict[str, Any]] = {
        "--destdir": {"type": Path, "required": True, "help": "the folder to write"},
        "--device": {"help": "cpu, cuda or cuda:N (default: a GPU if there is one)"},
        "--encoding": {"help": "of files that are not UTF-8 and have no byte order mark"},
        "--overwrite": {"action": "store_true", "help": "replace an earlier result"},
        "--tokenizer": {"choices": TOKENIZERS, "help": "the text is raw and needs tokenising"},
    }
    for name in names:
        parser.add_argument(name, **shared[name])


def _prepare_arguments(parser: Parser) -> None:
    parser.add_argument("-s", "--source-lang", required=True)
    parser.add_argument("-t", "--target-lang", required=True)
    for split in ("train", "valid", "test"):
        parser.add_argument(f"--{split}pref", metavar="P", help="reads P.LANG or P.LANG.gz")
    bpe = parser.add_mutually_exclusive_group()
    bpe.add_argument("--bpe-merges", type=_count(), metavar="N", help="learn BPE (default: 10000)")
    bpe.add_argument("--bpe-codes", type=Path, metavar="FILE", help="fastBPE or subword-nmt codes")
    bpe.add_argument("--bpe", choices=["none"], help="keep the tokens as they are")
    parser.add_argument("--srcdict", type=Path, metavar="FILE", help="reuse a joint dictionary")
    parser.add_argument("--draft-lang", metavar="LANG", help="P.LANG holds drafts of the target")
    parser.add_argument(
        "--max-length",
        type=_count(),
        metavar="N",
        help="drop longer training pairs (default: 1023)",
    )
    _add_shared(parser, "--destdir", "--tokenizer", "--encoding", "--overwrite")


def _prepare(args: Arguments) -> None:
    from .corpus.prepare import PrepareSettings, prepare

    prepare(PrepareSettings(**_given(args, PrepareSettings)))


def _distill_arguments(parser: Parser) -> None:
    _add_data(parser)
    parser.add_argument("--path", type=Path, required=True, help="the teacher's checkpoint")
    parser.add_argument("--beam", type=_count(), help="beam size (default: 4)")
    parser.add_argument("--lenpen", type=float, help="length penalty (default: 1)")
    parser.add_argument("--engine", choices=["fairseq", "ctranslate2"], help="default: fairseq")
    parser.add_argument(
        "--precision", choices=["float32", "float16", "int8"], help="default: float32"
    )
    parser.add_argument("--max-tokens", type=_count(), help="source tokens in a batch")
    parser.add_argument("--num-shards", type=_count(), help="processes that share the work")
    parser.add_argument("--shard-id", type=int, help="this one's number, from 0")
    parser.add_argument("--chunk-size", type=_count(), help="pairs saved at a time (default: 2000)")
    _add_shared(parser, "--destdir", "--device", "--overwrite")


def _distill(args: Arguments) -> None:
    register()
    from .corpus.distill import DistillSettings, distill
    from .corpus.engines import Search

    search = Search(**_given(args, Search))
    distill(_data(args), DistillSettings(search=search, **_given(args, DistillSettings)))


def _align_arguments(parser: Parser) -> None:
    _add_data(parser)
    parser.add_argument("--links", type=Path, metavar="FILE", help="Pharaoh links for training")
    parser.add_argument("--write-links", type=Path, metavar="FILE", help="also write them")
    parser.add_argument("--threads", type=_count(1024), default=os.cpu_count() or 1)
    _add_shared(parser, "--encoding", "--overwrite")


def _align(args: Arguments) -> None:
    from .corpus.align import align

    align(_data(args), args.threads, args.links, args.write_links, args.encoding, args.overwrite)


def _export_arguments(parser: Parser) -> None:
    _add_data(parser)
    parser.add_argument("--path", required=True, help="a checkpoint, or a.pt:b.pt to average")
    parser.add_argument("--bpe-codes", type=Path, metavar="FILE", help="if DATA has none")
    _add_shared(parser, "--destdir", "--tokenizer", "--overwrite")


def _export(args: Arguments) -> None:
    register()
    from .export import export

    paths = args.path.split(os.pathsep)
    export(_data(args), paths, args.destdir, args.bpe_codes, args.tokenizer, args.overwrite)


def _translate_arguments(parser: Parser) -> None:
    parser.add_argument("model", metavar="MODEL", help="from natlev export; A:B is an ensemble")
    parser.add_argument("--input", metavar="FILE", help="default: standard input")
    drafts = parser.add_mutually_exclusive_group()
    drafts.add_argument("--drafts", metavar="FILE", help="a translation to edit for each line")
    drafts.add_argument("--draft-model", metavar="MODEL", help="a model that writes the drafts")
    parser.add_argument("--terms", metavar="FILE", help="each line's terms, separated by tabs")
    parser.add_argument("--teacher", metavar="FILE", help="a transformer that ranks candidates")
    parser.add_argument("--batch-size", type=_count(), metavar="N", help="default: 64")
    parser.add_argument("--trace", action="store_true", help="print every step on stderr")
    parser.add_argument("--html", type=Path, metavar="FILE", help="write every step as a page")
    parser.add_argument("--fp16", action="store_true", help="half precision, on a GPU")
    _add_shared(parser, "--device", "--encoding", "--overwrite")
    decoding = parser.add_argument_group("decoding")
    for option in fields(DecodingOptions):
        names = dict.fromkeys(map(flag, [option.name, option.metadata["fairseq"] or option.name]))
        text = option.metadata["help"]
        details: dict[str, Any] = {"action": "store_true", "default": None, "help": text}
        if not isinstance(option.default, bool):
            details = {"type": type(option.default), "help": f"{text} (default: {option.default})"}
            is_choice = option.name == "fertility_decoding"
            details |= {"choices": FERTILITY_DECODINGS} if is_choice else {"metavar": "N"}
        decoding.add_argument(*names, dest=option.name, **details)


def _translate(args: Arguments) -> None:
    register()
    from .stream import StreamSettings, translate_stream
    from .translator import Translator

    loading = {name: getattr(args, name) for name in ("device", "fp16", "teacher", "draft_model")}
    translator = Translator.load(args.model, **loading, **_given(args, DecodingOptions))
    translate_stream(translator, StreamSettings(**_given(args, StreamSettings)))


def _toy_arguments(parser: Parser) -> None:
    parser.add_argument("--pairs", type=_count(100_000), default=6000, help="for training")
    _add_shared(parser, "--destdir", "--overwrite")


def _toy(args: Arguments) -> None:
    from .corpus.toy import write_toy_corpus

    write_toy_corpus(args.destdir, args.pairs, args.overwrite)


def _doctor(args: Arguments) -> None:
    from .doctor import doctor

    if not doctor():
        raise NatlevError("a check failed")


_COMMANDS = {
    "prepare": ("turn parallel text into a data folder", _prepare_arguments, _prepare),
    "distill": ("replace the training targets by a teacher's", _distill_arguments, _distill),
    "align": ("add fertilities to a data folder", _align_arguments, _align),
    "export": ("make a self-contained model from checkpoints", _export_arguments, _export),
    "translate": ("translate or post-edit plain text", _translate_arguments, _translate),
    "toy": ("write a small made-up corpus", _toy_arguments, _toy),
    "doctor": ("print versions and back ends, and check the oracle", lambda _: None, _doctor),
}


def build_parser() -> Parser:
    parser = _OneLineParser(prog="natlev", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, (summary, add_arguments, run) in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        add_arguments(command)
        command.set_defaults(run=run)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(arguments)
    # Set first, or importing fairseq would send its log to stdout.
    logging.basicConfig(
        stream=sys.stderr, level=logging.WARNING, format="natlev: %(message)s", force=True
    )
    try:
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
