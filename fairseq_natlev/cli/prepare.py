"""turn parallel text into a data folder"""

from pathlib import Path

from .arguments import Arguments, Parser, add_shared, count, given


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add("-s", "--source-lang", required=True)
    add("-t", "--target-lang", required=True)
    for split in ("train", "valid", "test"):
        add(f"--{split}pref", metavar="P", help="reads P.LANG, or a file such as P.po or P.tmx")
    subwords = parser.add_mutually_exclusive_group()
    one_of = subwords.add_argument
    one_of("--sentencepiece-size", type=count(), metavar="N", help="learn SentencePiece")
    one_of("--bpe-merges", type=count(), metavar="N", help="learn BPE (the default, with 10000)")
    add_shared(subwords, "--sentencepiece-model", "--bpe-codes")
    one_of("--bpe", choices=["none"], help="keep the tokens as they are")
    one_of("--vocabulary-from", metavar="MODEL", help="those of a T5, a Marian model or an export")
    add("--srcdict", type=Path, metavar="FILE", help="reuse a dictionary, for both sides")
    add("--tgtdict", type=Path, metavar="FILE", help="if the target has one of its own")
    add("--target-text", type=Path, metavar="FILE", help="real text for the search's tables")
    add("--max-pairs", type=count(), metavar="N", help="read only so many training lines")
    add("--draft-lang", metavar="LANG", help="P.LANG holds drafts of the target")
    add("--memory-drafts", action="store_true", help="the nearest other pair is a pair's draft")
    add(
        "--max-length", type=count(), metavar="N", help="drop longer training pairs (default: 1023)"
    )
    add_shared(
        parser, "--target-bpe-codes", "--lowercase", "--tokenizer", "--encoding", "--columns"
    )
    add_shared(parser, "--destdir", "--overwrite")


def run(args: Arguments) -> None:
    from ..corpus.prepare import PrepareSettings, prepare

    prepare(PrepareSettings(**given(args, PrepareSettings)))
