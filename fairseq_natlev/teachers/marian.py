"""A Marian model from Hugging Face as a student's first weights."""

from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F

from ..errors import NatlevError
from ..modules.config import NetworkSettings
from ..modules.network import Network
from ..store.folder import Folder
from ..symbols import CONTROL_SYMBOLS, PAD
from ..text import marian
from .huggingface import load_pretrained
from .starting import SIDES, start_from_transformer


def marian_settings(name: str | Path) -> dict[str, Any]:
    """The settings that a student needs to take this model's weights."""
    config = load_pretrained("AutoConfig", name)
    if config.model_type != "marian":
        raise NatlevError(
            f"{name}: is a {config.model_type}; only a Marian model lends its weights"
        )
    activation = {"silu": "swish"}.get(config.activation_function, config.activation_function)
    settings = {"activation_fn": activation, "post_norm": True}
    for side in SIDES:
        settings |= {
            f"{side}_embed_dim": config.d_model,
            f"{side}_ffn_embed_dim": getattr(config, f"{side}_ffn_dim"),
            f"{side}_layers": getattr(config, f"{side}_layers"),
            f"{side}_attention_heads": getattr(config, f"{side}_attention_heads"),
            f"{side}_learned_pos": True,  # its sinusoids are not fairseq's, so they go in a table
        }
    return settings


def start_from_marian(student: Network, name: str, folder: Folder, with_decoder: bool) -> None:
    """Its output layer's bias is left behind: our network has none."""
    settings, ids = (
        NetworkSettings(**marian_settings(name)),
        marian.read_ids(marian.model_folder(name)),
    )
    with torch.random.fork_rng([]):
        model = load_pretrained("AutoModelForSeq2SeqLM", name).float()
    weights = dict(model.model.state_dict())
    for side, vocabulary in zip(SIDES, folder.vocabularies, strict=True):
        words = vocabulary.symbols[len(CONTROL_SYMBOLS) :]
        if any(word not in ids and not word.startswith("madeupword") for word in words):
            advice = f"prepare the data with --vocabulary-from {name}"
            raise NatlevError(f"{name}: has another vocabulary than {folder.path}; {advice}")
        stack = getattr(model.model, side)
        table = stack.embed_tokens.weight[[ids.get(s, ids["<unk>"]) for s in vocabulary.symbols]]
        scale = 1 if model.config.scale_embedding else model.config.d_model**-0.5
        weights[f"{side}.embed_tokens.weight"] = table.detach() * scale
        positions = stack.embed_positions.weight.detach()
        weights[f"{side}.embed_positions.weight"] = F.pad(positions, (0, 0, PAD + 1, 0))
    weights["decoder.output_projection.weight"] = weights["decoder.embed_tokens.weight"]
    start_from_transformer(student, settings, weights, with_decoder, name)
