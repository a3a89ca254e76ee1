"""From a model's text to a result: terms and spans are put in, and checked against the source."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from ..formats.manifests import ModelInfo
from ..formats.model_folder import ModelFolder
from ..options import DecodingOptions
from ..results import Review, Translation
from ..text.languages import has_a_letter
from ..translator.plain import Links
from . import checking
from .glossary import apply_terms
from .markup import HIDDEN, Part
from .masking import Span
from .numbers import NumberStyle
from .output import Output
from .phrases import span_key
from .restoring import Restorer
from .segments import Segment
from .spans import find_spans, outside_spans, replaced
from .tags import restore_draft_tags, restore_tags

# About one in fifty of t5-small's lines of valid is lower, on Europarl and on health text.
_TEACHERS_LOW_SCORE = -0.45
# For a model that was never tuned, and so has no scores to compare with.
_LOW_SCORE = -1.5
_LOW_SCORE_WITH_BLANKS = -2.2
_WORDS_IN_A_PART = re.compile(
    r"\{[^,]*, ?(?:plural|select|choice)|^<.*\s(?:alt|title|placeholder|aria-label)=.\w"
)


class Finisher:
    def __init__(self, folder: ModelFolder, options: DecodingOptions, info: ModelInfo) -> None:
        self._style = NumberStyle(*folder.languages)
        self._patterns = options.protect_pattern
        self._protects = options.protect
        self._lowercase = folder.pipelines[1].lowercase
        has_blanks = info.kind == "fertility" and info.spare_slots
        usual = _LOW_SCORE_WITH_BLANKS if has_blanks else _LOW_SCORE
        self._low_score = (folder.manifest.tuned or {}).get("low_score") or usual
        # Tuning may find that fewer iterations do better. A line that stops there is as intended.
        self._stops_as_stored = folder.manifest.decoding.get("max_iter") == options.max_iter

    def finish(
        self, segment: Segment, found: Translation, links: Callable[[], Links]
    ) -> Translation:
        """`found` holds the model's text, for the masked source."""
        text = found.text
        reasons = list(found.review)
        if self._protects and not (has_a_letter(text) or segment.users_draft):
            return replace(found, text=segment.typed_source, review=(Review.UNTRANSLATED,))
        if segment.is_shouted:
            text = outside_spans(text, _same_length_upper)
        if segment.users_draft and text == segment.draft.text and not segment.hits:
            text = segment.users_draft
        elif segment.source.spans or segment.draft.spans or segment.hits:
            text = self._with_spans(segment, Output(segment.source.text, text, links), reasons)
        if segment.source.spans or segment.draft.spans:
            text = self._checked(segment, text, reasons)
        if segment.entities and text not in (segment.users_draft, segment.typed_source):
            entities = str.maketrans(segment.entities)
            text = outside_spans(text, lambda words: words.translate(entities))
        if segment.accelerator is not None:
            words = replaced(text, find_spans(text, self._patterns), lambda p: " " * len(p.text))
            text = segment.accelerator.put_into(text, words)
        reasons += self._doubts(segment, found)
        if text == found.text and not (reasons or segment.hits or segment.match):
            return found
        terms = tuple(hit.source for hit in segment.hits)
        return replace(
            found, text=text, match=segment.match, glossary_terms=terms, review=(*reasons,)
        )

    def _doubts(self, segment: Segment, found: Translation) -> list[str]:
        repaired = segment.repaired
        is_unedited = False
        if repaired is not None and not repaired.only_copies:
            no_model_read_it = found.iterations == 0
            is_unedited = (
                no_model_read_it or not repaired.is_complete or found.text == segment.matched
            )
        low_score = _TEACHERS_LOW_SCORE if found.verified else self._low_score
        doubts = {
            Review.UNEDITED: is_unedited,
            Review.WORDS_KEPT: holds_words(segment.source.parts),
            Review.IN_PARTS: segment.is_a_clause,
            Review.LENGTH_LIMIT: found.hit_length_limit,
            Review.ITERATION_LIMIT: not (found.converged or self._stops_as_stored),
            Review.LOW_SCORE: found.score < low_score and segment.match is None,
        }
        return [reason for reason, holds in doubts.items() if holds]

    def _with_spans(self, segment: Segment, output: Output, reasons: list[str]) -> str:
        source = segment.source
        restorer = Restorer(segment.source, output, self._style)
        if apply_terms(segment.hits, output, self._lowercase):
            reasons.append(Review.FORCED_TERM)
        for term in segment.terms:
            # A term is the user's, also where it holds a number.
            if term in output.text and not any(span.text in term for span in source.spans):
                output.claim((output.text.index(term), output.text.index(term) + len(term)))
        # A text that has the source's tags and arguments needs none put in.
        is_whole = checking.has_the_parts(output.text, source.parts, self._patterns)
        wanted = [s for s in source.spans if not s.is_hidden and not _is_in_a_term(s, segment)]
        if is_whole and not segment.draft.spans:
            for part in find_spans(output.text, self._patterns):
                if part.kind in (*HIDDEN, "format"):
                    output.claim(part[:2])
            wanted = [s for s in wanted if all(part.kind != "format" for part in s.parts)]
        kept = restorer.keep(_vouched_for(segment))
        wanted = _without(wanted, Counter(span_key(span.text) for span in kept))
        if segment.users_draft:
            restorer.restore_written(wanted)
            restorer.remove_stand_ins()
            restore_draft_tags(segment.draft, output)
            return output.render()
        excused = _left_out_by_the_match(segment)
        restorer.restore_written([span for span in wanted if span_key(span.text) in excused])
        restorer.restore(_without(wanted, excused))
        reasons += restorer.reasons
        if is_whole:
            return output.render()
        checking.remove_stray_syntax(source, output)
        restore_tags(source, output)
        placed = [span for _, span in sorted(restorer.placed, key=lambda pair: pair[0])]
        text = checking.in_a_safe_order(output.render(), source, placed, self._patterns)
        if text != output.render():
            reasons.append(Review.NUMBERED)
        return text

    def _checked(self, segment: Segment, text: str, reasons: list[str]) -> str:
        """A text that would break its program gives way to the source. A user's draft stays."""
        excused = _left_out_by_the_match(segment)
        parts = [part for part in segment.source.parts if span_key(part.text) not in excused]
        is_sound = checking.has_the_parts(text, parts, self._patterns)
        if not (is_sound or segment.users_draft):
            reasons[:] = [Review.UNTRANSLATED]
            return segment.typed_source
        if not is_sound or any(p.kind == "literal" and p.text not in text for p in parts):
            reasons.append(Review.PARTS_DIFFER)
        return text


