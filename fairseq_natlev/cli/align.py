"""add fertilities to a data folder"""

import os
from pathlib import Path

from ..utils.optional import compiled
from .arguments import Arguments, Parser, add_data, add_shared, data


def add_arguments(parser: Parser) -> None:
    add_data(parser)
    parser.add_argument("--links", type=Path, metavar="FILE", help="Pharaoh links for training")
    parser.add_argument("--write-links", type=Path, metavar="FILE", help="also write them")
    add_shared(parser, "--threads", "--encoding", "--overwrite")


def run(args: Arguments) -> None:
    compiled("_natlev_cpu")
    from ..corpus.align import align

    threads = args.threads or os.cpu_count() or 1
    align(data(args), threads, args.links, args.write_links, args.encoding, args.overwrite)
