"""Arguments that several commands take."""

import argparse
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any

Arguments = argparse.Namespace
Parser = argparse.ArgumentParser


def count(highest: int = 1 << 30) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or not 1 <= int(text) <= highest:
            raise argparse.ArgumentTypeError(f"expected a number from 1 to {highest}, not {text!r}")
        return int(text)

    return parse


_FILE: dict[str, Any] = {"type": Path, "metavar": "FILE"}
_SHARED: dict[str, dict[str, Any]] = {
    "--bpe-codes": {**_FILE, "help": "fastBPE or subword-nmt codes"},
    "--columns": {"metavar": "SOURCE,TARGET", "help": "a table's columns, by heading or number"},
    "--destdir": {"type": Path, "required": True, "help": "the folder to write"},
    "--device": {"help": "cpu, cuda or cuda:N (default: a GPU if there is one)"},
    "--encoding": {"help": "of the text files (default: UTF-8, or that of a byte order mark)"},
    "--lowercase": {"action": "store_true", "help": "lower-case all text"},
    "--memory": {
        "action": "append",
        "metavar": "FILE",
        "help": "past translations: TMX, PO, MO, XLIFF, CSV, TSV or a folder; can be repeated",
    },
    "--overwrite": {"action": "store_true", "help": "replace an earlier result"},
    "--sentencepiece-model": {**_FILE, "help": "a SentencePiece model for both sides"},
    "--target-bpe-codes": {**_FILE, "help": "if the target has codes of its own"},
    "--ter-case-sensitive": {"action": "store_true", "help": "as post-editing tasks score"},
    "--threads": {
        "type": count(1024),
        "metavar": "N",
        "help": "default: by the cores and the model",
    },
    "--tokenizer": {"choices": ["moses"], "help": "the text is raw and needs tokenising"},
    "--user-dir": {"metavar": "DIR", "help": "registers a model of your own"},
}


def add_shared(parser: Any, *names: str) -> None:
    for name in names:
        parser.add_argument(name, **_SHARED[name])


def add_data(parser: Parser) -> None:
    parser.add_argument("data", metavar="DATA", help="from natlev prepare or fairseq-preprocess")
    parser.add_argument("-s", "--source-lang", help="needed only if DATA holds several pairs")
    parser.add_argument("-t", "--target-lang")


def data(args: Arguments) -> Any:
    from ..formats.data_folder import DataFolder

    return DataFolder(args.data, args.source_lang, args.target_lang)


def given(args: Arguments, settings: Any) -> dict[str, Any]:
    """The arguments that were given and are fields of a dataclass."""
    values = {option.name: getattr(args, option.name, None) for option in fields(settings)}
    return {name: value for name, value in values.items() if value is not None}
