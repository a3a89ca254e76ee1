"""write a small made-up corpus"""

from .arguments import Arguments, Parser, add_shared, count


def add_arguments(parser: Parser) -> None:
    parser.add_argument("--pairs", type=count(100_000), default=6000, help="for training")
    add_shared(parser, "--destdir", "--overwrite")


def run(args: Arguments) -> None:
    from ..corpus.toy import write_toy_corpus

    write_toy_corpus(args.destdir, args.pairs, args.overwrite)
