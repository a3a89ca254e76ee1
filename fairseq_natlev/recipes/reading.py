"""Reading a recipe from TOML and from `--set`, with every key and type checked."""

import difflib
import re
import tomllib
import typing
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec

from ..convert.pretrained import is_hub_model
from ..messages import NatlevError
from ..text.reader import read_whole_lines
from .settings import STUDENTS, TYPED_FLAGS, Corpus, Recipe, Student, as_list, merged, read_flags

# Where a wheel has our recipes, and where a checkout has them.
_FOLDERS = (Path(__file__).with_name("examples"), Path(__file__).parents[2] / "examples")
_SECTIONS = {name: kind for name, kind in Recipe.__annotations__.items() if name != "sections"}
# Stages and outputs have these names, or names that begin so.
_TAKEN = re.compile(
    r"prepare|distill|latency|align.*|finetuned?|editor|train|scratch|(tune|test)(-.*)?|.*-(alone|seed\d.*)"
)
_DIRECTION = re.compile(r"(-[a-z]{2,3}(_\w+)?){2}$")
COMMAND_LINE = "--set"
_MOST_EXTENDS = 8
_FLAG_TABLES = ("flags", "shape", "finetune_flags")


class Layer(NamedTuple):
    values: dict[str, Any]
    """By key, such as corpus.source."""
    where: str
    folder: Path | None
    """That of the file which gave them."""
    corpus: str = ""
    """They hold only for the corpus of this name, as wmt14 or wmt14-en-de."""


def read_recipe(name: str, changes: Sequence[str] = ()) -> Recipe:
    """`changes` are KEY=VALUE. Raises NatlevError for a bad key or value, with its file."""
    return recipe_of(read_layers(name, changes))


def read_layers(name: str, changes: Sequence[str]) -> list[Layer]:
    """Those of the recipe's files, and last that of the changes."""
    given: dict[str, str] = {}
    for change in changes:
        if "=" not in change:
            raise NatlevError(f"--set {change}: expected KEY=VALUE")
        key, value = change.split("=", 1)
        if key.partition(".")[2] in _FLAG_TABLES and value and key in given:
            value = f"{given[key]} {value}"
        given[key] = value
    return [*_layers(_find(name), _MOST_EXTENDS), Layer(given, COMMAND_LINE, None)]


def recipe_of(layers: Sequence[Layer]) -> Recipe:
    sections = {name: kind() for name, kind in _SECTIONS.items()}
    students = {name: Student(**defaults) for name, defaults in STUDENTS.items()}
    for values, where, folder, _ in _for_the_corpus(layers):
        for key in values:
            section, _, field = key.partition(".")
            if field in ("model", "start") and section not in sections:
                if _TAKEN.fullmatch(section) or not re.fullmatch(r"[a-z][a-z0-9_-]*", section):
                    raise NatlevError(f"{where}: a student cannot be named {section}")
                students.setdefault(section, Student())
        known = sections | students
        checked = {key: _checked(known, key, value, where, folder) for key, value in values.items()}
        _give_way(sections, students, checked)
        for key, value in checked.items():
            section, field = key.split(".")
            if field in _FLAG_TABLES and value:
                value = merged(getattr(known[section], field), value)
            setattr(known[section], field, value)
    recipe = Recipe(**sections, sections=students)
    corpus = recipe.corpus
    teacher = recipe.teacher
    if teacher.path and is_hub_model(teacher.path) and not corpus.has_subwords:
        corpus.vocabulary_from = teacher.path
    recipe.check()
    recipe.add_seeds()
    return recipe


def _for_the_corpus(layers: Sequence[Layer]) -> list[Layer]:
    """The layers that hold for this corpus and direction."""
    name = _corpus_setting(layers, "name", [""])
    source = _corpus_setting(layers, "source", ["", name])
    target = _corpus_setting(layers, "target", ["", name])
    tables = [layer.corpus for layer in layers if layer.corpus]
    known = dict.fromkeys(_DIRECTION.sub("", table) for table in tables)
    if tables and name not in known:
        raise NatlevError(f"set corpus.name to one of {', '.join(known)}")
    return [layer for layer in layers if layer.corpus in ("", name, f"{name}-{source}-{target}")]


