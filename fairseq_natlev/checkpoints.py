"""Loading checkpoints safely, averaging them, and converting stock fairseq's."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from fairseq import checkpoint_utils
from torch import Tensor

from .errors import NatlevError, flag
from .models import MODELS, LevenshteinModel, NatlevModel
from .models.base import Network, Vocabularies
from .models.config import LevenshteinConfig, NetworkConfig
from .progress import progress
from .store.folder import Folder
from .store.formats import CHECKPOINT_KEY, VERSIONS
from .store.vocabulary import fingerprint
from .symbols import PAD, UNK

Weights = dict[str, Tensor]
DICTIONARIES_KEY = "natlev_dictionaries"  # in a checkpoint's task_state

# Our blocks, each with the stock modules that make its input, output and norm.
_BLOCKS = {
    "self_attention": (
        ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
        ["self_attn.out_proj"],
        ["self_attn_layer_norm"],
    ),
    "source_attention": (
        ["encoder_attn.q_proj"],
        ["encoder_attn.out_proj"],
        ["encoder_attn_layer_norm"],
    ),
    "feed_forward": (["fc1"], ["fc2"], ["final_layer_norm"]),
}
# Stock options that our network lacks.
_UNSUPPORTED = (
    "adaptive_input",
    "adaptive_softmax_cutoff",
    "base_layers",
    "cross_self_attention",
    "layernorm_embedding",
    "no_cross_attention",
    "no_decoder_final_norm",
    "no_scale_embedding",
    "no_token_positional_embeddings",
    "scale_attn",
    "scale_fc",
    "scale_heads",
    "scale_resids",
)


def load_state(path: str | Path) -> dict[str, Any]:
    state: dict[str, Any] = checkpoint_utils.load_checkpoint_to_cpu(str(path))
    if state.get("cfg") is None or "model" not in state:
        raise NatlevError(f"{path}: is not a fairseq checkpoint")
    return state


def architecture(state: Mapping[str, Any]) -> str:
    config = state["cfg"].model
    return str(getattr(config, "_name", None) or getattr(config, "arch", None))


def task_state(symbols: Sequence[list[str]]) -> dict[str, Any]:
    """What our checkpoints say of their format and of the source and target dictionaries."""
    return {
        CHECKPOINT_KEY: VERSIONS["checkpoint"],
        DICTIONARIES_KEY: list(map(fingerprint, symbols)),
    }


def check_dictionaries(stored: Mapping[str, Any], ours: Mapping[str, Any], name: str) -> None:
    if list(stored.get(DICTIONARIES_KEY, ours[DICTIONARIES_KEY])) != ours[DICTIONARIES_KEY]:
        raise NatlevError(f"{name}: was trained with another dictionary than this folder's")


def check_stock_dictionaries(state: Mapping[str, Any], folder: Folder, path: str | Path) -> None:
    """A stock checkpoint holds only the dictionaries' sizes and where they once were."""
    advice = "prepare the data with its dictionary (--srcdict) and BPE codes"
    trained_on = Path(str(getattr(state["cfg"].task, "data", "")).split(":")[0])
    languages = (folder.source_lang, folder.target_lang)
    for side, language, ours in zip(
        ("encoder", "decoder"), languages, folder.vocabularies, strict=True
    ):
        size = len(state["model"].get(f"{side}.embed_tokens.weight", ()))
        if size != len(ours):
            sizes = f"{size} entries, but {folder.dictionary_path(language)} has {len(ours)}"
            raise NatlevError(f"{path}: its dictionary has {sizes}; {advice}")
        original = trained_on / folder.dictionary_path(language).name
        if original.is_file():
            theirs = type(ours).read(original)
            if len(theirs) == size and theirs.symbols != ours.symbols:
                raise NatlevError(
                    f"{path}: was trained with another dictionary, {original}; {advice}"
                )


def load_model(paths: Sequence[str | Path], folder: Folder) -> NatlevModel:
    """Our model from the mean of checkpoints, ours or stock `levenshtein_transformer`'s."""
    model = _load_one(paths[0], folder)
    if len(paths) > 1:
        totals = {name: weight.double() for name, weight in model.state_dict().items()}
        for path in progress("averaging", paths[1:], unit="checkpoints"):
            other = _load_one(path, folder)
            if _structure(other) != _structure(model):
                raise NatlevError(f"{path}: cannot be averaged with {paths[0]}: the models differ")
            for name, weight in other.state_dict().items():
                totals[name] += weight
        model.load_state_dict({name: total / len(paths) for name, total in totals.items()})
    return model.eval()


def save_model(model: NatlevModel, folder: Folder, path: Path) -> None:
    """A fairseq checkpoint with nothing but the model: no optimizer state and no local paths."""
    name = f"natlev_{model.kind}"
    task = {"_name": name, "source_lang": folder.source_lang, "target_lang": folder.target_lang}
    state = {
        "args": None,
        "cfg": {"model": asdict(model.cfg) | {"_name": name}, "task": task | {"data": "."}},
        "model": model.state_dict(),
        "task_state": task_state([vocabulary.symbols for vocabulary in folder.vocabularies]),
        "optimizer_history": [
            {"criterion_name": "", "optimizer_name": "", "lr_scheduler_state": {}, "num_updates": 0}
        ],
        "extra_state": {"train_iterator": {"epoch": 1, "iterations_in_epoch": 0}},
    }
    with path.open("wb") as stream:
        torch.save(state, stream)


def _structure(model: NatlevModel) -> tuple[Any, ...]:
    training_only = re.compile(r"_name|.*dropout|rollin_.*|glancing_.*")
    settings = {k: v for k, v in asdict(model.cfg).items() if not training_only.fullmatch(k)}
    return model.kind, settings


