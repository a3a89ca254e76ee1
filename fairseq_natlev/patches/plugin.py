"""Loading a user's own `--user-dir`."""

from argparse import Namespace
from pathlib import Path

from fairseq import utils

from ..errors import NatlevError


def import_user_dir(path: str | Path) -> None:
    try:
        utils.import_user_module(Namespace(user_dir=str(path)))
    except FileNotFoundError:
        raise NatlevError(f"--user-dir {path}: no such folder") from None
