"""The commands that lead up to training: `run`, `prepare`, `distill`, `align` and `toy`."""

import os
from pathlib import Path
from typing import Any

from ..messages import compiled
from .arguments import Arguments, Parser, add_data, add_shared, count, data, given


def add_run(parser: Parser) -> None:
    """follow a recipe from parallel text to tuned, exported models and a report"""
    parser.set_defaults(run=_run)
    add = parser.add_argument
    add(
        "recipe", metavar="RECIPE", help="a TOML file, or the name of one of ours, such as europarl"
    )
    add("--corpus", type=Path, metavar="DIR", help="holds train, valid and test files")
    add("--workdir", type=Path, required=True, metavar="DIR", help="run again there to resume")
    add(
        "--set",
        action="extend",
        nargs="+",
        default=[],
        metavar="KEY=VALUE",
        dest="changes",
        help="such as fertility.updates=500",
    )
    add("--dry-run", action="store_true", help="print each stage's commands, and run nothing")


def _run(args: Arguments) -> None:
    from ..recipes.running import print_stages, run_recipe

    run = print_stages if args.dry_run else run_recipe
    run(args.recipe, args.corpus, args.workdir, args.changes)


def add_prepare(parser: Parser) -> None:
    """turn parallel text into a data folder"""
    parser.set_defaults(run=_prepare)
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
    add("--separate-bpe", action="store_true", help="learn BPE and a dictionary for each side")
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


def _prepare(args: Arguments) -> None:
    from ..corpus.prepare import PrepareSettings, prepare

    prepare(PrepareSettings(**given(args, PrepareSettings)))


def add_distill(parser: Parser) -> None:
    """replace the training targets by a teacher's"""
    parser.set_defaults(run=_distill)
    add_data(parser)
    one_of = parser.add_mutually_exclusive_group(required=True).add_argument
    one_of(
        "--path", type=Path, help="a fairseq checkpoint, CTranslate2 folder or Hugging Face model"
    )
    one_of("--translations", type=Path, metavar="FILE", help="a line for each training source")
    add = parser.add_argument
    add("--prompt", metavar="TEXT", help="goes before each source")
    add("--source-code", metavar="CODE", help="a multilingual model's name for the language")
    add("--target-code", metavar="CODE")
    add("--beam", type=count(), help="beam size (default: 4)")
    add("--lenpen", type=float, help="length penalty (default: 1)")
    add(
        "--engine",
        choices=["auto", "ctranslate2", "natlev", "fairseq", "transformers"],
        help="auto takes the first of the others that can run the teacher",
    )
    precisions = ["float32", "float16", "bfloat16", "int8"]
    add("--precision", choices=precisions, help="default: float32 on a CPU, half on a GPU")
    add("--max-tokens", type=count(), help="source tokens in a batch")
    add("--min-bleu", type=float, help="refuse a teacher under this on valid (default: 0.1)")
    add("--restyle", action="store_true", help="give some pairs contractions, or no final stop")
    add(
        "--post-edit",
        action="store_true",
        help="--path is a student, whose teacher mends its drafts",
    )
    add("--num-shards", type=count(), help="processes that share the work")
    add("--shard-id", type=int, help="this one's number, from 0")
    add("--chunk-size", type=count(), help="pairs saved at a time (default: 2000)")
    add_shared(parser, "--destdir", "--device", "--encoding", "--overwrite")


def _distill(args: Arguments) -> None:
    from ..distillation.distill import DistillSettings, distill
    from ..distillation.teachers import TeacherOptions

    settings: dict[str, Any] = {"path": None, **given(args, DistillSettings)}
    options = TeacherOptions(**given(args, TeacherOptions))
    distill(data(args), DistillSettings(options=options, **settings))


def add_align(parser: Parser) -> None:
    """add fertilities to a data folder"""
    parser.set_defaults(run=_align)
    add_data(parser)
    parser.add_argument("--links", type=Path, metavar="FILE", help="Pharaoh links for training")
    parser.add_argument("--write-links", type=Path, metavar="FILE", help="also write them")
    add_shared(parser, "--threads", "--encoding", "--overwrite")


def _align(args: Arguments) -> None:
    compiled("_natlev_cpu")
    from ..corpus.align import align

    threads = args.threads or os.cpu_count() or 1
    align(data(args), threads, args.links, args.write_links, args.encoding, args.overwrite)


def add_toy(parser: Parser) -> None:
    """write a small made-up corpus"""
    parser.set_defaults(run=_toy)
    parser.add_argument("--pairs", type=count(100_000), default=6000, help="for training")
    add_shared(parser, "--destdir", "--overwrite")


def _toy(args: Arguments) -> None:
    from ..corpus.toy import write_toy_corpus

    write_toy_corpus(args.destdir, args.pairs, args.overwrite)
