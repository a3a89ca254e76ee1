"""Stock fairseq's models as a recipe's students: their first weights, and its LevT's decoding."""

import re
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

import torch
from fairseq.iterative_refinement_generator import IterativeRefinementGenerator

from ..batches import by_length
from ..distillation.teachers import Answer, Dropped, Source
from ..formats.folder import Folder
from ..modules.blocks import sentence_attention
from ..modules.network import BERT_DEVIATION
from ..symbols import BOS, EOS
from ..tasks.checkpoints import load_state, stock_model
from ..tasks.scorer import stock_sample

_PLACEHOLDER_CLASSES = 256
_TOKENS_AT_ONCE = 16_384
_LINES_AT_ONCE = 128


def write_start(teacher: str, settings: Namespace, destination: Path) -> None:
    """A stock transformer's checkpoint for a student with these settings.

    It has only the top layers of the decoder, and for a LevT two new heads.
    """
    state = load_state(teacher)
    weights = {}
    dropped = state["cfg"].model.decoder_layers - settings.decoder_layers
    for name, weight in state["model"].items():
        match = re.match(r"decoder\.layers\.(\d+)(.*)", name)
        if match is None:
            weights[name] = weight
        elif int(match[1]) >= dropped:
            weights[f"decoder.layers.{int(match[1]) - dropped}{match[2]}"] = weight
    if settings.arch == "levenshtein_transformer":
        width = settings.decoder_embed_dim
        random = torch.Generator().manual_seed(settings.seed)
        heads = {"embed_mask_ins": (_PLACEHOLDER_CLASSES, 2 * width), "embed_word_del": (2, width)}
        for name, shape in heads.items():
            weights[f"decoder.{name}.weight"] = torch.normal(
                0, BERT_DEVIATION, shape, generator=random
            )
    destination.parent.mkdir(parents=True, exist_ok=True)
    torch.save(state | {"model": weights, "last_optimizer_state": None}, destination)


class StockLevenshtein:
    """A `levenshtein_transformer` checkpoint in fairseq's own generator. On a GPU it is in fp16."""

    engine = "fairseq"

    def __init__(self, path: Path, folder: Folder, device: torch.device) -> None:
        self._model = stock_model(load_state(path), folder)
        self._model.to(device, torch.float16 if device.type == "cuda" else torch.float32).eval()
        self._device = device
        self.generator = IterativeRefinementGenerator(self._model.tgt_dict, max_iter=10)

    @sentence_attention()
    def translate(self, sources: Sequence[Source]) -> list[Answer]:
        outputs: list[Answer] = [Dropped.OVERLONG] * len(sources)
        limit = self._model.max_positions()[0] - 2
        fitting = [row for row, source in enumerate(sources) if len(source.ids) <= limit]
        lengths = [len(sources[row].ids) + 2 for row in fitting]
        for batch in by_length(lengths, _TOKENS_AT_ONCE, _LINES_AT_ONCE):
            rows = [fitting[number] for number in batch]
            sample = stock_sample([[BOS, *sources[row].ids, EOS] for row in rows], self._device)
            found = self.generator.generate([self._model], sample)
            for row, (best, *_) in zip(rows, found, strict=True):
                outputs[row] = [token for token in best["tokens"].tolist() if token > EOS]
        return outputs
