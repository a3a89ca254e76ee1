"""A teacher that scores in torch."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ..modules import SharedPrefixes, to_device
from ..modules.network import Network, pack
from ..modules.scoring import rows_at_once
from ..symbols import FIRST_WORD
from ..utils.batching import Prefixes, Sentences, share_prefixes
from .scoring import BatchScorer

Decode = Callable[[Sequence[int], Sentences, SharedPrefixes], Tensor]
"""From source rows and decoder inputs to the states of the tokens that the layout keeps."""


class TorchBatchScorer(BatchScorer):
    def __init__(
        self, decode: Decode, project: Callable[[Tensor], Tensor], words: int, device: torch.device
    ) -> None:
        self._decode, self._project, self._device = decode, project, device
        self.rows_at_once = rows_at_once(words, device)

    @torch.no_grad()
    def states(self, rows: Sequence[int], inputs: Sentences, shared: Prefixes) -> Tensor:
        return self._decode(rows, inputs, SharedPrefixes(rows, inputs, self._device, shared))

    @torch.no_grad()
    def log_probabilities(self, states: Tensor, rows: list[int], labels: list[int]) -> list[float]:
        scores = self._project(states).log_softmax(-1, dtype=torch.float32)
        return scores[tuple(to_device([rows, labels], self._device))].tolist()

    @torch.no_grad()
    def word_log_probabilities(self, rows: Sequence[int], outputs: Sentences) -> Tensor:
        """[T, words], at each output token and given only the tokens before it."""
        inputs = [[self.start_token, *output[:-1]] for output in outputs]
        shared = share_prefixes(rows, inputs)
        owners = to_device(shared.owners, self._device)
        logits = self._project(self.states(rows, inputs, shared).index_select(0, owners))
        return logits.log_softmax(-1, dtype=torch.float32)[:, FIRST_WORD:]


class TorchScorer:
    def __init__(self, network: Network) -> None:
        self.network = network
        self.limits = (network.info.source_limit, network.info.target_limit)

    @torch.no_grad()
    def read(self, sources: Sentences) -> TorchBatchScorer:
        network, encoded = self.network, self.network.encode(sources)

        def decode(rows: Sequence[int], inputs: Sentences, layout: SharedPrefixes) -> Tensor:
            tokens = pack(inputs, network.device)[0]
            states = network.decoder.embed(tokens, layout.whole).index_select(0, layout.kept)
            return network.decoder(states, layout, encoded.memory.select(rows))

        scorer = TorchBatchScorer(decode, network.word_logits, network.target_size, network.device)
        scorer.start_token = network.start_token
        return scorer
