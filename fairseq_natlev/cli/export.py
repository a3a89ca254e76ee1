"""make a self-contained, tuned model from checkpoints"""

from pathlib import Path

from ..options import DecodingOptions, add_decoding_flags
from ..utils.paths import split_paths
from .arguments import Arguments, Parser, add_data, add_shared, given


def add_arguments(parser: Parser) -> None:
    add_data(parser)
    add = parser.add_argument
    add("--path", required=True, help="a checkpoint, or a.pt:b.pt to average")
    add("--no-tune", action="store_false", dest="tune", help="neither search nor tune")
    add("--draft-model", type=Path, metavar="MODEL", help="carry a model that writes the drafts")
    add("--teacher", type=Path, help="carry this checkpoint, T5 or Marian (default: its start)")
    add("--no-teacher", action="store_const", const=False, dest="teacher", help="carry none")
    add("--target-text", type=Path, metavar="FILE", help="real text for the search's tables")
    text = parser.add_argument_group("text", "needed only where DATA does not record them")
    add_shared(text, "--bpe-codes", "--target-bpe-codes", "--sentencepiece-model")
    add_shared(text, "--tokenizer", "--lowercase")
    add_shared(parser, "--destdir", "--user-dir", "--overwrite")
    add_decoding_flags(parser, "stored in the model, and not tuned")


def run(args: Arguments) -> None:
    from ..export.model import ExportSettings, export
    from ..formats.destinations import sole_writer
    from ..formats.model_folder import open_folder
    from ..translator.loading import import_plugin

    if args.user_dir is not None:
        import_plugin(args.user_dir)
    settings = ExportSettings(given(args, DecodingOptions), **given(args, ExportSettings))
    with sole_writer(args.destdir):  # DATA may be the destination
        data = open_folder(args.data, args.source_lang, args.target_lang)
        export(data, split_paths(args.path), args.destdir, settings)