def _load_one(path: str | Path, folder: Folder) -> NatlevModel:
    state, symbols = load_state(path), [vocabulary.symbols for vocabulary in folder.vocabularies]
    name, vocabularies = architecture(state), Vocabularies.of(*symbols)
    if name.startswith("levenshtein_transformer"):
        check_stock_dictionaries(state, folder, path)
        return _from_stock_levenshtein(state, vocabularies, path)
    for kind, model_class in MODELS.items():
        if name.startswith(f"natlev_{kind}"):
            check_dictionaries(state.get("task_state") or {}, task_state(symbols), str(path))
            model = model_class(model_class.config_class.rebuild(state["cfg"].model), vocabularies)
            try:
                model.load_state_dict(state["model"])
            except RuntimeError:
                raise NatlevError(f"{path}: its weights do not fit its configuration") from None
            return model
    raise NatlevError(f"{path}: holds a {name}, not a natlev model or a levenshtein_transformer")


def stock_settings(stock: Any, config_class: type[NetworkConfig], name: str) -> SimpleNamespace:
    """A stock Transformer's configuration in our terms. Raises if our network cannot hold it."""

    def read(key: str) -> Any:
        side, _, rest = key.partition("_")
        nested = getattr(stock, side, None) if side in ("encoder", "decoder") else None
        return getattr(stock, key, None) if nested is None else getattr(nested, rest, None)

    for option in _UNSUPPORTED:
        if read(option):
            raise NatlevError(f"{name}: was trained with {flag(option)}, which our network lacks")
    for option in ("decoder_input_dim", "decoder_output_dim"):
        if read(option) not in (None, read("decoder_embed_dim")):
            raise NatlevError(f"{name}: was trained with {flag(option)}, which our network lacks")
    settings = SimpleNamespace(
        **{option.name: read(option.name) for option in fields(config_class)}
    )
    settings._name = None
    settings.activation_fn = str(settings.activation_fn or "relu")
    settings.no_share_embeddings = not settings.share_all_embeddings
    return settings


def convert_side(stock: Mapping[str, Tensor], side: str, layers: Sequence[str]) -> Weights:
    """The stock encoder's or decoder's weights under our names. `layers` are stock prefixes."""
    weights = {f"{side}.embed.table": stock[f"{side}.embed_tokens.weight"]}
    if (positions := stock.get(f"{side}.embed_positions.weight")) is not None:
        weights[f"{side}.embed.positions"] = torch.cat([positions[PAD + 1 :], positions[-1:]])
    parts = {f"{side}.norm": [f"{side}.layer_norm"]}
    for index, layer in enumerate(layers):
        for block, modules in _BLOCKS.items():
            for role, names in zip(("input", "output", "norm"), modules, strict=True):
                parts[f"{side}.layers.{index}.{block}.{role}"] = [f"{layer}.{n}" for n in names]
    if side == "decoder":
        weights["output_table"] = stock["decoder.output_projection.weight"]
        parts["decoder.source_input"] = [
            f"{layer}.encoder_attn.{kind}_proj" for layer in layers for kind in "kv"
        ]
    for ours, theirs in parts.items():
        for kind in ("weight", "bias"):
            if f"{theirs[0]}.{kind}" in stock:  # encoders and post-norm stacks lack some
                weights[f"{ours}.{kind}"] = torch.cat([stock[f"{n}.{kind}"] for n in theirs])
    return weights


def stock_layers(stack: str, count: int) -> list[str]:
    return [f"{stack}.{index}" for index in range(count)]


def with_placeholder_row(weights: Weights, network: Network) -> Weights:
    """Tables that have a placeholder row get that of <unk>, which stock LevT uses as one."""
    shapes = {name: weight.shape for name, weight in network.state_dict().items()}
    return {
        name: torch.cat([weight, weight[UNK, None]])
        if name.endswith("table") and shapes[name][0] == len(weight) + 1
        else weight
        for name, weight in weights.items()
    }


def _from_stock_levenshtein(
    state: Mapping[str, Any], vocabularies: Vocabularies, path: str | Path
) -> LevenshteinModel:
    stock = state["model"]
    settings = stock_settings(state["cfg"].model, LevenshteinConfig, str(path))
    # Stock fairseq reads a depth beyond the last layer as "all of them".
    depths = [min(int(depth), settings.decoder_layers) for depth in settings.early_exit.split(",")]
    if depths[2] < settings.decoder_layers:
        raise NatlevError(f"{path}: --early-exit for the token head is not supported")
    if settings.share_discriminator_maskpredictor:
        depths[1] = min(depths[:2])
    settings.early_exit = f"{depths[0]},{depths[1]}"
    settings.source_bos = True
    settings.max_insertions = len(stock["decoder.embed_mask_ins.weight"]) - 1
    model = LevenshteinModel(LevenshteinConfig.rebuild(settings), vocabularies)

    layers = stock_layers("decoder.layers", settings.decoder_layers)
    if settings.no_share_discriminator:
        layers += stock_layers("decoder.layers_del", depths[0])
    if settings.no_share_maskpredictor and not settings.share_discriminator_maskpredictor:
        layers += stock_layers("decoder.layers_msk", depths[1])
    weights = {
        **convert_side(stock, "encoder", stock_layers("encoder.layers", settings.encoder_layers)),
        **convert_side(stock, "decoder", layers),
        "deletion_head.weight": stock["decoder.embed_word_del.weight"],
        "placeholder_head.weight": stock["decoder.embed_mask_ins.weight"],
    }
    model.load_state_dict(with_placeholder_row(weights, model))
    return model
