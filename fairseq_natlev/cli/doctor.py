"""print versions and back ends, and check the compiled parts"""

from ..errors import NatlevError
from .arguments import Arguments, Parser


def add_arguments(parser: Parser) -> None:
    pass


def run(args: Arguments) -> None:
    from .diagnostics import doctor

    if not doctor():
        raise NatlevError("a check failed")
