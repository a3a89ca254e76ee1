"""Reading a recipe from TOML and from `--set`, with every key and type checked."""

import difflib
import math
import sys
import typing
from collections.abc import Iterable, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, Literal

from ..errors import NatlevError
from ..text.reader import read_whole_lines
from .settings import Recipe

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

# Where a wheel has our recipes, and where a checkout has them.
_FOLDERS = (Path(__file__).with_name("examples"), Path(__file__).parents[2] / "examples")
_TYPES = {
    f"{section.name}.{name}": kind
    for section in fields(Recipe)
    for name, kind in typing.get_type_hints(section.type).items()
}
_MOST_EXTENDS = 8


def read_recipe(name: str, changes: Sequence[str] = ()) -> Recipe:
    recipe = Recipe()
    _apply_file(recipe, _find(name, Path()), _MOST_EXTENDS)
    for change in changes:
        key, equals, text = change.partition("=")
        if not equals:
            raise NatlevError(f"--set {change}: expected KEY=VALUE")
        _assign(recipe, key, _parse(text, _type_of(key, "--set")), "--set", Path())
    recipe.check()
    return recipe


def nearest(word: str, choices: Iterable[str]) -> str:
    return difflib.get_close_matches(word, list(choices), n=1, cutoff=0)[0]


def _find(name: str, beside: Path) -> Path:
    if (beside / name).is_file():
        return beside / name
    ours = {path.stem: path for folder in _FOLDERS for path in sorted(folder.glob("*.toml"))}
    if name.removesuffix(".toml") not in ours:
        raise NatlevError(f"{name}: no such file, and none of our recipes: {', '.join(ours)}")
    return ours[name.removesuffix(".toml")]


def _apply_file(recipe: Recipe, path: Path, extends_left: int) -> None:
    text = "".join(f"{line}\n" for _, line in read_whole_lines(path))
    try:
        content = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise NatlevError(f"{path}: {error}") from None
    if "extends" in content:
        if not extends_left:
            raise NatlevError(f"{path}: its `extends` goes round in a circle")
        _apply_file(recipe, _find(str(content.pop("extends")), path.parent), extends_left - 1)
    for section, values in content.items():
        for name, value in values.items() if isinstance(values, dict) else [("", values)]:
            _assign(recipe, f"{section}.{name}".rstrip("."), value, str(path), path.parent)


def _type_of(key: str, where: str) -> Any:
    if key not in _TYPES:
        raise NatlevError(
            f"{where}: there is no setting {key}; did you mean {nearest(key, _TYPES)}?"
        )
    return _TYPES[key]


def _parse(text: str, kind: Any) -> Any:
    """What cannot be parsed stays text, for `_checked` to refuse."""
    if typing.get_origin(kind) is list:
        parts = text.strip("[]").replace(",", " ").replace('"', " ").split()
        return [_parse(part, typing.get_args(kind)[0]) for part in parts]
    if kind is bool:
        return {"true": True, "false": False}.get(text.lower(), text)
    try:
        return kind(text) if kind in (int, float) else text
    except ValueError:
        return text


def _checked(value: Any, kind: Any, folder: Path) -> Any:
    """Raises ValueError with what was expected."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is list and isinstance(value, list):
        return [_checked(part, arguments[0], folder) for part in value]
    if origin is Literal and value in arguments:
        return value
    if Path in arguments and isinstance(value, str):
        if value and not (folder / value).is_file():
            raise ValueError("a file that exists")
        return folder / value if value else None
    if kind is float and type(value) in (int, float) and math.isfinite(value):
        return float(value)
    if type(value) is kind and kind is not float and not (kind is int and value < 0):
        return value
    names = {int: "a whole number from 0", float: "a number", bool: "true or false", list: "a list"}
    choices = f"one of {', '.join(map(repr, arguments))}" if origin is Literal else "text"
    raise ValueError(names.get(origin or kind, choices))


def _assign(recipe: Recipe, key: str, value: Any, where: str, folder: Path) -> None:
    kind = _type_of(key, where)
    try:
        value = _checked(value, kind, folder)
    except ValueError as expected:
        raise NatlevError(f"{where}: {key} must be {expected}, not {value!r}") from None
    # These may also be names on a hub.
    if key in ("teacher.path", "corpus.vocabulary_from") and value and (folder / value).exists():
        value = str(folder / value)
    section, name = key.split(".")
    setattr(getattr(recipe, section), name, value)
