"""A student's first weights, from a teacher in our layers or from another of our models."""

import itertools
import re
from typing import Any

import torch
from torch import Tensor, nn

from ...batches import Sentences
from ...convert.stock import SIDES, Weights, with_placeholder_row
from ...messages import NatlevError, flag
from ...modules.config import NetworkSettings
from ...modules.network import Network, ScoringNetwork
from ...symbols import BLANK, EOS
from ..levenshtein import LevenshteinTransformer
from .pruning import pruned_weights

_LAYER = re.compile(r"^(encoder|decoder)\.layers\.(\d+)")


@torch.no_grad()
def initialise(
    student: Any,
    origin: Network,
    with_decoder: bool,
    name: str,
    sample: tuple[Sentences, Sentences] = ((), ()),
) -> None:
    """Copies the weights of `origin`, which `name` describes, into a student that is no larger.

    Narrower feed-forward blocks keep the units that matter on the `sample` of sources and targets.
    What `origin` lacks, such as a head, stays as it was made. Raises NatlevError if sizes differ.
    """
    for side in SIDES[: 1 + with_decoder]:
        _require_same_stack(origin.cfg, student.cfg, side, name)
    widths = {side: student.cfg.shape(side).ffn_width for side in SIDES}
    theirs = origin.state_dict() | pruned_weights(origin, widths, *sample)
    weights = _matching_weights(student, origin, theirs)
    if not with_decoder:
        _copy_into(student, {k: w for k, w in weights.items() if k.startswith("encoder.")}, name)
        return
    if student.kind == "fertility":
        weights["decoder.embed.table"] = weights["output_table"]
    # Positional attention that `origin` lacks must start by adding nothing to its layers.
    for key, weight in student.decoder.named_parameters():
        if key.endswith("positional_attention.output.weight"):
            nn.init.zeros_(weight)
    _copy_into(student, weights, name)
    if student.cfg.adapt_copies and isinstance(origin, ScoringNetwork):
        _adapt(student, origin)
    is_new_editor = student.kind == "levenshtein" and origin.kind != "levenshtein"
    if student.cfg.adapt_copies and is_new_editor:
        # The placeholder's row would otherwise be the blank's, which started as that of </s>.
        table = student.decoder.embed.table
        table[student.target_size] = table.mean(0)


def _adapt(student: Any, teacher: ScoringNetwork) -> None:
    """Fits the parts that only a student has to a pretrained decoder."""
    table = teacher.decoder.embed.table
    student.adapter.start_at(float(table.square().mean().sqrt()) * teacher.decoder.embed.scale)
    if student.cfg.spare_slots:
        # The decoder already knows one way to say "nothing more", so the blank starts as that.
        student.output_table[BLANK] = student.output_table[EOS]
        if student.word_output.bias is not None:
            student.word_output.bias[BLANK] = student.word_output.bias[EOS]


def _matching_weights(student: Network, origin: Network, theirs: Weights) -> Weights:
    weights = {}
    layers = {
        "encoder": _spread(student.cfg.encoder_layers, origin.cfg.encoder_layers),
        "decoder": _decoder_layers(student, origin.cfg),
    }
    for key, ours in student.state_dict().items():
        their_key = _LAYER.sub(
            lambda part: f"{part[1]}.layers.{layers[part[1]][int(part[2])]}", key
        )
        if their_key not in theirs or ("head" in key and theirs[their_key].shape != ours.shape):
            continue
        weight: Tensor = theirs[their_key]
        if key.startswith("decoder.source_input"):
            by_layer = weight.chunk(origin.decoder.shape.layers)
            weight = torch.cat([by_layer[index] for index in layers["decoder"]])
        weights[key] = weight[: len(ours)]
    return weights


def _spread(ours: int, theirs: int) -> list[int]:
    """A shallower stack takes the deeper one's layers evenly, with the top one."""
    return [round(n * (theirs - 1) / (ours - 1)) for n in range(ours)] if ours > 1 else [theirs - 1]


def _decoder_layers(student: Network, origin: NetworkSettings) -> list[int]:
    """For each of the student's decoder layers, the one that it starts as."""
    spread = _spread(student.cfg.decoder_layers, origin.decoder_layers)
    order = list(itertools.islice(itertools.cycle(spread), student.decoder.shape.layers))
    if isinstance(student, LevenshteinTransformer):
        # Separate layers start from the layers of the same depth.
        for layers in (student.deletion_layers, student.placeholder_layers):
            order[layers.start : layers.stop] = spread[: len(layers)]
    return order


def _copy_into(student: Network, weights: Weights, name: str) -> None:
    weights = with_placeholder_row(weights, student)
    parameters = dict(student.named_parameters(remove_duplicate=False))
    for key, weight in weights.items():
        parameters[key][: len(weight)] = weight  # a table of positions may be shorter
    for key in (key for key in weights if key.endswith("table")):
        if not torch.equal(parameters[key], weights[key].to(parameters[key])):
            raise NatlevError(f"{name}: has separate embeddings; pass --no-share-embeddings")


def _require_same_stack(
    origin: NetworkSettings, student: NetworkSettings, side: str, name: str
) -> None:
    sizes = ("embed_dim", "ffn_embed_dim", "layers", "attention_heads", "learned_pos")
    shared = ("activation_fn", "t5_layers", "attention_head_dim")
    may_shrink = (f"{side}_layers", f"{side}_ffn_embed_dim")
    for option in (*(f"{side}_{size}" for size in sizes), *shared):
        theirs = getattr(origin, option)
        ours = getattr(student, option)
        if theirs != ours and not (option in may_shrink and ours < theirs):
            raise NatlevError(f"{flag(option)} is {ours}, but {theirs} in {name}")
    if origin.shape(side).pre_norm != student.shape(side).pre_norm:
        mend = f"--{side}-normalize-before" if origin.shape(side).pre_norm else "--post-norm"
        raise NatlevError(f"{name} places its layer norms differently; pass {mend}")
