"""A teacher's scores for candidates, on either back end."""

import bisect
import itertools
from collections.abc import Sequence
from typing import Any

from ..symbols import EOS
from ..utils.batching import Prefixes, Sentences, share_prefixes


class BatchScorer:
    """A batch of sources that the teacher has encoded, ready to score outputs for any of them."""

    rows_at_once = 96
    start_token = EOS

    def states(self, rows: Sequence[int], inputs: Sentences, shared: Prefixes) -> Any:
        """The decoder's states for the tokens that `shared` keeps."""
        raise NotImplementedError

    def log_probabilities(self, states: Any, rows: list[int], labels: list[int]) -> list[float]:
        """Of each label, after the state in the row beside it."""
        raise NotImplementedError

    def token_scores(self, rows: Sequence[int], outputs: Sentences) -> list[list[float]]:
        """The log-probability of each output's tokens and of its </s>."""
        # Candidates for one source often begin alike, and that part is computed once.
        inputs = [[self.start_token, *output] for output in outputs]
        shared = share_prefixes(rows, inputs)
        states = self.states(rows, inputs, shared)
        labels = (token for output in outputs for token in (*output, EOS))
        asked = list(zip(shared.owners, labels, strict=True))
        distinct = sorted(set(asked))

        scores: list[float] = []
        for start in range(0, len(states), self.rows_at_once):
            stop = start + self.rows_at_once
            part = distinct[len(scores) : bisect.bisect_left(distinct, (stop,))]
            owners = [owner - start for owner, _ in part]
            scores += self.log_probabilities(states[start:stop], owners, [p[1] for p in part])
        answers = dict(zip(distinct, scores, strict=True))
        in_order = (answers[question] for question in asked)
        return [list(itertools.islice(in_order, len(output) + 1)) for output in outputs]
