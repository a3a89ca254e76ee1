"""A fairseq `transformer` checkpoint, to score with or to start a student from."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from fairseq import models
from fairseq.data import data_utils
from fairseq.models.transformer import TransformerModelBase
from torch import Tensor

from ..backends.torch_teacher import Decode, TorchScoredSources, TorchTeacher
from ..batches import Sentences
from ..convert import stock
from ..convert.stock import SIDES
from ..formats.folder import Folder
from ..messages import NatlevError
from ..modules.config import NetworkSettings
from ..modules.network import ScoringNetwork, Vocabularies
from ..symbols import EOS, PAD
from . import checkpoints
from .understanding import check_understands


def is_teacher(model: Any) -> bool:
    stock_nat = type(model).__module__.startswith("fairseq.models.nat")
    return isinstance(model, TransformerModelBase) and not stock_nat


def stock_sample(sources: Sentences, device: torch.device) -> dict[str, Any]:
    """What fairseq's generators take. Each source has its symbols already."""
    rows = [torch.tensor(source) for source in sources]
    tokens = data_utils.collate_tokens(rows, PAD, left_pad=True).to(device)
    return {"net_input": {"src_tokens": tokens, "src_lengths": (tokens != PAD).sum(1)}}


class TransformerScorer:
    """Deliberately no `nn.Module`, so that nothing saves, wraps or trains it."""

    def __init__(self, model: Any, name: str) -> None:
        if not is_teacher(model):
            raise NatlevError(f"{name}: a teacher must be an autoregressive fairseq transformer")
        self.model = model
        self.name = name
        model.eval()  # after fairseq has prepared it for inference, this returns None

    @classmethod
    def load(cls, path: str | Path, folder: Folder) -> "TransformerScorer":
        state = checkpoints.load_state(path)
        kind = models.ARCH_MODEL_REGISTRY.get(checkpoints.architecture(state), object)
        if not issubclass(kind, TransformerModelBase):
            raise NatlevError(f"{path}: a teacher must be an autoregressive fairseq transformer")
        stock.check_stock_dictionaries(state, folder, path)
        model = checkpoints.stock_model(state, folder)
        teacher = cls(model, str(path))
        if model.decoder.adaptive_softmax is None:
            limit = min(teacher.limits)
            check_understands(teacher._log_probability, limit, state, folder, str(path))
        return teacher

    @property
    def limits(self) -> tuple[int, int]:
        """The most source and target tokens, without </s>."""
        source, target = self.model.max_positions()
        return source - 1, target - 1

    def to(self, device: torch.device, dtype: torch.dtype = torch.float32) -> "TransformerScorer":
        weight = next(self.model.parameters())
        if (weight.device, weight.dtype) != (device, dtype):
            self.model.to(device, dtype)
            self.__dict__.pop("network", None)
        return self

    def follow(self, device: torch.device) -> "TransformerScorer":
        """Moves to the student's device, in the precision that it has."""
        return self.to(device, next(self.model.parameters()).dtype)

    @cached_property
    def network(self) -> ScoringNetwork | None:
        """The same weights in our own layers, or None if those lack one of its parts."""
        try:
            config = self.settings()
        except NatlevError:
            return None
        sizes = Vocabularies.of(*(getattr(self.model, s).dictionary.symbols for s in SIDES))
        with torch.random.fork_rng([]):
            network = ScoringNetwork(config, sizes)
        weights: stock.Weights = {}
        for side in SIDES:
            layers = stock.stock_layers(f"{side}.layers", config.shape(side).layers)
            weights |= stock.convert_side(self.model.state_dict(), side, layers)
        network.load_state_dict(weights)
        weight = next(self.model.parameters())
        return network.to(weight.device, weight.dtype).eval().requires_grad_(False)

    @torch.no_grad()
    def read(self, sources: Sentences) -> TorchScoredSources:
        if self.network is not None:
            return TorchTeacher(self.network).read(sources)
        decoder = self.model.decoder
        decode = self._stock_decode(sources)
        return TorchScoredSources(decode, decoder.output_layer, decoder.embed_tokens.weight)

    def batch(self, sentences: Sentences, left_pad: bool) -> Tensor:
        rows = [torch.tensor(sentence) for sentence in sentences]
        padded = data_utils.collate_tokens(rows, PAD, left_pad=left_pad)
        return padded.to(next(self.model.parameters()).device)  # type: ignore[no-any-return]

    def _stock_decode(self, sources: Sentences) -> Decode:
        if self.model.decoder.adaptive_softmax is not None:
            raise NatlevError(f"{self.name}: a teacher with an adaptive softmax cannot score")
        tokens = self.batch([[*source, EOS] for source in sources], left_pad=True)
        encoded = self.model.encoder(tokens, (tokens != PAD).sum(1))

        def decode(rows: Sequence[int], outputs: Sentences) -> Tensor:
            chosen = self.model.encoder.reorder_encoder_out(encoded, tokens.new_tensor(list(rows)))
            previous = self.batch([[EOS, *output] for output in outputs], left_pad=False)
            states = self.model.decoder.extract_features(previous, chosen)[0]
            return states[previous != PAD]

        return decode

    def settings(self) -> NetworkSettings:
        return NetworkSettings.rebuild(
            stock.stock_settings(self.model.cfg, NetworkSettings, self.name)
        )

    def _log_probability(self, sources: Sentences, targets: Sentences) -> tuple[float, list[int]]:
        scores = self.read(sources).token_scores(range(len(sources)), targets)
        tokens = [token for target in targets for token in target]
        return sum(sum(sentence[:-1]) for sentence in scores), tokens
