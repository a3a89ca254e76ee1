"""Loading our models from checkpoints, ours, stock fairseq's or a plugin's, and averaging them."""

import functools
from argparse import Namespace
from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from fairseq import checkpoint_utils, models, utils
from fairseq.data import Dictionary

from ..backends.torch_loading import check_finite, load_weights
from ..convert import stock
from ..formats.folder import Folder
from ..formats.manifests import DICTIONARIES, check_dictionaries, is_our_checkpoint
from ..messages import NatlevError, progress
from ..models.config import LevenshteinConfig
from ..models.registered import LevenshteinModel, NatlevModel
from ..modules.config import TRAINING_ONLY
from ..modules.network import Vocabularies
from .stored import as_mapping
from .understanding import check_understands, fill_every_second_token


def load_state(path: str | Path) -> dict[str, Any]:
    state: dict[str, Any] = checkpoint_utils.load_checkpoint_to_cpu(str(path))
    if state.get("cfg") is None or "model" not in state:
        raise NatlevError(f"{path}: is not a fairseq checkpoint")
    return state


def architecture(state: Mapping[str, Any]) -> str:
    config = state["cfg"].model
    return str(getattr(config, "_name", None) or getattr(config, "arch", None))


def mean_state(paths: Sequence[str | Path]) -> dict[str, Any]:
    """The first checkpoint, with the mean of all the weights and no optimizer."""
    state = load_state(paths[0])
    state["last_optimizer_state"] = None
    if len(paths) == 1:
        return state
    totals = {name: weight.double() for name, weight in state["model"].items()}
    for path in progress("averaging", paths[1:], unit="checkpoints"):
        other = load_state(path)
        if _structure(other) != _structure(state):
            raise NatlevError(f"{path}: cannot be averaged with {paths[0]}: the models differ")
        for name, weight in other["model"].items():
            totals[name] = totals[name] + weight
    means = {name: (totals[name] / len(paths)).to(old) for name, old in state["model"].items()}
    return state | {"model": means}


def _structure(state: Mapping[str, Any]) -> list[Any]:
    """All that the weights' meaning depends on."""
    settings = as_mapping(state["cfg"].model)
    model_class = models.ARCH_MODEL_REGISTRY.get(architecture(state))
    config_class = getattr(model_class, "config_class", LevenshteinConfig)
    network = {
        option.name: settings.get(option.name, option.default)
        for option in fields(config_class)
        if not TRAINING_ONLY.fullmatch(option.name)
    }
    shapes = {name: weight.shape for name, weight in state["model"].items()}
    return [network, shapes, (state.get("task_state") or {}).get(DICTIONARIES)]


def load_model(paths: Sequence[str | Path], folder: Folder) -> NatlevModel:
    """Our model from the mean of checkpoints, ours or stock `levenshtein_transformer`'s."""
    model = _model_of(mean_state(paths), paths[0], folder)
    check_finite(model.state_dict(), paths[0])
    return model.eval()


def _model_of(state: Mapping[str, Any], path: str | Path, folder: Folder) -> NatlevModel:
    symbols = folder.symbols
    name = architecture(state)
    vocabularies = Vocabularies.of(*symbols)
    if name.startswith("levenshtein_transformer"):
        stock.check_stock_dictionaries(state, folder, path)
        config = LevenshteinConfig.rebuild(stock.levenshtein_settings(state, path))
        converted = LevenshteinModel(config, vocabularies)
        weights = stock.levenshtein_weights(state, config)
        converted.load_state_dict(stock.with_placeholder_row(weights, converted))
        converted.is_converted = True
        predict = functools.partial(fill_every_second_token, converted)
        check_understands(predict, min(converted.max_positions()), state, folder, str(path))
        return converted
    stamp = state.get("task_state") or {}
    model_class = models.ARCH_MODEL_REGISTRY.get(name, object)
    if not issubclass(model_class, NatlevModel):
        if is_our_checkpoint(state, path):
            raise NatlevError(f"{path}: holds a {name}; pass the --user-dir that registers it")
        raise NatlevError(
            f"{path}: holds a {name}, not a natlev model or a levenshtein_transformer"
        )
    check_dictionaries(stamp, symbols, str(path))
    model: NatlevModel = model_class(
        model_class.config_class.rebuild(state["cfg"].model), vocabularies
    )
    if "name" not in vars(model_class):  # registered with fairseq's own @register_model
        model.name = name
    load_weights(model, state["model"], path)
    return model


def stock_model(state: Mapping[str, Any], folder: Folder) -> Any:
    """fairseq's own model of a checkpoint, with its weights."""
    source, target = (Dictionary.load(str(folder.dictionary_path(n))) for n in folder.languages)
    task = SimpleNamespace(source_dictionary=source, target_dictionary=target)
    with torch.random.fork_rng([]):  # a student's start must not depend on having a teacher
        model = models.build_model(state["cfg"].model, task, from_checkpoint=True)
    model.load_state_dict(state["model"], model_cfg=state["cfg"].model)
    return model


def import_user_dir(path: str | Path) -> None:
    try:
        utils.import_user_module(Namespace(user_dir=str(path)))
    except FileNotFoundError:
        raise NatlevError(f"--user-dir {path}: no such folder") from None
