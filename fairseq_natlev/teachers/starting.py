"""A student's first weights: a teacher's, or those of another of our models."""

import re
from collections.abc import Mapping

import torch
from torch import Tensor

from ..errors import NatlevError, flag
from ..interop.stock import Weights, convert_side, with_placeholder_row
from ..modules.config import NetworkSettings
from ..modules.heads import CopyingNetwork, FertilityNetwork, LevenshteinNetwork
from ..modules.network import Network

SIDES = ("encoder", "decoder")
_LAYER = re.compile(r"^(encoder|decoder)\.layers\.(\d+)")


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
    lent = _spread(student.cfg.encoder_layers, config.encoder_layers)
    weights = convert_side(stock, "encoder", [f"encoder.layers.{index}" for index in lent])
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
    orders = {
        "encoder": _spread(student.cfg.encoder_layers, lender.cfg.encoder_layers),
        "decoder": order,
    }
    weights = {}
    for key, own in student.state_dict().items():
        lent = _LAYER.sub(lambda part: f"{part[1]}.layers.{orders[part[1]][int(part[2])]}", key)
        if key.startswith("decoder.source_input"):
            by_layer = theirs[key].chunk(lender.decoder.shape.layers)
            weights[key] = torch.cat([by_layer[index] for index in order])
        elif lent in theirs and (theirs[lent].shape == own.shape or "head" not in key):
            weights[key] = theirs[lent][: len(own)]
    if isinstance(student, CopyingNetwork):
        student.silence_positional_attention()
    _copy_into(student, weights, name)


def _spread(ours: int, theirs: int) -> list[int]:
    """A shallower stack takes the lender's layers evenly, with the top one."""
    return [round(n * (theirs - 1) / (ours - 1)) for n in range(ours)] if ours > 1 else [theirs - 1]


def _lent_layers(student: Network, lender: NetworkSettings) -> list[int]:
    """For each of the student's decoder layers."""
    spread = _spread(student.cfg.decoder_layers, lender.decoder_layers)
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
        if theirs != ours and not (option == f"{side}_layers" and ours < theirs):
            raise NatlevError(f"{by}: {flag(option)} is {ours}, but {theirs} in {name}")
    if lender.shape(side).pre_norm != student.shape(side).pre_norm:
        mend = f"--{side}-normalize-before" if lender.shape(side).pre_norm else "--post-norm"
        raise NatlevError(f"{by}: {name} places its layer norms differently; pass {mend}")
