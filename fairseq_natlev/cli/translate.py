"""`natlev translate`: translate or post-edit plain text, or fill in a PO or XLIFF file."""

from pathlib import Path

from ..options.flags import add_decoding_flags, decoding_options
from .arguments import Arguments, Parser, add_shared, count, given

_LOADING = """device fp16 teacher draft_model backend threads glossary memory columns encoding
    user_dir"""


def add_translate(parser: Parser) -> None:
    """translate or post-edit plain text, or fill in a PO or XLIFF file"""
    parser.set_defaults(run=_translate)
    add = parser.add_argument
    add("model", metavar="MODEL", help="from natlev export; A:B is an ensemble")
    add("--input", metavar="FILE", help="lines, or PO, POT or XLIFF (default: standard input)")
    add("--output", type=Path, metavar="FILE", help="default: standard output")
    one_of = parser.add_mutually_exclusive_group().add_argument
    one_of("--drafts", metavar="FILE", help="a translation to edit for each line")
    one_of("--draft-model", metavar="MODEL", help="a model that writes the drafts")
    add(
        "--no-draft-model",
        action="store_const",
        const=False,
        dest="draft_model",
        help="leave out the one that MODEL carries",
    )
    add("--terms", metavar="FILE", help="each line's target terms, separated by tabs")
    add(
        "--glossary",
        action="append",
        metavar="FILE",
        help="terms: TSV, CSV or TBX; can be repeated",
    )
    add_shared(parser, "--memory", "--columns")
    add("--teacher", metavar="FILE", help="a transformer that ranks candidates")
    add("--trace", action="store_true", help="print every step on stderr")
    add("--html", type=Path, metavar="FILE", help="write every step as a page")
    add("--json", action="store_true", help="print each line's result and steps as JSON")
    add("--batch-size", type=count(), metavar="N", help="default: 64")
    add("--workers", type=count(256), metavar="N", help="processes, for a large file (default: 1)")
    add(
        "--backend", choices=["auto", "torch", "onnx"], default="auto", help="auto is ONNX on a CPU"
    )
    add("--fp16", action="store_true", help="half precision, on a GPU")
    add_shared(parser, "--device", "--threads", "--encoding", "--user-dir", "--overwrite")
    add_decoding_flags(parser, "these override what the model stores")


def _translate(args: Arguments) -> None:
    from ..localization.translator import Translator
    from .stream import StreamSettings, translate_stream

    loading = {name: getattr(args, name) for name in _LOADING.split()}
    if (args.workers or 1) > 1:
        loading["threads"] = args.threads or 1
    translator = Translator.load(args.model, **loading, **decoding_options(args))
    translate_stream(translator, StreamSettings(**given(args, StreamSettings)))
