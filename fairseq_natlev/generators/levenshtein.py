"""Refinement: delete, insert placeholders and fill them, until a sequence repeats."""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..backends.base import Backend, Choices, Encoding, Floats, Scorer, log_softmax
from ..formats.tables import Tables
from ..options import DecodingOptions
from ..symbols import BOS, CHANGE_MARK, EOS
from .base import TOKENS_PER_PASS, Generator, Hypothesis, Request, best_distinct, known, rescore
from .boundaries import WordBoundaries
from .canvas import Canvas, Fill
from .fertility import FertilityGenerator
from .terms import Span, starting_point

# Tokens that are read to place one term, which keeps a long draft's cost linear.
_TOKENS_PER_TERM = 3000

Inserted = list[tuple[Canvas, list[int]]]
"""Canvases, each with the places of its placeholders."""


class LevenshteinGenerator(Generator):
    """Each of the three steps makes at most one decoder pass and one trip to the host."""

    def __init__(
        self,
        backend: Backend,
        options: DecodingOptions,
        boundaries: WordBoundaries,
        teacher: Scorer | None,
        tables: Tables,
    ) -> None:
        super().__init__(backend, options, boundaries, teacher, tables)
        self.first_pass = None
        if backend.info.has_fertility_pass and not options.from_nothing:
            own = replace(options, eos_penalty=options.first_pass_penalty, collapse_repeats=True)
            if backend.info.spare_slots:
                own = replace(own, unkpen=0)
            self.first_pass = FertilityGenerator(backend, own, boundaries, None, tables)

    def search(
        self, requests: Sequence[Request], encoding: Encoding, trace: bool
    ) -> list[list[Hypothesis]]:
        options, sources = self.options, [request.source for request in requests]
        canvases = [
            canvas
            for row, request in enumerate(self._with_first_pass(requests, encoding))
            for canvas in self._start(request, row, encoding, trace)
        ]
        active = canvases
        for _ in range(options.max_iter + 1):
            gap_logits = self._delete(active, encoding)
            self._fill(self._insert(active, gap_logits, encoding), encoding, sources)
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

    def _attention(self, encoding: Encoding, request: Request, found: Hypothesis) -> Floats:
        """Only a placeholder must find its source word, so every second token is hidden in turn."""
        tokens = np.array([BOS, *known(found.tokens, request.unknown_as), EOS])
        weights = np.zeros((len(tokens), len(request.source) + self.backend.info.source_start + 1))
        for hidden in (slice(1, -1, 2), slice(2, -1, 2)):
            sequence = tokens.copy()
            sequence[hidden] = self.backend.info.target_size
            layers = self.backend.attention(encoding, sequence.tolist(), are_copies=False)
            weights[hidden] = layers.mean(0)[hidden]
        return weights[1:-1].astype(np.float32)

    def _with_first_pass(self, requests: Sequence[Request], encoding: Encoding) -> list[Request]:
        """A model that has a fertility pass drafts for the requests that bring no draft."""
        requests = list(requests)
        if self.first_pass is not None and not all(r.draft or r.prefix for r in requests):
            for row, found in enumerate(self.first_pass.one_pass(requests, encoding)):
                request = requests[row]
                if not (request.draft or request.prefix):
                    draft = found.tokens[: self.target_limit - sum(map(len, request.terms))]
                    requests[row] = replace(
                        request,
                        draft=draft,
                        draft_scores=found.token_scores[: len(draft)],
                        whole_words=self.backend.info.edits_words,
                        is_own_draft=True,
                    )
        return requests

    def _start(self, request: Request, row: int, encoding: Encoding, trace: bool) -> list[Canvas]:
        def boundary(token: int) -> int:
            return self.boundaries(token) if token >= 0 else request.unknown_boundaries[token]

        choose = functools.partial(self._place_term, encoding, row, request.unknown_as)
        tokens, marks = starting_point(request, boundary, self.options.soft_terms, choose)
        limit, unknown = self._length_limit(request), request.unknown_as
        changes: Sequence[int] = ()
        scores: Sequence[float] = ()
        if tokens[1:-1] == list(request.draft):
            scores = request.draft_scores and [0.0, *request.draft_scores, 0.0]
            if self.backend.info.reads_change_marks:
                changes = request.changes[: self.target_limit - len(request.draft)]
        return [
            Canvas(
                row,
                [*tokens],
                marks and [*marks],
                limit,
                boundary,
                [] if trace else None,
                rank,
                unknown,
                changes,
                scores=[*scores],
                is_a_draft=bool(request.draft),
                pools_twins=self.backend.info.edits_words,
            )
            for rank in range(self.options.candidates)
        ]

    def _place_term(
        self,
        encoding: Encoding,
        row: int,
        unknown: int,
        tokens: list[int],
        term: list[int],
        spans: list[Span],
    ) -> Span:
        """The span, perhaps empty, in whose place the deletion head best likes the term."""
        tokens, term = known(tokens, unknown), known(term, unknown)
        affordable = max(2, _TOKENS_PER_TERM // len(tokens))
        if len(spans) > affordable:
            heads = self.backend.edit_pass(encoding, [row], [tokens], "placeholder")
            is_kept, is_complete = (log_softmax(logits)[:, 0] for logits in heads)
            trust = [is_kept[a] if a < b else is_complete[a - 1] for a, b in spans]
            spans = [spans[index] for index in np.argsort(trust, kind="stable")[:affordable]]
        sequences = [tokens[:start] + term + tokens[stop:] for start, stop in spans]
        scores: list[float] = []
        size = max(1, TOKENS_PER_PASS // len(sequences[0]))
        for start in range(0, len(sequences), size):
            part = sequences[start : start + size]
            read = self._read(encoding, [row] * len(part), part, "deletion")
            scores += [float(log_softmax(logits)[1:-1, 0].sum()) for logits, _ in read]
        return spans[scores.index(max(scores))]

    def _edit_pass(
        self, canvases: list[Canvas], encoding: Encoding, head: str
    ) -> list[tuple[Floats, Floats]]:
        """Each canvas's deletion logits and gap logits."""
        if not canvases:
            return []
        sequences = [canvas.as_read() for canvas in canvases]
        return self._read(encoding, [canvas.row for canvas in canvases], sequences, head)

    def _read(
        self, encoding: Encoding, rows: list[int], sequences: list[list[int]], head: str
    ) -> list[tuple[Floats, Floats]]:
        deletion, gaps = self.backend.edit_pass(encoding, rows, sequences, head)
        spans = itertools.pairwise(itertools.accumulate(map(len, sequences), initial=0))
        return [(deletion[start:end], gaps[start : end - 1]) for start, end in spans]

    def _delete(self, active: list[Canvas], encoding: Encoding) -> dict[int, Floats]:
        """Returns, by the `id` of a canvas, the gap logits that still hold: nothing was deleted."""
        canvases = [canvas for canvas in active if len(canvas.tokens) > 2]
        layers, reusable = self.backend.info.layers, dict[int, Floats]()
        if not canvases:
            return reusable
        sequences = [_with_change_marks(canvas) for canvas in canvases]
        read = self._read(encoding, [canvas.row for canvas in canvases], sequences, "deletion")
        for canvas, sequence, (logits, gaps) in zip(canvases, sequences, read, strict=True):
            is_marked = len(sequence) > len(canvas.tokens)
            if is_marked:
                logits = np.delete(logits, [1 + n + p for n, p in enumerate(canvas.changes)], 0)
            margins = [drop - keep for keep, drop in logits.tolist()]
            if canvas.is_a_draft:
                canvas.keeping = float(log_softmax(logits[1:-1])[:, 0].sum())
            deleted = canvas.delete(margins, self.options.keep_bias)
            if not (deleted or is_marked) and layers["deletion"] == layers["placeholder"]:
                reusable[id(canvas)] = gaps
        return reusable

    def _insert(
        self, active: list[Canvas], gap_logits: dict[int, Floats], encoding: Encoding
    ) -> Inserted:
        unread = [c for c in active if id(c) not in gap_logits and c.key() not in c.known_counts]
        read = self._edit_pass(unread, encoding, "placeholder")
        gap_logits.update((id(c), gaps) for c, (_, gaps) in zip(unread, read, strict=True))
        inserted = []
        for canvas in active:
            if id(canvas) in gap_logits:
                wanted = self._counts(canvas, gap_logits[id(canvas)])
            else:
                wanted = canvas.known_counts[canvas.key()]
            if len(canvas.tokens) == 2:
                wanted = [math.floor(wanted[0] * self.options.first_length_scale + 0.5)]
            if places := canvas.insert(wanted, self.backend.info.target_size):
                inserted.append((canvas, places))
        return inserted

    def _counts(self, canvas: Canvas, logits: Floats) -> list[int]:
        """The placeholders that each gap wants."""
        options = self.options
        if canvas.is_a_draft:
            canvas.completeness = float(log_softmax(logits)[:, 0].sum())
        logits[:, 0] -= options.eos_penalty
        if canvas.marks is not None:
            logits[:, 0] += canvas.gap_biases(options.keep_bias)[:-1]
        if options.candidates > 1 and canvas.iterations == 0:
            return _ranked_counts(logits, canvas.rank)
        counts: list[int] = logits.argmax(1).tolist()
        canvas.known_counts[canvas.key()] = counts
        return counts

    def _fill(
        self, inserted: Inserted, encoding: Encoding, sources: Sequence[Sequence[int]]
    ) -> None:
        unread = [(c, places) for c, places in inserted if c.key() not in c.known_fills]
        if unread:
            fills = iter(self._choose_fills(unread, encoding, sources))
            for canvas, places in unread:
                canvas.known_fills[canvas.key()] = list(itertools.islice(fills, len(places)))
        for canvas, places in inserted:
            canvas.fill(places, canvas.known_fills[canvas.key()])

    def _choose_fills(
        self, inserted: Inserted, encoding: Encoding, sources: Sequence[Sequence[int]]
    ) -> list[Fill]:
        sequences = [canvas.as_read() for canvas, _ in inserted]
        rows = [canvas.row for canvas, _ in inserted]
        starts = itertools.accumulate(map(len, sequences), initial=0)
        slots = [start + p for (_, own), start in zip(inserted, starts, strict=False) for p in own]
        bans = np.array([canvas.ban(p) for canvas, places in inserted for p in places], np.uint8)
        states = self.backend.fill_pass(encoding, rows, sequences, slots)
        choices = self._best_words(states, len(slots), bans if bans.any() else None)
        is_dropped = np.zeros(len(slots), bool)
        if self.ngram_search is not None:
            own = [sources[row] for row in rows]
            choices, is_dropped = self._search_fills(own, sequences, slots, choices, bans)
        found = (choices.classes[:, 0], choices.scores[:, 0], is_dropped)
        return list(zip(*(side.tolist() for side in found), strict=True))

    def _search_fills(
        self,
        sources: Sequence[Sequence[int]],
        sequences: list[list[int]],
        slots: list[int],
        choices: Choices,
        bans: Any,
    ) -> tuple[Choices, Any]:
        """The kept tokens are the search's context: slots that have one option and must stay."""
        assert self.ngram_search is not None
        flat = np.fromiter(itertools.chain(*sequences), np.int32)
        tokens = flat[:, None].repeat(choices.classes.shape[1], 1)
        scores = np.full(tokens.shape, -np.inf, np.float32)
        scores[:, 0] = 0
        required = np.ones(len(flat), bool)
        # Dropping a banned slot would put its neighbour beside the protected word.
        tokens[slots], scores[slots], required[slots] = *choices, bans != 0
        inner = flat > EOS
        lengths = [len(sequence) - 2 for sequence in sequences]
        options, places = Choices(tokens[inner], scores[inner]), inner.cumsum()[slots] - 1
        chosen, is_kept = self.ngram_search(sources, lengths, options, required=required[inner])
        is_dropped = ~np.frombuffer(is_kept, bool)[places]
        return Choices(chosen.classes[places], chosen.scores[places]), is_dropped


def _with_change_marks(canvas: Canvas) -> list[int]:
    """Only the first deletion reads them."""
    tokens = canvas.as_read()
    for place in reversed(canvas.changes if canvas.iterations == 0 else ()):
        tokens = [*tokens[: place + 1], CHANGE_MARK, *tokens[place + 1 :]]
    return tokens


def _ranked_counts(logits: Floats, rank: int) -> list[int]:
    """The best counts for gaps [G, K + 1], or the `rank`-th cheapest change of one of them.

    From the empty sequence these are simply the likeliest lengths.
    """
    best: list[int] = logits.argmax(1).tolist()
    if rank > 0:
        with np.errstate(invalid="ignore"):  # a sealed gap's best logit is infinite
            costs = logits.max(1, keepdims=True) - logits
        costs[range(len(best)), best] = np.inf
        cheapest = int(costs.argsort(None, "stable")[min(rank, costs.size) - 1])
        if costs.flat[cheapest] < np.inf:
            gap, count = divmod(cheapest, logits.shape[1])
            best[gap] = count
    return best
