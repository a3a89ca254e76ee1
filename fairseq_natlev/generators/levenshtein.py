"""Refinement: delete, insert placeholders and fill them, until a sequence repeats."""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ..models import LevenshteinModel
from ..models.base import Encoded, Sentences, pack
from ..modules import to_device
from ..modules.scoring import best_classes, mixture
from ..symbols import FIRST_WORD
from .base import TOKENS_PER_PASS, Generator, Hypothesis, Request, best_distinct, known, rescore
from .canvas import Canvas
from .terms import starting_point


@dataclass
class _Pass:
    """Each model's states for some canvases, packed in their order."""

    canvases: list[Canvas]
    spans: list[tuple[int, int]]
    """Where each canvas lay when it was read."""
    states: list[Tensor]

    def only(self, wanted: Sequence[bool]) -> "_Pass":
        if all(wanted):
            return self
        spans = zip(self.spans, wanted, strict=True)
        places = [place for span, keep in spans if keep for place in range(*span)]
        index = to_device(places, self.states[0].device)
        canvases = list(itertools.compress(self.canvases, wanted))
        return _Pass(
            canvases, _spans(canvases), [states.index_select(0, index) for states in self.states]
        )

    def join(self, other: "_Pass") -> "_Pass":
        states = [torch.cat(pair) for pair in zip(self.states, other.states, strict=True)]
        canvases = self.canvases + other.canvases
        return _Pass(canvases, _spans(canvases), states)


def _spans(canvases: Sequence[Canvas]) -> list[tuple[int, int]]:
    ends = itertools.accumulate((len(canvas.tokens) for canvas in canvases), initial=0)
    return list(itertools.pairwise(ends))


def _inputs(canvases: Sequence[Canvas]) -> tuple[Sentences, list[int]]:
    """What the decoder reads, and the row of each one's source."""
    sequences = [c.tokens if c.marks is None else known(c.tokens) for c in canvases]
    return sequences, [canvas.row for canvas in canvases]


