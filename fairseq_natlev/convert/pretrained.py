"""Hugging Face models, whose own code is never run, and a T5 or a Marian model in our layers."""

import json
import logging
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..formats.folder import Folder
from ..messages import NatlevError, needed_for
from ..modules.config import NetworkSettings
from ..modules.network import ScoringNetwork, Vocabularies
from ..symbols import BOS, CONTROL_SYMBOLS, PAD
from ..text.pieces import PieceTokenizer, read_model
from ..text.settings import TextSettings
from . import marian, t5


def _transformers(name: str | Path) -> Any:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    with needed_for(f"{name}, as a Hugging Face model,"):
        import transformers
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    for client in ("httpx", "httpx2"):  # they log each request
        logging.getLogger(client).setLevel(logging.WARNING)
    return transformers


def load_pretrained(loader: str, name: str | Path) -> Any:
    """With one of transformers' Auto classes, such as "AutoConfig"."""
    transformers = _transformers(name)
    try:
        return getattr(transformers, loader).from_pretrained(str(name), trust_remote_code=False)
    except Exception as error:  # the hub, the files and the model each have errors of their own
        cause = " ".join(str(error).split())
        if not Path(name).exists():
            cause = f"no such file or folder, and the Hugging Face hub says: {cause}"
        raise NatlevError(
            f"{name}: cannot be loaded (its own code is never run): {cause[:300]}"
        ) from None


def model_file(name: str | Path, file: str) -> Path:
    """A file of a model's folder, or its cached copy from the hub."""
    cached_file = _transformers(name).utils.cached_file
    try:
        return Path(str(cached_file(str(name), file)))
    except (OSError, ValueError):
        raise NatlevError(f"{name}: has no {file}") from None


def is_hub_model(name: str | Path) -> bool:
    """Whether a teacher's path means such a model, and not a checkpoint or a CTranslate2 folder."""
    path = Path(name)
    return not (path.is_file() or path.suffix == ".pt" or (path / "model.bin").exists())


_FAMILIES: dict[str, Any] = {"t5": t5, "mt5": t5, "marian": marian}
_NEVER = -1e4


class Pretrained:
    """Raises NatlevError if `name` is no model of those families."""

    def __init__(self, name: str | Path) -> None:
        self.name = str(name)
        self.config = load_pretrained("AutoConfig", name)
        if self.config.model_type not in _FAMILIES:
            family = self.config.model_type
            raise NatlevError(f"{name}: is a {family}; a student can start only from T5 or Marian")
        if not getattr(self.config, "share_encoder_decoder_embeddings", True):
            raise NatlevError(
                f"{name}: has separate_vocabs, so a student cannot take its vocabulary"
            )
        self._family = _FAMILIES[self.config.model_type]

    def text_settings(self) -> TextSettings:
        source, *target = (read_model(model_file(self.name, f)) for f in self._family.PIECES)
        return replace(TextSettings(), pieces=source, target_pieces=next(iter(target), None))

    def ids(self) -> dict[str, int]:
        """The row of each piece in its tables."""
        if self._family is marian:
            if load_pretrained("AutoTokenizer", self.name).separate_vocabs:
                raise NatlevError(
                    f"{self.name}: has separate_vocabs, so a student cannot take them"
                )
            return dict(json.loads(model_file(self.name, "vocab.json").read_bytes()))
        return PieceTokenizer(read_model(model_file(self.name, t5.PIECES[0]))).ids()

    def symbols(self) -> list[str]:
        ids = self.ids()
        pieces = sorted(ids, key=ids.__getitem__)
        return [
            piece for piece in pieces if piece not in CONTROL_SYMBOLS and piece.split() == [piece]
        ]

    def settings(self) -> dict[str, Any]:
        """The network settings that hold its weights."""
        return {"output_bias": True, **self._family.settings(self.config)}

    @torch.no_grad()
    def network(self, folder: Folder, prompt_ids: str = "") -> ScoringNetwork:
        """The whole model, with a row for each symbol of the folder's dictionary."""
        ids = self.ids()
        symbols = folder.symbols[1]
        is_added = lambda symbol: len(symbol) == 1 or symbol.startswith("madeupword")  # noqa: E731
        foreign = [s for s in symbols[len(CONTROL_SYMBOLS) :] if s not in ids and not is_added(s)]
        if foreign or folder.symbols[0] != symbols:
            advice = f"prepare the data with --vocabulary-from {self.name}"
            raise NatlevError(f"{self.name}: has another vocabulary than {folder.path}; {advice}")
        # The model knows a letter that its pieces lack as <unk>, and its decoder starts from <pad>.
        rows = torch.tensor([ids.get(symbol, ids["<unk>"]) for symbol in symbols])
        rows[BOS] = ids["<pad>"]
        with torch.random.fork_rng([]):
            model = load_pretrained("AutoModelForSeq2SeqLM", self.name).float()
            weights: dict[str, Tensor] = self._family.weights(model, rows)
            config = NetworkSettings(**self.settings(), prompt_ids=prompt_ids, dropout=0)
            network = ScoringNetwork(config, Vocabularies.of(*folder.symbols))
        network.start_token = BOS
        is_filler = [s.startswith("madeupword") and s not in ids for s in symbols]
        weights["word_output.bias"][torch.tensor(is_filler)] = _NEVER
        weights["word_output.bias"][[BOS, PAD]] = _NEVER
        ours = network.state_dict()
        for name, weight in weights.items():
            ours[name][: len(weight)] = weight[: len(ours[name])]  # position tables may differ
        assert ours.keys() == weights.keys()
        return network.eval()
