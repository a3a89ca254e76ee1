"""`natlev analyze`."""

import json
import tempfile
from pathlib import Path

from ..formats.model_folder import export_of, open_folder
from ..messages import NatlevError
from ..options.flags import add_decoding_flags, decoding_options
from ..text.reader import read_texts
from ..text.tables import FORMATS, table_of
from .arguments import Arguments, Parser, add_shared

_LOADING = ("teacher", "device", "threads")


def add_analyze(parser: Parser) -> None:
    """give a model's iterations, edits, fertilities, repeats and latency, by sentence length"""
    parser.set_defaults(run=_analyze)
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="from natlev export, or a checkpoint")
    add("--input", required=True, metavar="FILE")
    add("--drafts", metavar="FILE", help="a translation to edit for each line")
    add("--data", metavar="DATA", help="a checkpoint's data folder (default: that of its training)")
    add("--teacher", metavar="FILE", help="a transformer that ranks candidates")
    add("--format", choices=[*FORMATS, "json"], default="text", help="default: text")
    add_shared(parser, "--device", "--threads", "--encoding", "--user-dir")
    add_decoding_flags(parser, "these override what the model stores; no teacher verifies unasked")


def _analyze(args: Arguments) -> None:
    from ..localization.translator import Translator
    from ..recipes.analysis import HEADINGS, analyze

    texts = read_texts([args.input, *filter(None, [args.drafts])], args.encoding)
    if not any(texts[0]):
        raise NatlevError(f"{args.input}: holds no text")
    options = decoding_options(args)
    options.setdefault("verify", "never")
    loading = {name: getattr(args, name) for name in _LOADING}
    with tempfile.TemporaryDirectory() as scratch:
        translator = Translator.load(_as_a_model(args, Path(scratch)), **loading, **options)
        results = analyze(translator, *texts)
    if args.format == "json":
        print(json.dumps(results, indent=2))
    else:
        rows = [*results["by_length"], results["all"]]
        print(FORMATS[args.format](table_of(HEADINGS, rows)), end="")


def _as_a_model(args: Arguments, scratch: Path) -> Path:
    """A checkpoint is exported as it is, with no tuning."""
    from ..export.model import ExportSettings, export
    from ..tasks.checkpoints import load_state

    exported = export_of(args.model) if args.model.is_file() else None
    if exported or not args.model.is_file():
        if args.data:
            raise NatlevError("--data is for a checkpoint; a model has its own dictionary")
        return exported.path if exported else Path(args.model)
    task = load_state(args.model)["cfg"].task
    data = args.data or task.data
    if not Path(data).is_dir():
        raise NatlevError(f"{data}: no such folder; give the checkpoint's data folder as --data")
    folder = open_folder(data, task.source_lang, task.target_lang)
    export(folder, [args.model], scratch / "model", ExportSettings(tune=False, teacher=False))
    return scratch / "model"