class LevenshteinGenerator(Generator[LevenshteinModel]):
    """Each of the three steps makes at most one decoder pass and one trip to the host."""

    must_agree = ("max_insertions",)

    def _search(self, requests: Sequence[Request], trace: bool) -> list[list[Hypothesis]]:
        options, sources = self.options, [request.source for request in requests]
        encoded = [model.encode(sources) for model in self.models]
        canvases = [
            canvas
            for row, request in enumerate(requests)
            for canvas in self._start(request, row, encoded, trace)
        ]
        active = canvases
        for _ in range(options.max_iter + 1):
            self._fill(self._insert(active, self._delete(active, encoded), encoded), encoded)
            for canvas in active:
                canvas.end_iteration()
            active = [canvas for canvas in active if options.force_max_iter or not canvas.converged]
            if not active:
                break

        hypotheses = [canvas.hypothesis() for canvas in canvases]
        if self.teacher is not None:
            rescore(self.teacher.read(sources), [canvas.row for canvas in canvases], hypotheses)
        if options.candidates == 1:
            return [[hypothesis] for hypothesis in hypotheses]
        return [
            best_distinct(hypotheses[start : start + options.candidates], options.nbest)
            for start in range(0, len(hypotheses), options.candidates)
        ]

    def _start(
        self, request: Request, row: int, encoded: list[Encoded], trace: bool
    ) -> list[Canvas]:
        def continues(token: int) -> bool:
            if token < 0:
                return token in request.glued_unknowns
            return token < len(self.continuations) and self.continuations[token]

        choose = functools.partial(self._least_deletable, row=row, encoded=encoded)
        tokens, marks = starting_point(request, continues, self.options.soft_terms, choose)
        limit = self._length_limit(request)
        return [
            Canvas(
                row, [*tokens], marks and [*marks], limit, continues, [] if trace else None, rank
            )
            for rank in range(self.options.candidates)
        ]

    def _read(
        self,
        sequences: Sentences,
        rows: Sequence[int],
        encoded: list[Encoded],
        head: str,
        places: Tensor | None = None,
    ) -> list[Tensor]:
        tokens, layout = pack(sequences, encoded[0].layout.device)
        return [
            model.read(
                tokens, layout, source.memory.select(rows), getattr(model, f"{head}_layers"), places
            )
            for model, source in zip(self.models, encoded, strict=True)
        ]

    def _pass(self, canvases: list[Canvas], encoded: list[Encoded], head: str) -> _Pass:
        return _Pass(canvases, _spans(canvases), self._read(*_inputs(canvases), encoded, head))

    def _deletion_logits(self, states: list[Tensor]) -> Tensor:
        return mixture([m.deletion_logits(s) for m, s in zip(self.models, states, strict=True)])

    def _least_deletable(self, sequences: list[list[int]], row: int, encoded: list[Encoded]) -> int:
        """Of equally long sequences, the one that the deletion head would most like to keep."""
        scores: list[float] = []
        size = max(1, TOKENS_PER_PASS // len(sequences[0]))
        for start in range(0, len(sequences), size):
            part = [known(sequence) for sequence in sequences[start : start + size]]
            logits = self._deletion_logits(self._read(part, [row] * len(part), encoded, "deletion"))
            keep = logits.log_softmax(-1, dtype=torch.float32)[:, 0].view(len(part), -1)
            scores += keep[:, 1:-1].sum(1).tolist()
        return scores.index(max(scores))

    def _delete(self, active: list[Canvas], encoded: list[Encoded]) -> _Pass | None:
        """Returns the states that the placeholder head can reuse, because nothing was deleted."""
        canvases = [canvas for canvas in active if len(canvas.tokens) > 2]
        if not canvases:
            return None
        read = self._pass(canvases, encoded, "deletion")
        bias = self.options.keep_bias
        wanted = [drop - keep > bias for keep, drop in self._deletion_logits(read.states).tolist()]
        unchanged = [
            not canvas.delete(wanted[start:end])
            for canvas, (start, end) in zip(canvases, read.spans, strict=True)
        ]
        if not any(unchanged) or any(
            m.deletion_layers != m.placeholder_layers for m in self.models
        ):
            return None
        return read.only(unchanged)

    def _insert(
        self, active: list[Canvas], reusable: _Pass | None, encoded: list[Encoded]
    ) -> list[tuple[Canvas, list[int]]]:
        """Returns the canvases that got placeholders, with their places."""
        reused = {id(canvas) for canvas in reusable.canvases} if reusable else set()
        unread = [c for c in active if id(c) not in reused and c.key() not in c.known_counts]
        read = self._pass(unread, encoded, "placeholder") if unread else reusable
        if read and reusable and unread:
            read = reusable.join(read)
        counts = self._counts(read) if read else {}
        inserted = []
        for canvas in active:
            wanted = counts.get(id(canvas)) or canvas.known_counts[canvas.key()]
            if len(canvas.tokens) == 2:
                wanted = [math.floor(wanted[0] * self.options.first_length_scale + 0.5)]
            inserted.append((canvas, canvas.insert(wanted, self.models[0].placeholder)))
        return [(canvas, places) for canvas, places in inserted if places]

    def _counts(self, read: _Pass) -> dict[int, list[int]]:
        """The placeholders wanted in each gap, by the `id` of the canvas."""
        options, spans = self.options, read.spans
        logits = mixture([m.gap_logits(s) for m, s in zip(self.models, read.states, strict=True)])
        if options.eos_penalty:
            logits[:, 0] -= options.eos_penalty
        if any(canvas.marks is not None for canvas in read.canvases):
            biases = [bias for c in read.canvases for bias in c.gap_biases(options.keep_bias)]
            logits[:, 0] += to_device(biases[:-1], logits.device, "float32")
        if options.candidates > 1 and read.canvases[0].iterations == 0:
            on_host = logits.float().cpu()
            return {
                id(canvas): _ranked_counts(on_host[start : end - 1], canvas.rank)
                for canvas, (start, end) in zip(read.canvases, spans, strict=True)
            }
        best, counts = best_classes(logits).tolist(), {}
        for canvas, (start, end) in zip(read.canvases, spans, strict=True):
            counts[id(canvas)] = canvas.known_counts[canvas.key()] = best[start : end - 1]
        return counts

    def _fill(self, inserted: list[tuple[Canvas, list[int]]], encoded: list[Encoded]) -> None:
        unread = [(c, places) for c, places in inserted if c.key() not in c.known_fills]
        if unread:
            canvases = [canvas for canvas, _ in unread]
            starts = (start for start, _ in _spans(canvases))
            slots = [
                start + p for (_, places), start in zip(unread, starts, strict=True) for p in places
            ]
            index = to_device(slots, encoded[0].layout.device)
            states = self._read(*_inputs(canvases), encoded, "token", index)
            fills = zip(
                *self._best_words(states, self._glue_ban(unread, index.device)), strict=True
            )
            for canvas, places in unread:
                canvas.known_fills[canvas.key()] = list(itertools.islice(fills, len(places)))
        for canvas, places in inserted:
            canvas.fill(places, canvas.known_fills[canvas.key()])

    def _glue_ban(
        self, inserted: list[tuple[Canvas, list[int]]], device: torch.device
    ) -> tuple[Tensor, Tensor] | None:
        """A placeholder just before a term must end its word."""
        if all(canvas.marks is None for canvas, _ in inserted):
            return None
        rows = [canvas.precedes_term(place) for canvas, places in inserted for place in places]
        if not any(rows):
            return None
        return to_device(rows, device, "bool"), self._glued_classes.to(device, non_blocking=True)

    @functools.cached_property
    def _glued_classes(self) -> Tensor:
        return torch.tensor(self.continuations[FIRST_WORD : self.models[0].target_size])


def _ranked_counts(logits: Tensor, rank: int) -> list[int]:
    """The best counts for gaps [G, K + 1], or the `rank`-th cheapest change of one of them.

    From the empty sequence these are simply the likeliest lengths.
    """
    top, best = logits.max(1)
    if rank > 0:
        costs = (top[:, None] - logits).scatter_(1, best[:, None], torch.inf).flatten()
        cheapest = int(costs.argsort(stable=True)[min(rank, len(costs)) - 1])
        if costs[cheapest] < torch.inf:
            gap, count = divmod(cheapest, logits.shape[1])
            best[gap] = count
    return best.tolist()
