"""T5, flan-T5 and mT5 (Raffel et al. 2020; Xue et al. 2021) in the terms of our network."""

from typing import Any

import torch
from torch import Tensor

from ..messages import NatlevError
from ..modules.distances import POSITION_REACH

PIECES = ("spiece.model",)


def settings(config: Any) -> dict[str, Any]:
    if config.relative_attention_max_distance > POSITION_REACH:
        raise NatlevError(f"{config.name_or_path}: its positions reach beyond {POSITION_REACH}")
    found = {
        "t5_layers": True,
        "activation_fn": config.feed_forward_proj,
        "attention_head_dim": config.d_kv,
        # The gated variants have an output layer of their own.
        "no_share_embeddings": config.is_gated_act,
    }
    for side, layers in (("encoder", config.num_layers), ("decoder", config.num_decoder_layers)):
        found |= {
            f"{side}_embed_dim": config.d_model,
            f"{side}_ffn_embed_dim": config.d_ff,
            f"{side}_layers": layers,
            f"{side}_attention_heads": config.num_heads,
        }
    return found


def weights(model: Any, rows: Tensor) -> dict[str, Tensor]:
    """`rows` holds the model's row for each of our tokens."""
    config = model.config
    # Our embeddings are multiplied by this, and T5's are not.
    scale = config.d_model**0.5
    table = model.shared.weight[rows] / scale
    output = model.lm_head.weight[rows]
    if getattr(
        config, "scale_decoder_outputs", config.model_type == "t5" and config.tie_word_embeddings
    ):
        output = output / scale
    if not config.is_gated_act and not torch.equal(output, table):
        raise NatlevError(f"{config.name_or_path}: an output layer of its own needs gated layers")
    found = {"output_table": output, "word_output.bias": torch.zeros(len(rows))}
    keys_and_values = []
    for side in ("encoder", "decoder"):
        stack = getattr(model, side)
        found[f"{side}.embed.table"] = table
        found[f"{side}.norm.weight"] = stack.final_layer_norm.weight
        found[f"{side}.relative_positions.table"] = _by_distance(
            stack.block[0].layer[0].SelfAttention
        )
        for index, block in enumerate(stack.block):
            names = ["self_attention", *["source_attention"] * (side == "decoder"), "feed_forward"]
            for name, sublayer in zip(names, block.layer, strict=True):
                inner, norm = list(sublayer.children())[:2]
                prefix = f"{side}.layers.{index}.{name}"
                found[f"{prefix}.norm.weight"] = norm.weight
                found[f"{prefix}.input.weight"], found[f"{prefix}.output.weight"] = _matrices(
                    name, inner
                )
                if name == "source_attention":
                    keys_and_values += [inner.k.weight, inner.v.weight]
    return found | {"decoder.source_input.weight": torch.cat(keys_and_values)}


def _matrices(name: str, inner: Any) -> tuple[Tensor, Tensor]:
    """A sublayer's input and output matrix."""
    if name == "feed_forward":
        parts = [inner.wi] if hasattr(inner, "wi") else [inner.wi_0, inner.wi_1]
        return torch.cat([part.weight for part in parts]), inner.wo.weight
    # Our attention divides its scores by this, and T5's does not.
    queries = inner.q.weight * inner.key_value_proj_dim**0.5
    if name == "source_attention":
        return queries, inner.o.weight
    return torch.cat([queries, inner.k.weight, inner.v.weight]), inner.o.weight


def _by_distance(attention: Any) -> Tensor:
    """[distances, H]: T5's biases for a query in the middle of its keys."""
    width = 2 * POSITION_REACH + 1
    table: Tensor = attention.compute_bias(width, width)[0, :, POSITION_REACH].T.clone()
    if attention.is_decoder:
        # A causal decoder has no biases for later keys. A student's start as those of earlier ones.
        table[POSITION_REACH + 1 :] = table[:POSITION_REACH].flip(0)
    return table
