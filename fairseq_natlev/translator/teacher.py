"""The teacher that a model carries. It loads when a line first needs it."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

from ..backends.base import Cache, Floats, ScoredSources, States
from ..formats.manifests import Graphs
from ..utils.batching import Sentences

# Tokens in a pass, over all its lines, that cost little more than one.
_TOKENS_FOR_A_CPU, _TOKENS_FOR_A_GPU, _MOST_AHEAD = 4, 1024, 8


class CarriedTeacher:
    def __init__(self, graphs: Graphs, load: Callable[[], Any], on_gpu: bool) -> None:
        self.limits = (graphs.info.source_limit, graphs.info.target_limit)
        self.start_token, self.can_verify = graphs.info.start_token, graphs.has_cache
        self.unknown_tokens = frozenset(graphs.unknown_tokens)
        self._tokens = _TOKENS_FOR_A_GPU if on_gpu else _TOKENS_FOR_A_CPU
        self._load, self._loaded, self._lock = load, list[Any](), threading.Lock()

    @property
    def _teacher(self) -> Any:
        with self._lock:
            self._loaded = self._loaded or [self._load()]
        return self._loaded[0]

    def lookahead(self, lines: int) -> int:
        return min(max(self._tokens // lines, 1), _MOST_AHEAD)

    def read(self, sources: Sentences) -> ScoredSources:
        return self._teacher.read(sources)

    def begin(self, sources: Sentences, states: Sequence[States | None]) -> Cache:
        return self._teacher.begin(sources, states)

    def attention(self, source: Sequence[int], tokens: Sequence[int]) -> Floats:
        return self._teacher.source_attention(source, [self.start_token, *tokens])[:, :-1].mean(0)
