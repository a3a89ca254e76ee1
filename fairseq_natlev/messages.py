"""What the user is told: errors, advice on an incomplete install, notes and progress bars."""

import importlib
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any


class NatlevError(ValueError):
    """Bad input or a refused flag. Commands print it as one line, without a traceback."""


def flag(field_name: str) -> str:
    """The command-line spelling of a configuration field."""
    return "--" + field_name.replace("_", "-")


_EXTRAS = {"ctranslate2": "ctranslate2", "transformers": "huggingface"}
_ONLY_IN_THE_FULL_PACKAGE = ("torch", "fairseq", "onnx", "omegaconf", "sacrebleu", "_natlev_cpu")
REBUILD = "rebuild it with `make install`, or `pip install --force-reinstall --no-deps .`"


@contextmanager
def needed_for(purpose: str) -> Iterator[None]:
    """Wraps imports. If one that may be missing fails, it raises NatlevError with the advice."""
    try:
        yield
    except ModuleNotFoundError as error:
        missing = (error.name or "").partition(".")[0]
        if missing in _EXTRAS:
            advice = f"`pip install {missing}`, as the extra [{_EXTRAS[missing]}] does"
        elif missing in _ONLY_IN_THE_FULL_PACKAGE:
            advice = f"the full fairseq_natlev package; this install has no {missing}"
        else:
            raise
        raise NatlevError(f"{purpose} needs {advice}") from None


def compiled(name: str) -> Any:
    try:
        with needed_for("this command"):
            return importlib.import_module(name)
    except ImportError as error:
        raise NatlevError(f"{name} cannot be loaded ({error}); {REBUILD}") from None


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