def _corpus_setting(layers: Sequence[Layer], name: str, tables: Sequence[str]) -> str:
    value = getattr(Corpus(), name)
    for layer in layers:
        if layer.corpus in tables:
            value = layer.values.get(f"corpus.{name}", value)
    return str(value)


def _give_way(
    sections: dict[str, Any], students: dict[str, Student], later: dict[str, Any]
) -> None:
    """A flag for many models also replaces what earlier files gave to each of them."""
    training = sections["training"]
    each = [*students.values()]
    for key in ("training.shape", "training.flags", "students.flags"):
        given = later.get(key, {})
        wider = [] if key == "students.flags" else [sections["teacher"], sections["students"]]
        for section in (*wider, *each):
            section.flags = {n: v for n, v in section.flags.items() if n not in given}
            for name in TYPED_FLAGS if key != "training.shape" else ():
                if name in given and getattr(section, name, None):
                    section.flags[name] = given[name]
    given = later.get("training.flags", {})
    training.shape = {name: value for name, value in training.shape.items() if name not in given}


def nearest(word: str, choices: Iterable[str]) -> str:
    return difflib.get_close_matches(word, list(choices), n=1, cutoff=0)[0]


def _find(name: str, extender: Path | None = None) -> Path:
    """A file, or else one of our recipes. A file may extend its neighbour by its name alone."""
    files = [Path(name)]
    if extender is not None:
        files = [extender.parent / name, extender.parent / f"{name}.toml"]
    for path in files:
        is_itself = extender is not None and path == extender and path.name != name
        if path.is_file() and not is_itself:
            return path
    ours = {path.stem: path for folder in _FOLDERS for path in sorted(folder.rglob("*.toml"))}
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
        layers = _layers(_find(str(content.pop("extends")), path), extends_left - 1)
    corpora = content.pop("when", {})
    if not (isinstance(corpora, dict) and all(isinstance(t, dict) for t in corpora.values())):
        raise NatlevError(f"{path}: `when` needs the name of a corpus, as in [when.wmt14]")
    # A direction's name is longer than its corpus's, so the narrower table comes later and wins.
    tables = sorted({"": content, **corpora}.items(), key=lambda table: len(table[0]))
    return layers + [Layer(_by_key(table), str(path), path.parent, name) for name, table in tables]


def _by_key(content: dict[str, Any]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for section, table in content.items():
        if isinstance(table, dict):
            values |= {f"{section}.{name}": value for name, value in table.items()}
        else:
            values[section] = table
    return values


def _checked(
    sections: dict[str, Any], key: str, value: Any, where: str, folder: Path | None
) -> Any:
    """The value in its setting's type. Without a `folder` it is text from the command line."""
    types = {
        f"{name}.{field}": kind
        for name, section in sections.items()
        for field, kind in type(section).__annotations__.items()
    }
    if key not in types:
        closest = nearest(key, types)
        raise NatlevError(f"{where}: there is no setting {key}; did you mean {closest}?")
    kind = types[key]
    are_flags = key.partition(".")[2] in _FLAG_TABLES
    if folder is None and typing.get_origin(kind) is list:
        separators = r'\s*[,"\[\]]\s*' if kind == list[Path] else r'[\s,"\[\]]'
        value = [*filter(None, re.split(separators, value.strip()))]
    stored = {Path | None: str, list[Path]: list[str]}.get(kind, str | kind if are_flags else kind)
    try:
        value = msgspec.convert(value, stored, strict=folder is not None)
    except msgspec.ValidationError as error:
        choices = ", ".join(map(repr, typing.get_args(kind)))
        cause = f"expected one of {choices}" if typing.get_origin(kind) is Literal else error
        raise NatlevError(f"{where}: {key} cannot be {value!r:.80}: {cause}") from None
    if are_flags:
        return read_flags(value)
    if key in ("teacher.path", "corpus.vocabulary_from"):  # these may also be names on a hub
        return str(folder / value) if value and folder and (folder / value).exists() else value
    if Path not in typing.get_args(kind):
        return value
    paths = [(folder or Path()) / name for name in as_list(value) if name]
    for path in paths if key != "report.tests" else ():
        needed = path / "__init__.py" if key.endswith(".plugin") else path
        if not needed.is_file():
            raise NatlevError(f"{where}: {key} must be a file that exists, not {needed}")
    return paths if isinstance(value, list) else next(iter(paths), None)
