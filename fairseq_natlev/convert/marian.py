"""Marian (Junczys-Dowmunt et al. 2018), as Hugging Face stores it, in the terms of our network."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor

from ..messages import NatlevError
from ..symbols import PAD
from .stock import SIDES, convert_side, stock_layers

PIECES = ("source.spm", "target.spm")


def settings(config: Any) -> dict[str, Any]:
    activation = {"silu": "swish"}.get(config.activation_function, config.activation_function)
    found = {
        "activation_fn": activation,
        "post_norm": True,
        "no_share_embeddings": not config.scale_embedding,
        # Its table of positions ends there, and ours has one more row than these limits.
        "max_source_positions": config.max_position_embeddings - 1,
        "max_target_positions": config.max_position_embeddings - 1,
    }
    for side in SIDES:
        found |= {
            f"{side}_embed_dim": config.d_model,
            f"{side}_ffn_embed_dim": getattr(config, f"{side}_ffn_dim"),
            f"{side}_layers": getattr(config, f"{side}_layers"),
            f"{side}_attention_heads": getattr(config, f"{side}_attention_heads"),
            f"{side}_learned_pos": True,  # its sinusoids are not fairseq's, so they go in a table
        }
    return found


def weights(model: Any, rows: Tensor) -> dict[str, Tensor]:
    """`rows` holds the model's row for each of our tokens. Its layers have fairseq's names."""
    tables = (model.model.encoder.embed_tokens, model.model.decoder.embed_tokens, model.lm_head)
    if model.config.scale_embedding and not all(t.weight.equal(tables[0].weight) for t in tables):
        name = model.config.name_or_path
        raise NatlevError(f"{name}: its lm_head differs from its embeddings, which we share")
    stock = dict(model.model.state_dict())
    stock["decoder.output_projection.weight"] = model.lm_head.weight[rows]
    scale = 1 if model.config.scale_embedding else model.config.d_model**-0.5
    found = {"word_output.bias": model.final_logits_bias[0, rows]}
    for side in SIDES:
        stack = getattr(model.model, side)
        stock[f"{side}.embed_tokens.weight"] = stack.embed_tokens.weight[rows] * scale
        positions = stack.embed_positions.weight
        stock[f"{side}.embed_positions.weight"] = F.pad(positions, (0, 0, PAD + 1, 0))
        found |= convert_side(stock, side, stock_layers(f"{side}.layers", len(stack.layers)))
    return found
