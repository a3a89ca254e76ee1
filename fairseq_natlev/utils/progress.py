"""Progress bars and notes, all on stderr."""

import sys
from collections.abc import Iterable
from typing import Any


def progress(
    what: str,
    items: Iterable[Any] | None = None,
    total: int | None = None,
    hide: bool = False,
    unit: str = "lines",
    initial: int = 0,
) -> Any:
    """A bar on a terminal. In a log, a line every half minute and none for quick work."""
    from tqdm import tqdm

    pause = 0.1 if sys.stderr.isatty() else 30
    timing: dict[str, Any] = {"mininterval": pause, "maxinterval": pause, "delay": pause}
    return tqdm(items, what, total, unit=f" {unit}", disable=hide, initial=initial, **timing)


def note(message: str) -> None:
    write = sys.modules["tqdm"].tqdm.write if "tqdm" in sys.modules else print  # above any bar
    write(message, file=sys.stderr)