def holds_words(parts: Sequence[Part]) -> bool:
    """As an ICU message does, or a tag with a text for the reader."""
    return any(_WORDS_IN_A_PART.search(part.text) for part in parts)


def _same_length_upper(text: str) -> str:
    return "".join(letter if len(letter.upper()) > 1 else letter.upper() for letter in text)


def _is_in_a_term(span: Span, segment: Segment) -> bool:
    around = (
        h for h in segment.hits if h.place[0] <= span.place[0] and span.place[1] <= h.place[1]
    )
    return any(hit.targets[1:] == () and span.text in hit.targets[0] for hit in around)


def _without(spans: Sequence[Span], keys: Counter[str]) -> list[Span]:
    rest = []
    keys = keys.copy()
    for span in spans:
        keys[span_key(span.text)] -= 1
        if keys[span_key(span.text)] < 0:
            rest.append(span)
    return rest


def _keys(
    parts: Sequence[Part], kinds: Sequence[str] = ("number", "code", "literal")
) -> Counter[str]:
    return Counter(span_key(part.text) for part in parts if part.kind in kinds)


def _left_out_by_the_match(segment: Segment) -> Counter[str]:
    """Its translator wrote 3 pm as 15 h, or <file> as <fichier>. A format is never spared."""
    if segment.match is None:
        return Counter()
    return _keys(find_spans(segment.match.source)) - _keys(find_spans(segment.match.target))


def _vouched_for(segment: Segment) -> list[Span]:
    """The draft's spans that stay as it has them, if the model keeps them."""
    spans = [span for span in segment.draft.spans if not span.is_hidden]
    if segment.users_draft or segment.match is None:
        return spans if segment.users_draft else []
    trusted = _keys(find_spans(segment.match.target)) - _keys(find_spans(segment.match.source))
    trusted += Counter(span_key(s.text) for s in segment.source.spans if s.kind != "number")
    # Characters that the model cannot read are the translator's own too.
    trusted += Counter(span.text for span in spans if span.kind == "unreadable")
    surplus = _without(spans, trusted)
    return [span for span in spans if not any(span is other for other in surplus)]
