"""The commands that write a model: `average`, `export`, `upgrade` and `tune`."""

import argparse
from pathlib import Path
from typing import Any

from ..formats.folder import split_paths
from ..messages import NatlevError, note
from ..options import OPTIONS, type_of
from ..options.flags import add_decoding_flags, decoding_options
from .arguments import Arguments, Parser, add_data, add_shared, given


def add_average(parser: Parser) -> None:
    """write the mean of checkpoints as a plain checkpoint"""
    parser.set_defaults(run=_average)
    parser.add_argument("checkpoints", type=Path, nargs="+", metavar="CHECKPOINT")
    parser.add_argument("--output", type=Path, required=True, metavar="FILE")
    add_shared(parser, "--overwrite")


def _average(args: Arguments) -> None:
    from ..export.averaging import average

    average(args.checkpoints, args.output, args.overwrite)


def add_export(parser: Parser) -> None:
    """make a self-contained, tuned model from checkpoints"""
    parser.set_defaults(run=_export)
    add_data(parser)
    add = parser.add_argument
    add("--path", required=True, help="a checkpoint, or a.pt:b.pt to average")
    add("--no-tune", action="store_false", dest="tune", help="neither search nor tune")
    add("--teacher", type=Path, help="carry this checkpoint, T5 or Marian (default: its start)")
    add("--no-teacher", action="store_const", const=False, dest="teacher", help="carry none")
    add("--target-text", type=Path, metavar="FILE", help="real text for the search's tables")
    form = parser.add_mutually_exclusive_group().add_argument
    form("--compact", action="store_true", help="only 16-bit weights and subwords, for sharing")
    form("--for-serving", action="store_true", help="only what the light wheel reads")
    text = parser.add_argument_group("text", "needed only where DATA does not record them")
    add_shared(text, "--bpe-codes", "--target-bpe-codes", "--sentencepiece-model")
    add_shared(text, "--tokenizer", "--lowercase")
    add_shared(parser, "--destdir", "--user-dir", "--overwrite")
    add_decoding_flags(parser, "stored in the model, and not tuned")


def _export(args: Arguments) -> None:
    from ..export.model import ExportSettings, export
    from ..formats.destinations import sole_writer
    from ..formats.model_folder import open_folder

    settings = ExportSettings(decoding_options(args), **given(args, ExportSettings))
    with sole_writer(args.destdir):  # DATA may be the destination
        data = open_folder(args.data, args.source_lang, args.target_lang)
        paths = split_paths(args.path)
        export(data, paths, args.destdir, settings)
    advice = "; `natlev upgrade` makes it faster" * settings.compact
    note(f"wrote {args.destdir}: a model from {len(paths)} checkpoint(s){advice}")


def add_upgrade(parser: Parser) -> None:
    """bring an exported model to the current format"""
    parser.set_defaults(run=_upgrade)
    parser.add_argument("model", type=Path, metavar="MODEL")
    parser.add_argument("--destdir", type=Path, help="default: in place")
    add_shared(parser, "--overwrite")


def _upgrade(args: Arguments) -> None:
    from ..export.model import upgrade

    upgrade(args.model, args.destdir, args.overwrite)


def _values(text: str) -> tuple[str, list[Any]]:
    name, _, values = text.replace("_", "-").partition("=")
    name = name.replace("-", "_")
    if name not in OPTIONS or type_of(name) in (bool, tuple):
        raise argparse.ArgumentTypeError(f"expected a decoding option with numbers, not {text!r}")
    return name, list(map(type_of(name), values.split(",")))


def add_tune(parser: Parser) -> None:
    """find a model's best decoding settings on a valid set, and store them in it"""
    parser.set_defaults(run=_tune)
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="from natlev export")
    add("--input", required=True, metavar="FILE")
    add("--reference", required=True, metavar="FILE")
    add("--drafts", metavar="FILE", help="tune for editing drafts like these")
    add("--metric", choices=["bleu", "ter"], help="default: ter with --drafts, and else bleu")
    add(
        "--try",
        type=_values,
        action="append",
        dest="tries",
        metavar="OPTION=A,B",
        help="such as eos-penalty=0,1",
    )
    add_shared(parser, "--ter-case-sensitive", "--memory", "--device", "--threads")
    add_shared(parser, "--encoding", "--user-dir")
    add_decoding_flags(parser, "stored as given, and not searched")


def _tune(args: Arguments) -> None:
    from ..export.tuning import Tuning, objective, store, tune
    from ..formats.destinations import sole_writer
    from ..formats.model_folder import ModelFolder
    from ..localization.translator import Translator
    from ..text.reader import read_texts

    by_ter = args.drafts and args.metric != "bleu"
    if not by_ter and (args.metric == "ter" or args.ter_case_sensitive):
        raise NatlevError("tuning by TER needs --drafts, and no --metric bleu")
    paths = [args.input, args.reference, *filter(None, [args.drafts])]
    texts = read_texts(paths, args.encoding)
    for path, lines in zip(paths[:2], texts, strict=False):
        if not any(lines):
            raise NatlevError(f"{path}: holds no text")
    options = decoding_options(args)
    loading = {name: getattr(args, name) for name in ("memory", "encoding", "device", "threads")}
    with sole_writer(args.model):
        if not ModelFolder(args.model).manifest.can_store_settings:
            from ..export.model import upgrade

            upgrade(args.model)
        translator = Translator.load(args.model, **loading, **options)
        merit = None if by_ter else objective
        tuning = Tuning(dict(args.tries or ()), options, merit, args.ter_case_sensitive)
        tried = tune(translator, texts, tuning)
        store(translator.folder, tried, texts, print)
