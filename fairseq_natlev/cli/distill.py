"""replace the training targets by a teacher's"""

from pathlib import Path
from typing import Any

from .arguments import Arguments, Parser, add_data, add_shared, count, data, given


def add_arguments(parser: Parser) -> None:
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
        choices=["auto", "ctranslate2", "fairseq", "transformers"],
        help="auto is CTranslate2 where it works, and else the teacher's own library",
    )
    precisions = ["float32", "float16", "bfloat16", "int8"]
    add("--precision", choices=precisions, help="default: float32 on a CPU, half on a GPU")
    add("--max-tokens", type=count(), help="source tokens in a batch")
    add("--min-bleu", type=float, help="refuse a teacher under this on valid (default: 0.1)")
    add("--restyle", action="store_true", help="give some pairs contractions, or no final stop")
    add("--num-shards", type=count(), help="processes that share the work")
    add("--shard-id", type=int, help="this one's number, from 0")
    add("--chunk-size", type=count(), help="pairs saved at a time (default: 2000)")
    add_shared(parser, "--destdir", "--device", "--encoding", "--overwrite")


def run(args: Arguments) -> None:
    from ..corpus.distill import DistillSettings, distill
    from ..teachers.base import TeacherOptions

    settings: dict[str, Any] = {"path": None, **given(args, DistillSettings)}
    options = TeacherOptions(**given(args, TeacherOptions))
    distill(data(args), DistillSettings(options=options, **settings))
