"""Start-up hook that lets fairseq 0.12.2 import on current Python.

`natlev_boot.pth` calls `install()` in every interpreter of the environment, because fairseq fails
before it reads `--user-dir`. So this file imports nothing heavy, and acts only while one of the
modules in `_REPAIRS` loads. `NATLEV_NO_BOOT=1` switches it off.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # importing typing would slow every interpreter's start
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

    Load = Callable[[ModuleType], None]

PLUGIN = "fairseq_natlev"


def _with_hashable_dataclasses(module: ModuleType, load: Load) -> None:
    """Python 3.11+ takes an unhashable default for a mutable one and refuses it."""
    import dataclasses

    original: Any = dataclasses.dataclass

    def dataclass(cls: type | None = None, /, **options: Any) -> Any:
        if cls is None:
            return lambda cls: dataclass(cls, **options)
        made = original(cls, **options)
        # Modules that are imported meanwhile, such as omegaconf, keep this wrapper.
        if made.__module__ == module.__name__ and made.__hash__ is None:
            made.__hash__ = object.__hash__
        return made

    dataclasses.dataclass = dataclass  # type: ignore[assignment]
    try:
        load(module)
    finally:
        dataclasses.dataclass = original


def _with_find_module(module: ModuleType, load: Load) -> None:
    """hydra's plugin scan calls a method that Python 3.12 removed."""
    from importlib.machinery import FileFinder

    def find_module(finder: FileFinder, name: str) -> Any:
        spec = finder.find_spec(name)
        return spec and spec.loader

    if not hasattr(FileFinder, "find_module"):
        FileFinder.find_module = find_module  # type: ignore
    load(module)


def _with_typing_io(module: ModuleType, load: Load) -> None:
    """antlr4 imports `TextIO` from a module that Python 3.13 removed."""
    import typing

    sys.modules.setdefault("typing.io", typing)
    load(module)


def _with_plugin_by_name(module: ModuleType, load: Load) -> None:
    """fairseq reads `--user-dir` as a path; ours must mean the installed package."""
    load(module)
    import_by_path = module.import_user_module

    def import_user_module(args: Any) -> None:
        user_dir = getattr(args, "user_dir", None)
        if user_dir is not None and _means_installed_plugin(str(user_dir)):
            __import__(PLUGIN).register()
        else:
            import_by_path(args)

    module.import_user_module = import_user_module  # type: ignore[attr-defined]


def _with_plugin_if_imported(module: ModuleType, load: Load) -> None:
    """Importing the plugin loads nothing, so it registers when fairseq arrives."""
    _without_collecting(module, load)
    if hasattr(sys.modules.get(PLUGIN), "register"):
        sys.modules[PLUGIN].register()


def _with_printable_errors(module: ModuleType, load: Load) -> None:
    """hydra prints an error with a keyword that Python 3.10 removed."""
    load(module)

    def print_exception(etype: Any, value: BaseException, tb: Any) -> None:
        sys.excepthook(type(value), value, tb)

    module.print_exception = print_exception  # type: ignore[attr-defined]


def _with_the_users_paths(module: ModuleType, load: Load) -> None:
    """hydra moves to a new folder, in which a relative path finds nothing."""
    load(module)
    train = module._hydra_main

    def absolute(path: str) -> str:
        found: str = sys.modules["hydra.utils"].to_absolute_path(path)
        return found if os.path.exists(found) and not os.path.exists(path) else path

    def with_absolute_paths(cfg: Any, **options: Any) -> Any:
        for group, name in _HYDRA_PATHS:
            given = module.OmegaConf.select(cfg, f"{group}.{name}")
            if isinstance(given, str) and given != PLUGIN:
                cfg[group][name] = os.pathsep.join(map(absolute, given.split(os.pathsep)))
        return train(cfg, **options)

    module._hydra_main = with_absolute_paths  # type: ignore[attr-defined]


def _with_threads_that_soon_sleep(module: ModuleType, load: Load) -> None:
    """On a busy machine, a spinning OpenMP thread takes the core of the one that it waits for."""
    if PLUGIN in sys.modules or "fairseq_cli" in sys.modules:
        os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    _without_collecting(module, load)


def _without_collecting(module: ModuleType, load: Load) -> None:
    """Searching torch's and fairseq's objects for garbage takes a quarter of a command's start."""
    import gc

    is_a_command = "fairseq_cli" in sys.modules or f"{PLUGIN}.cli" in sys.modules
    if not (is_a_command and gc.isenabled()):
        load(module)
        return
    gc.disable()
    try:
        load(module)
    finally:
        gc.freeze()
        gc.enable()


def _means_installed_plugin(user_dir: str) -> bool:
    from importlib.util import find_spec

    if os.path.normpath(user_dir) == PLUGIN:
        return True
    spec = find_spec(PLUGIN)
    folders = (spec and spec.submodule_search_locations) or []
    return any(os.path.realpath(user_dir) == os.path.realpath(folder) for folder in folders)


_HYDRA_PATHS = (
    ("common", "user_dir"),
    ("task", "data"),
    ("task", "teacher"),
    ("task", "start_from"),
    ("checkpoint", "finetune_from_model"),
)
_REPAIRS = {
    "torch": _with_threads_that_soon_sleep,
    "hydra._internal.utils": _with_printable_errors,
    "fairseq_cli.hydra_train": _with_the_users_paths,
    "hydra.conf": _with_hashable_dataclasses,
    "fairseq.dataclass.configs": _with_hashable_dataclasses,
    "fairseq.models.transformer.transformer_config": _with_hashable_dataclasses,
    "hydra.core.plugins": _with_find_module,
    "antlr4": _with_typing_io,
    "fairseq": _with_plugin_if_imported,
    "fairseq.utils": _with_plugin_by_name,
}


class _RepairingFinder:
    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        # pytest puts its own finder first and then imports hydra, which has a pytest plugin.
        if sys.meta_path[0] is not self and self in sys.meta_path:
            sys.meta_path[:] = [self, *(finder for finder in sys.meta_path if finder is not self)]
        if name not in _REPAIRS:
            return None
        for finder in sys.meta_path:
            if finder is self or not hasattr(finder, "find_spec"):
                continue
            spec = finder.find_spec(name, path, target)
            if spec is not None and spec.loader is not None:
                spec.loader = _RepairingLoader(spec.loader)  # type: ignore[assignment]
                return spec
        return None


class _RepairingLoader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        module.__loader__ = module.__spec__.loader = self._loader
        _REPAIRS[module.__name__](module, self._loader.exec_module)


def install() -> None:
    """Put the finder in place, once."""
    if os.environ.get("NATLEV_NO_BOOT", "0") not in ("", "0"):
        return
    if not any(isinstance(finder, _RepairingFinder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _RepairingFinder())
