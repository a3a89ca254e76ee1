"""Refusing a setting that nothing in its recipe reads.

No list says which those are. A setting is idle if the stages stay the same when it is left out, and
when it has another value.
"""

import json
import typing
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

from ..messages import NatlevError
from .reading import COMMAND_LINE, Layer, recipe_of
from .settings import Recipe
from .stages import Stage

Plan = Callable[[Recipe], Sequence[Stage]]

CHANGE_NO_STAGE = {
    "corpus.name": "chooses among the `when` tables",
    "corpus.url": "says where the text comes from, and its content is keyed",
    "corpus.url_splits": "says where the text comes from, and its content is keyed",
    "training.workers": "splits an update, which stays the same",
    "training.max_tokens": "splits an update, which stays the same",
    "training.bfloat16": "is obeyed on a processor that is faster with it",
    "teacher.min_bleu": "only refuses a teacher",
    "report.split": "chooses the test files, which are keyed",
    "report.tokenized_bleu": "is read by the report, which is always written again",
    "report.split_compounds": "is read by the report, which is always written again",
    "report.published": "is read by the report, which is always written again",
    "run.stages": "chooses among the stages",
    "run.side_by_side": "says when the stages run",
}


def refuse_idle_settings(layers: Sequence[Layer], plan: Plan) -> None:
    """Checks all that `--set` gives, and what the files give to a student that they train.

    A file may be the base of many runs, so its other settings need not serve in each.
    """
    *files, given = layers
    for key in _idle_keys(layers, len(files), given.values, plan):
        raise _refusal(given, key)
    of_the_corpus = {key: text for key, text in given.values.items() if key.startswith("corpus.")}
    as_written = [*files, given._replace(values=of_the_corpus)]
    try:
        trained = recipe_of(as_written).trained
    except NatlevError:  # it is complete only with the other settings
        return
    for number, layer in enumerate(files):
        if layer.where != files[-1].where or layer.corpus:
            continue
        later = {key for other in as_written[number + 1 :] for key in other.values}
        keys = [key for key in layer.values if key.partition(".")[0] in trained]
        for key in _idle_keys(as_written, number, [k for k in keys if k not in later], plan):
            raise _refusal(layer, key)


def _refusal(layer: Layer, key: str) -> NatlevError:
    return NatlevError(f"{layer.where}: {key} has no effect on any stage of this recipe; drop it")


def _idle_keys(layers: Sequence[Layer], number: int, keys: Any, plan: Plan) -> Iterator[str]:
    """Those of the keys of one layer."""
    planned = _planned(layers, plan)
    if planned is None:
        return
    recipe = recipe_of(layers)
    for key in keys:
        section, name = recipe.place_of(key)
        value = getattr(section, name)
        asks_for_what_holds = key == "teacher.distill" and not value
        if key in CHANGE_NO_STAGE or asks_for_what_holds:
            continue
        others = {name: given for name, given in layers[number].values.items() if name != key}
        without = [*layers[:number], layers[number]._replace(values=others), *layers[number + 1 :]]
        if _planned(without, plan) != planned:
            continue
        if not value:  # to switch off what is off anyway does no harm
            if getattr(*recipe_of(without).place_of(key)):
                yield key
            continue
        another = _another(value, type(section).__annotations__[name])
        changed = [*layers, Layer({key: another}, COMMAND_LINE, Path())]
        if _planned(changed, plan) == planned:
            yield key


def _another(value: Any, kind: Any) -> Any:
    """A value of the same kind that differs."""
    if typing.get_origin(kind) is Literal:
        return next(choice for choice in typing.get_args(kind) if choice != value)
    if isinstance(value, bool):
        return False
    if isinstance(value, int):
        return 2 * value
    if isinstance(value, float):
        return value / 2
    if isinstance(value, dict):
        return dict.fromkeys(value, "another")
    return [] if isinstance(value, list) else ""


def _planned(layers: Sequence[Layer], plan: Plan) -> str | None:
    """None if the recipe is refused."""
    try:
        stages = plan(recipe_of(layers))
    except NatlevError:
        return None
    return json.dumps([(stage.name, stage.settings, stage.after) for stage in stages], default=str)
