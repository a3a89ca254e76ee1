"""make a self-contained model from checkpoints"""

from pathlib import Path

from ..option_flags import add_decoding
from ..optional import require
from ..options import DecodingOptions
from ..store.paths import split_paths
from .arguments import Arguments, Parser, add_data, add_shared, data, given

_KEYWORDS = "target_bpe_codes sentencepiece_model lowercase target_text draft_model teacher"


def add_arguments(parser: Parser) -> None:
    add_data(parser)
    add = parser.add_argument
    add("--path", required=True, help="a checkpoint, or a.pt:b.pt to average")
    add("--draft-model", type=Path, metavar="MODEL", help="carry a model that writes the drafts")
    add("--teacher", type=Path, metavar="FILE", help="carry a transformer that ranks candidates")
    add("--target-text", type=Path, metavar="FILE", help="real text for the search's tables")
    text = parser.add_argument_group("text", "needed only where DATA does not record them")
    add_shared(text, "--bpe-codes", "--target-bpe-codes", "--sentencepiece-model")
    add_shared(text, "--tokenizer", "--lowercase")
    add_shared(parser, "--destdir", "--user-dir", "--overwrite")
    add_decoding(parser, "stored in the model")


def run(args: Arguments) -> None:
    export = require(".shipping.export", "natlev export").export
    if args.user_dir is not None:
        require(".interop.plugin", "--user-dir").import_user_dir(args.user_dir)
    export(
        data(args),
        split_paths(args.path),
        args.destdir,
        args.bpe_codes,
        args.tokenizer,
        args.overwrite,
        options=given(args, DecodingOptions),
        **{name: getattr(args, name) for name in _KEYWORDS.split()},
    )
