"""One sentence on its way through a `Translator`, and the line that it is part of."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

from ..localization.glossary import Hit, apply_terms
from ..localization.masking import Masked
from ..localization.output import Links, Output
from ..localization.restoring import restore_hidden, restore_visible
from ..results import Match, Translation
from ..text.languages import join_texts, upper_first
from ..text.spans import find_spans

MAX_SPANS = 200


@dataclass
class Segment:
    source: Masked
    draft: Masked
    terms: Sequence[str]
    hits: Sequence[Hit] = ()
    typed_draft: str = ""
    matched: str = ""
    """The target of the match that the draft was made from, masked as the draft is."""
    is_shouted: bool = False
    """Whether it was in capitals, which the model reads as an ordinary sentence."""
    whole_words: bool = True
    is_own_draft: bool = False
    results: list[Translation] = field(default_factory=list)
    """Best first."""

    def finish(self, text: str, links: Callable[[], Links], lowercase: bool) -> str:
        """The model's text with the glossary's terms and the protected spans in it."""
        if self.is_shouted:
            text = outside_spans(text, _same_length_upper)
        if not (self.source.spans or self.draft.spans or self.hits):
            return text
        if text == self.draft.text and not self.hits and self._draft_has_the_spans():
            return self.typed_draft
        output = Output(self.source.text, text, links)
        apply_terms(self.hits, output, lowercase)
        for term in self.terms:
            # A term is the user's, also where it holds a number.
            if term in text and not any(span.text in term for span in self.source.spans):
                output.claim((text.index(term), text.index(term) + len(term)))
        visible = [
            span
            for span in self.source.spans
            if not span.is_hidden
            and not any(_holds(hit, span.place) and span.text in hit.target for hit in self.hits)
        ]
        restore_visible(self.source, visible, output, self.draft)
        restore_hidden(self.source, output)
        return output.render()

    def _draft_has_the_spans(self) -> bool:
        wanted, found = (
            sorted(span.text.strip() for span in side.spans) for side in (self.source, self.draft)
        )
        return wanted == found


def _holds(hit: Hit, place: tuple[int, int]) -> bool:
    return hit.place[0] <= place[0] and place[1] <= hit.place[1]


def _same_length_upper(text: str) -> str:
    return "".join(letter if len(letter.upper()) > 1 else letter.upper() for letter in text)


def outside_spans(text: str, change: Callable[[str], str]) -> str:
    parts, cursor = [], 0
    for span in find_spans(text):
        parts += [change(text[cursor : span.start()]), span[0]]
        cursor = span.end()
    return "".join(parts) + change(text[cursor:])


def quieted(sentence: str) -> str | None:
    """A sentence of several words in capitals, in ordinary case. None for any other."""
    if sum(word.isupper() for word in sentence.split(maxsplit=6)[:6]) < 3:
        return None
    if outside_spans(sentence, str.upper) != sentence:
        return None
    return upper_first(outside_spans(sentence, str.lower))


@dataclass
class Line:
    source: str
    segments: list[Segment] = field(default_factory=list)
    match: Match | None = None
    too_long: bool = False

    def result(self) -> Translation:
        """An exact match, a line that is too long and an empty line have no segments."""
        if self.too_long or any(segment.results[0].too_long for segment in self.segments):
            return Translation(self.source, "", 0.0, 0, True, too_long=True)
        if not self.segments:
            text = self.match.target if self.match else ""
            return Translation(self.source, text, 0.0, 0, True, match=self.match)
        count = max(len(segment.results) for segment in self.segments)
        best, *others = (self._joined(rank) for rank in range(count))
        return replace(best, alternatives=tuple(others)) if others else best

    def _joined(self, rank: int) -> Translation:
        parts = [s.results[rank if rank < len(s.results) else 0] for s in self.segments]
        if len(parts) == 1 and self.match is None and parts[0].source == self.source:
            return parts[0]
        return Translation(
            self.source,
            join_texts([part.text for part in parts]),
            fmean(part.score for part in parts),
            max(part.iterations for part in parts),
            all(part.converged for part in parts),
            any(part.hit_length_limit for part in parts),
            steps=tuple(step for part in parts for step in part.steps),
            match=self.match,
            unknown_characters=sum(part.unknown_characters for part in parts),
        )
