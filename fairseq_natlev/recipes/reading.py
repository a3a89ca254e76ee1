"""Reading a recipe from TOML and from `--set`, with every key and type checked."""

import difflib
import re
import sys
import typing
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal

import msgspec

from ..errors import NatlevError
from ..text.hub import is_hub_model
from ..text.reader import read_whole_lines
from .flags import as_text, parse_flags
from .settings import STUDENTS, TYPED_FLAGS, Recipe, Student

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

# Where a wheel has our recipes, and where a checkout has them.
_FOLDERS = (Path(__file__).with_name("examples"), Path(__file__).parents[2] / "examples")
_SECTIONS = {name: kind for name, kind in Recipe.__annotations__.items() if name != "sections"}
# Stages and outputs have these names, or names that begin so.
_TAKEN = re.compile(
    "prepare|distill|align.*|finetuned?|editor|train|edit|drafted|(tune|test)(-.*)?"
)
_MOST_EXTENDS = 8

Layer = tuple[dict[str, Any], str, Path | None]
"""Values by key, where they were given, and the folder of a file that gave them."""


def read_recipe(name: str, changes: Sequence[str] = ()) -> Recipe:
    """`changes` are KEY=VALUE. Raises NatlevError for a bad key or value, with its file."""
    for change in changes:
        if "=" not in change:
            raise NatlevError(f"--set {change}: expected KEY=VALUE")
    layers = _layers(_find(name, Path()), _MOST_EXTENDS)
    layers.append((dict(change.split("=", 1) for change in changes), "--set", None))
    sections = {name: kind() for name, kind in _SECTIONS.items()}
    students = {name: Student(**defaults) for name, defaults in STUDENTS.items()}
    for values, where, folder in layers:
        for key in values:
            section, _, field = key.partition(".")
            if field in ("model", "start") and section not in sections:
                if _TAKEN.fullmatch(section) or not re.fullmatch(r"[a-z][a-z0-9_-]*", section):
                    raise NatlevError(f"{where}: a student cannot be named {section}")
                students.setdefault(section, Student())
        _give_way(sections, students, values)
        for key, value in values.items():
            _assign(sections | students, key, value, where, folder)
    recipe = Recipe(**sections, sections=students)
    corpus, teacher = recipe.corpus, recipe.teacher
    has_subwords = corpus.has_given_subwords or corpus.sentencepiece_size or corpus.bpe_merges
    if teacher.path and is_hub_model(teacher.path) and not has_subwords:
        corpus.vocabulary_from = teacher.path
    recipe.check()
    return recipe


def _give_way(
    sections: dict[str, Any], students: dict[str, Student], later: dict[str, Any]
) -> None:
    """A flag for many models also replaces what earlier files gave to each of them."""
    narrower = {"students.flags": [*students.values()]}
    narrower["training.flags"] = [sections["teacher"], sections["students"], *students.values()]
    narrower["training.shape"] = narrower["training.flags"]
    for key in narrower.keys() & later.keys():
        given = parse_flags(str(later[key]))
        for section in narrower[key]:
            kept = {n: v for n, v in parse_flags(section.flags).items() if n not in given}
            typed = (name for name in TYPED_FLAGS if getattr(section, name, 0) and name in given)
            if key != "training.shape":
                kept |= {name: given[name] for name in typed}
            section.flags = as_text(kept)
    if "training.flags" in later:
        given, shape = parse_flags(str(later["training.flags"])), sections["training"].shape
        kept = {name: value for name, value in parse_flags(shape).items() if name not in given}
        sections["training"].shape = as_text(kept)


def nearest(word: str, choices: Iterable[str]) -> str:
    return difflib.get_close_matches(word, list(choices), n=1, cutoff=0)[0]


def _find(name: str, beside: Path) -> Path:
    if (beside / name).is_file():
        return beside / name
    ours = {path.stem: path for folder in _FOLDERS for path in sorted(folder.glob("*.toml"))}
    if name.removesuffix(".toml") not in ours:
        raise NatlevError(f"{name}: no such file, and none of our recipes: {', '.join(ours)}")
    return ours[name.removesuffix(".toml")]


def _layers(path: Path, extends_left: int) -> list[Layer]:
    """The files that this one extends, and then itself."""
    try:
        content = tomllib.loads("".join(f"{line}\n" for _, line in read_whole_lines(path)))
    except tomllib.TOMLDecodeError as error:
        raise NatlevError(f"{path}: {error}") from None
    except RecursionError:
        raise NatlevError(f"{path}: its values are nested too deeply") from None
    layers = []
    if "extends" in content:
        if not extends_left:
            raise NatlevError(f"{path}: its `extends` goes round in a circle")
        layers = _layers(_find(str(content.pop("extends")), path.parent), extends_left - 1)
    values: dict[str, Any] = {}
    for section, own in content.items():
        values |= (
            {f"{section}.{n}": v for n, v in own.items()}
            if isinstance(own, dict)
            else {section: own}
        )
    return [*layers, (values, str(path), path.parent)]


def _assign(
    sections: dict[str, Any], key: str, value: Any, where: str, folder: Path | None
) -> None:
    types = {
        f"{name}.{field.name}": field.type
        for name, section in sections.items()
        for field in msgspec.structs.fields(section)
    }
    if key not in types:
        raise NatlevError(
            f"{where}: there is no setting {key}; did you mean {nearest(key, types)}?"
        )
    kind, is_text, are_paths = types[key], folder is None, types[key] == list[Path]
    if is_text and typing.get_origin(kind) is list:
        # A path may hold spaces.
        value = re.findall(
            r'[^\s,"\[\]](?:[^,"\[\]]*[^\s,"\[\]])?' if are_paths else r'[^\s,"\[\]]+', value
        )
    is_path = Path in typing.get_args(kind) and not are_paths
    try:
        stored = str if is_path else list[str] if are_paths else kind
        value = msgspec.convert(value, stored, strict=not is_text)
    except msgspec.ValidationError as error:
        is_choice = typing.get_origin(kind) is Literal
        cause = (
            f"expected one of {', '.join(map(repr, typing.get_args(kind)))}" if is_choice else error
        )
        raise NatlevError(f"{where}: {key} cannot be {value!r:.80}: {cause}") from None
    if are_paths:
        value = [(folder or Path()) / name for name in value]
    for path in value if key == "corpus.extra_sources" else ():
        if not path.is_file():
            raise NatlevError(f"{where}: {key} must be files that exist, not {path}")
    if is_path:
        value = (folder or Path()) / value if value else None
        if value and not value.is_file():
            raise NatlevError(f"{where}: {key} must be a file that exists, not {value}")
    # These may also be names on a hub.
    if (
        key in ("teacher.path", "corpus.vocabulary_from")
        and value
        and folder
        and (folder / value).exists()
    ):
        value = str(folder / value)
    section, name = key.split(".")
    if name in ("flags", "shape", "finetune_flags") and value:
        value = as_text(parse_flags(getattr(sections[section], name), value))
    setattr(sections[section], name, value)
