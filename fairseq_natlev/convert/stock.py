"""Stock fairseq's Transformers, of any age, in the terms of our network."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from ..formats.folder import Folder, split_paths
from ..messages import NatlevError, flag
from ..modules.config import LevenshteinSettings, NetworkSettings
from ..modules.network import Network
from ..symbols import PAD, UNK

Weights = dict[str, Tensor]
SIDES = ("encoder", "decoder")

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


def check_stock_dictionaries(state: Mapping[str, Any], folder: Folder, path: str | Path) -> None:
    """A stock checkpoint holds only the dictionaries' sizes and where they once were."""
    advice = "prepare the data with its dictionary (--srcdict) and BPE codes"
    trained_on = Path(split_paths(str(getattr(state["cfg"].task, "data", "")))[0])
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


def stock_settings(stock: Any, config_class: type[NetworkSettings], name: str) -> SimpleNamespace:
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


def levenshtein_settings(state: Mapping[str, Any], path: str | Path) -> SimpleNamespace:
    """Those of a stock `levenshtein_transformer`'s checkpoint."""
    settings = stock_settings(state["cfg"].model, LevenshteinSettings, str(path))
    # Stock fairseq reads a depth beyond the last layer as "all of them".
    depths = [min(int(depth), settings.decoder_layers) for depth in settings.early_exit.split(",")]
    if depths[2] < settings.decoder_layers:
        raise NatlevError(f"{path}: --early-exit for the token head is not supported")
    if settings.share_discriminator_maskpredictor:
        depths[1] = min(depths[:2])
    settings.early_exit = f"{depths[0]},{depths[1]}"
    settings.source_bos = True
    settings.max_insertions = len(state["model"]["decoder.embed_mask_ins.weight"]) - 1
    return settings


def levenshtein_weights(state: Mapping[str, Any], settings: LevenshteinSettings) -> Weights:
    stock = _with_current_names(state["model"])
    depths = list(map(len, settings.head_layers()))
    layers = stock_layers("decoder.layers", settings.decoder_layers)
    if settings.no_share_discriminator:
        layers += stock_layers("decoder.layers_del", depths[0])
    if settings.no_share_maskpredictor and not settings.share_discriminator_maskpredictor:
        layers += stock_layers("decoder.layers_msk", depths[1])
    return {
        **convert_side(stock, "encoder", stock_layers("encoder.layers", settings.encoder_layers)),
        **convert_side(stock, "decoder", layers),
        "deletion_head.weight": stock["decoder.embed_word_del.weight"],
        "placeholder_head.weight": stock["decoder.embed_mask_ins.weight"],
    }


def _with_current_names(stock: Mapping[str, Tensor]) -> Weights:
    """Up to version 0.9, attention had one input matrix and the output layer had no module."""
    weights = dict(stock)
    for name, weight in stock.items():
        module, _, kind = name.partition(".in_proj_")
        for part, chunk in zip("qkv", weight.chunk(3) if kind else (), strict=False):
            weights[f"{module}.{part}_proj.{kind}"] = chunk
    output = stock.get("decoder.embed_out", stock["decoder.embed_tokens.weight"])
    return {"decoder.output_projection.weight": output} | weights
