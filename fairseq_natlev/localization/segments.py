"""One sentence on its way through a `Translator`, and the line that it is part of."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import TYPE_CHECKING, NamedTuple

from ..results import Match, Translation, too_long
from ..text.languages import join_texts
from .glossary import Hit
from .masking import Accelerator, Masked
from .repair import Repaired

if TYPE_CHECKING:
    from .memory import Memory


class Given(NamedTuple):
    """What a caller gives for one text."""

    source: str
    draft: str = ""
    terms: Sequence[str] = ()
    context: str = ""
    is_stale: bool = False
    """Whether the draft translates an earlier source, as that of a fuzzy message does."""
    has_directives: bool = False
    """Whether its file says that it is a format string, which is protected whatever the options."""
    memory: "Memory | None" = None
    """In place of the translator's."""


@dataclass
class Segment:
    typed_source: str
    source: Masked
    draft: Masked = field(default_factory=lambda: Masked(""))
    terms: Sequence[str] = ()
    hits: Sequence[Hit] = ()
    users_draft: str = ""
    """As typed, if the draft is the user's own for this source. Only the model edits that."""
    match: Match | None = None
    repaired: Repaired | None = None
    matched: str = ""
    """The match's target, masked as the draft is."""
    afresh: "Segment | None" = None
    """The same source without the match. The better score wins."""
    is_shouted: bool = False
    """Whether it was in capitals, which the model reads as an ordinary sentence."""
    accelerator: Accelerator | None = None
    entities: dict[str, str] = field(default_factory=dict)
    """The signs that the model reads in place of entities, each with its entity."""
    is_a_clause: bool = False
    whole_words: bool = True
    is_own_draft: bool = False
    results: list[Translation] = field(default_factory=list)
    """Best first. A segment that needs no model has its one from the start."""


def settled(source: str, text: str, match: Match | None = None, *review: str) -> Segment:
    result = Translation(source, text, 0.0, 0, True, match=match, review=review)
    return Segment(source, Masked(source), results=[result])


def prior_of(match: Match | None) -> float:
    """What a score loses for starting from a match that differs."""
    return math.log(match.score) / 2 if match else 0.0


@dataclass
class Line:
    source: str
    blocks: list[list[Segment]] = field(default_factory=list)
    glue: Sequence[str] = ("",)
    """The layout before each block, and after the last."""
    is_too_long: bool = False

    @property
    def segments(self) -> list[Segment]:
        return [segment for block in self.blocks for segment in block]

    def result(self) -> Translation:
        segments = self.segments
        if self.is_too_long or any(segment.results[0].too_long for segment in segments):
            return too_long(self.source)
        if not segments:
            return Translation(self.source, self.glue[0], 0.0, 0, True)
        count = max(len(segment.results) for segment in segments)
        best, *others = (self._joined(rank) for rank in range(count))
        return replace(best, alternatives=tuple(others)) if others else best

    def _joined(self, rank: int) -> Translation:
        blocks = [[s.results[rank if rank < len(s.results) else 0] for s in b] for b in self.blocks]
        parts = [part for block in blocks for part in block]
        if len(parts) == 1 and parts[0].source == self.source and not any(self.glue):
            return parts[0]
        texts = [join_texts([part.text for part in block]) for block in blocks]
        decoded = [part for part in parts if part.score] or parts
        return Translation(
            self.source,
            "".join(glue + text for glue, text in zip(self.glue, [*texts, ""], strict=True)),
            fmean(part.score for part in decoded),
            max(part.iterations for part in parts),
            all(part.converged for part in parts),
            any(part.hit_length_limit for part in parts),
            steps=tuple(step for part in parts for step in part.steps),
            match=next((part.match for part in parts if part.match), None),
            unknown_characters=sum(part.unknown_characters for part in parts),
            glossary_terms=tuple(term for part in parts for term in part.glossary_terms),
            verified=all(part.verified for part in decoded),
            review=tuple(dict.fromkeys(reason for part in parts for reason in part.review)),
        )
