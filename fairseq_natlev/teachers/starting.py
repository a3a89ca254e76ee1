"""A student's first weights: a teacher's, or those of another of our models."""

import re
from collections.abc import Mapping

import torch
from torch import Tensor

from ..errors import NatlevError, flag
from ..interop.stock import Weights, convert_side, stock_layers, with_placeholder_row
from ..modules.config import NetworkSettings
from ..modules.heads import CopyingNetwork, FertilityNetwork, LevenshteinNetwork
from ..modules.network import Network

SIDES = ("encoder", "decoder")


def start_from_transformer(
    student: Network,
    config: NetworkSettings,
    stock: Mapping[str, Tensor],
    with_decoder: bool,
    name: str,
) -> None:
    """`stock` holds the weights under fairseq's names."""
    for side in SIDES[: 1 + with_decoder]:
        _require_same_stack(config, student.cfg, side, name, "--teacher-init")
    weights = convert_side(stock, "encoder", stock_layers("encoder.layers", config.encoder_layers))
    if with_decoder:
        layers = [f"decoder.layers.{index}" for index in _lent_layers(student, config)]
        weights |= convert_side(stock, "decoder", layers)
        if isinstance(student, FertilityNetwork):
            weights["decoder.embed.table"] = weights["output_table"]
        if isinstance(student, CopyingNetwork):
            student.silence_positional_attention()
    _copy_into(student, weights, name)


def start_from_model(student: Network, lender: Network, name: str) -> None:
    """Of either kind. What the lender lacks, such as a head, stays as it was made."""
    for side in SIDES:
        _require_same_stack(lender.cfg, student.cfg, side, name, "--start-from")
    order, theirs = _lent_layers(student, lender.cfg), lender.state_dict()
    weights = {}
    for key, own in student.state_dict().items():
        lent = re.sub(r"(?<=^decoder\.layers\.)\d+", lambda index: str(order[int(index[0])]), key)
        if key.startswith("decoder.source_input"):
            by_layer = theirs[key].chunk(lender.decoder.shape.layers)
            weights[key] = torch.cat([by_layer[index] for index in order])
        elif lent in theirs and (theirs[lent].shape == own.shape or "head" not in key):
            weights[key] = theirs[lent][: len(own)]
    if isinstance(student, CopyingNetwork):
        student.silence_positional_attention()
    _copy_into(student, weights, name)


def _lent_layers(student: Network, lender: NetworkSettings) -> list[int]:
    """For each of the student's decoder layers. A shallower one takes them evenly from the top."""
    ours, theirs = student.cfg.decoder_layers, lender.decoder_layers
    spread = (
        [round(n * (theirs - 1) / (ours - 1)) for n in range(ours)] if ours > 1 else [theirs - 1]
    )
    order = (spread * 3)[: student.decoder.shape.layers]
    if isinstance(student, LevenshteinNetwork):
        # Separate layers start from the lender's layers of the same depth.
        for layers in (student.deletion_layers, student.placeholder_layers):
            order[layers.start : layers.stop] = spread[: len(layers)]
    return order


@torch.no_grad()
def _copy_into(student: Network, weights: Weights, name: str) -> None:
    weights = with_placeholder_row(weights, student)
    parameters = dict(student.named_parameters(remove_duplicate=False))
    for key, weight in weights.items():
        rows = min(len(weight), len(parameters[key]))  # position tables may differ
        parameters[key][:rows] = weight[:rows]
    for key in (key for key in weights if key.endswith("table")):
        if not torch.equal(parameters[key], weights[key].to(parameters[key])):
            raise NatlevError(f"{name}: has separate embeddings; pass --no-share-embeddings")


def _require_same_stack(
    lender: NetworkSettings, student: NetworkSettings, side: str, name: str, by: str
) -> None:
    sizes = ("embed_dim", "ffn_embed_dim", "layers", "attention_heads", "learned_pos")
    for option in (*(f"{side}_{size}" for size in sizes), "activation_fn"):
        theirs, ours = getattr(lender, option), getattr(student, option)
        if theirs != ours and not (option == "decoder_layers" and ours < theirs):
            raise NatlevError(f"{by}: {flag(option)} is {ours}, but {theirs} in {name}")
    if lender.shape(side).pre_norm != student.shape(side).pre_norm:
        mend = f"--{side}-normalize-before" if lender.shape(side).pre_norm else "--post-norm"
        raise NatlevError(f"{by}: {name} places its layer norms differently; pass {mend}")
