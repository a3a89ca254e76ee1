"""A teacher on torch, which scores candidates and verifies drafts."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ..batches import Floats, Sentences
from ..modules import Layout, to_device
from ..modules.network import ScoringNetwork, pack
from ..modules.scoring import rows_at_once
from ..symbols import FIRST_WORD, UNK
from .base import ScoredSources
from .replays import Bucket, Replays, bucket_width, has_graphs
from .torch_steps import GraphedCache, TorchCache

Decode = Callable[[Sequence[int], Sentences], Tensor]
"""See `ScoredSources.states`."""


class TorchScoredSources(ScoredSources):
    def __init__(self, decode: Decode, project: Callable[[Tensor], Tensor], table: Tensor) -> None:
        self._decode = decode
        self._project = project
        self.rows_at_once = rows_at_once(len(table), table.device)

    @torch.no_grad()
    def states(self, rows: Sequence[int], outputs: Sentences) -> Tensor:
        return self._decode(rows, outputs)

    @torch.no_grad()
    def log_probabilities(self, states: Tensor, labels: list[int]) -> list[float]:
        scores = self._project(states).log_softmax(-1, dtype=torch.float32)
        return scores.gather(1, to_device(labels, states.device)[:, None])[:, 0].tolist()

    @torch.no_grad()
    def word_log_probabilities(self, rows: Sequence[int], outputs: Sentences) -> Tensor:
        """[T, words], at each output token and given only the tokens before it."""
        logits = self._project(self.states(rows, [output[:-1] for output in outputs]))
        return logits.log_softmax(-1, dtype=torch.float32)[:, FIRST_WORD:]


class TorchTeacher:
    def __init__(self, network: ScoringNetwork, shares_encoder: bool = False) -> None:
        self.network = network
        self._shares_encoder = shares_encoder
        self._replay = Replays(network) if has_graphs(network.device) else None

    @torch.no_grad()
    def read(self, sources: Sentences) -> TorchScoredSources:
        network = self.network
        source_cache = self.network.encode(sources).source_cache

        def decode(rows: Sequence[int], outputs: Sentences) -> Tensor:
            return network.read_targets(outputs, source_cache.select(rows))

        return TorchScoredSources(decode, network.word_logits, network.output_table)

    @torch.inference_mode()
    def begin(self, sources: Sentences, states: Sequence[Tensor | None]) -> TorchCache:
        network = self.network
        # The student's row for <unk> has become its blank.
        pairs = zip(states, sources, strict=True)
        known = [encoded for encoded, ids in pairs if encoded is not None and UNK not in ids]
        is_encoded = self._shares_encoder and len(known) == len(sources)
        tokens, *others = network.info.framed(sources)
        width = bucket_width(len(tokens), network)
        if self._replay is not None and width is not None and not others:
            padding = width - len(tokens)
            if is_encoded:
                projected = network.decoder.source_input(F.pad(known[0], (0, 0, 0, padding)))
            else:
                numbers = torch.tensor([len(tokens), *tokens, *[0] * padding])
                (projected,) = self._replay("encoder", self._project, numbers)
            return GraphedCache(network, self._replay, projected, len(tokens))
        if not is_encoded:
            return TorchCache(network, network.encode(sources).source_cache)
        layout = Layout(list(map(len, known)), network.device)
        return TorchCache(network, network.decoder.project_source(torch.cat(known), layout))

    def _project(self, numbers: Tensor) -> tuple[Tensor]:
        """From a source's length and its padded tokens to its keys and values."""
        states = self.network.encoder(numbers[1:], Bucket(numbers[0], len(numbers) - 1))
        return (self.network.decoder.source_input(states),)

    @torch.inference_mode()
    def source_attention(self, source: Sequence[int], inputs: Sequence[int]) -> Floats:
        decoder = self.network.decoder
        layers = list[Tensor]()
        tokens, layout = pack([inputs], self.network.device)
        source_cache = self.network.encode([source]).source_cache
        decoder(decoder.embed(tokens, layout), layout, source_cache, attention=layers)
        return torch.cat(layers).float().cpu().numpy()
