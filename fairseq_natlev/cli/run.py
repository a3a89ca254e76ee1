"""follow a recipe from parallel text to tuned, exported models and a report"""

from pathlib import Path

from .arguments import Arguments, Parser


def add_arguments(parser: Parser) -> None:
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


def run(args: Arguments) -> None:
    from ..recipes.running import run_recipe

    run_recipe(args.recipe, args.corpus, args.workdir, args.changes)
