"""Putting a sentence's visible spans into its translation: each once, as typed."""

import re
from collections.abc import Sequence

from rapidfuzz import process
from rapidfuzz.fuzz import ratio

from ..results import Review
from ..text.tokenizer import Range
from .markup import Part
from .masking import Masked, Span
from .numbers import NumberStyle, as_a_time
from .output import Output
from .spans import CURRENCY, find_spans

# Nobody writes 2048 or A4-0123 in words, as they may 12 or 300.
_NEVER_SPELLED = re.compile("[1-9](?!0{2})[0-9]{2}")
# A piece of a number with less attention on it than this translates a word, such as "two".
_READS_IT = 0.1
_SEPARATORS = re.compile("[., ]")
_CURRENCY_BEFORE = re.compile(f"{CURRENCY}$")


class Restorer:
    """Notes where each span went, and the reasons to review what it did or could not do."""

    def __init__(self, source: Masked, output: Output, style: NumberStyle) -> None:
        self.source = source
        self.output = output
        self.style = style
        self.reasons: list[str] = []
        self.placed: list[tuple[Range, Span]] = []

    def keep(self, spans: Sequence[Span]) -> list[Span]:
        """A draft's spans come back as typed where the model kept them. Returns those."""
        kept = []
        for span in sorted(spans, key=lambda span: -len(span.stand_in)):
            if place := self._find(span, re.escape(span.stand_in)):
                self.output.replace(place, span.text)
                kept.append(span)
        return kept

    def restore_written(self, spans: Sequence[Span]) -> list[Span]:
        """The source's spans take the places of their stand-ins. Returns those that found none."""
        longest_first = sorted(spans, key=lambda span: -len(span.stand_in))
        return [span for span in longest_first if not self._replace_stand_in(span)]

    def remove_stand_ins(self) -> None:
        """Those that are left over, which would read as numbers."""
        for span in self.source.spans:
            is_made_up = not span.is_hidden and span.stand_in not in span.text
            while is_made_up and (place := self._find(span, re.escape(span.stand_in))):
                self.output.remove(place)

    def restore(self, spans: Sequence[Span]) -> None:
        """The model's own stand-in if it wrote it, else its attempt at it, else the best gap.

        A small or round number that is missing may be spelled out, so it is only marked.
        """
        output = self.output
        missing = self.restore_written(spans)
        self.remove_stand_ins()
        rest = [part for part in find_spans(output.text) if output.is_free(part[:2])]
        # Digits that are only grouped in another way, as in a date, are no miscopy.
        written = _digits(" ".join(part.text for part in rest))
        lost = [s for s in missing if s.kind == "format" or not _digits(s.text) <= written]
        lost += [s for s in missing if s not in lost and (_is_a_code(s) or not _digits(s.text))]
        known = {span.stand_in for span in self.source.spans if span.number}
        surplus = [part[:2] for part in rest if part.text in known]
        attempts = [part[:2] for part in rest if self._is_a_miscopy(part)]
        guessed = self._replace_attempts(lost, attempts + surplus)
        for part in rest:
            if output.is_free(part[:2]) and self._is_a_stutter(part):
                output.remove(part[:2])
        is_reworded = any(part.kind == "literal" and output.is_free(part[:2]) for part in rest)
        for span in sorted(lost, key=lambda span: span.place):
            if span not in guessed and self._must_come_out(span, is_reworded):
                gap = output.gap_for(span.place)
                self.placed.append(((output.gap(gap)[0],) * 2, span))
                output.insert_word(gap, self._as_written(span))
                guessed.append(span)
        left = [span.kind for span in missing if span not in guessed]
        left += [part.kind for part in rest if spans and output.is_free(part[:2])]
        numbers = [(span.place, place) for place, span in self.placed if span.number]
        checks = [self.style.check_unit(*places, output) for places in numbers]
        doubts = {
            Review.GUESSED: guessed,
            Review.NUMBER: {"number", "code"}.intersection(left),
            Review.UNIT: not all(checks),
        }
        self.reasons += [reason for reason, holds in doubts.items() if holds]

    def _must_come_out(self, span: Span, is_reworded: bool) -> bool:
        """A name may be there in another spelling, or reworded, as <file> is to <fichier>."""
        if span.kind in ("number", "code"):
            return span.stand_in != span.text or bool(_NEVER_SPELLED.search(span.text))
        if any(part.kind != "literal" for part in span.parts):
            return True
        words = self.output.text.split()
        return not (
            is_reworded or process.extractOne(span.text, words, scorer=ratio, score_cutoff=75)
        )

    def _is_a_stutter(self, part: Part) -> bool:
        """A model that writes all at once may repeat a number, as in "8 8", or a piece of one."""
        output = self.output
        is_beside_one = re.search(r"\d $", output.text[: part.start]) or re.match(
            r" \d", output.text[part.end :]
        )
        for span in (span for _, span in self.placed if span.number and part.text in span.stand_in):
            if part.text == span.stand_in:
                return bool(is_beside_one)
            if output.attention(span.place)[output.atoms_in(part[:2])].max(initial=0) > _READS_IT:
                return True
        return False

    def _is_a_miscopy(self, part: Part) -> bool:
        known = _digits(" ".join(span.text for span in self.source.spans))
        return part.kind in ("number", "code") and not _digits(part.text) <= known

    def _find(self, span: Span, pattern: str) -> Range | None:
        if span.stand_in[0].isdecimal():
            pattern = f"(?<![0-9])(?<![0-9][.,:/'-]){pattern}"
        if span.stand_in[-1].isdecimal():
            pattern += "(?![0-9])(?![.,:/'-][0-9])"
        places = (match.span() for match in re.finditer(pattern, self.output.text))
        return next(filter(self.output.is_free, places), None)

    def _replace_stand_in(self, span: Span) -> bool:
        output = self.output
        number = span.number
        if span.text != span.stand_in and (place := self._find(span, re.escape(span.text))):
            output.claim(place)
            self.placed.append((place, span))
            return True
        if number is None or not span.stand_in.endswith(number["digits"]):
            if place := self._find(span, re.escape(span.stand_in)):
                self._put(span, place)
            return place is not None
        digits = number["digits"]
        spellings = self.style.spellings(digits)
        patterns = ["[., ]".join(map(re.escape, _SEPARATORS.split(digits)))]
        patterns += map(re.escape, spellings or ())
        if place := self._find(span, f"(?:{'|'.join(patterns)})"):
            written = output.text[slice(*place)]
            self._put(span, place, written if written in (spellings or [written]) else "")
        elif (time := as_a_time(digits, self.source.text[span.place[1] :])) and (
            place := self._find(span, time)
        ):
            output.claim(place)
        return place is not None

    def _as_written(self, span: Span, digits: str = "", currency: str = "") -> str:
        """A number gets the target's separators. Its sign goes before its currency."""
        if (number := span.number) is None:
            return span.text
        digits = digits or (self.style.spellings(number["digits"]) or [number["digits"]])[0]
        sign = (number["sign"] or "").removesuffix(number["currency"] or "")
        return f"{sign}{currency}{digits}{number['exponent'] or ''}"

    def _put(self, span: Span, place: Range, digits: str = "") -> None:
        output = self.output
        (start, end) = place
        self.placed.append((place, span))
        if (number := span.number) is None:
            output.replace_word(place, span.text, is_a_name=span.stand_in != span.text)
            return
        currency = _CURRENCY_BEFORE.search(output.text, 0, start) if number["sign"] else None
        text = self._as_written(span, digits, currency[0] if currency else "")
        start -= bool(currency)
        # After a letter or an apostrophe, a minus would read as a hyphen.
        apart = number["sign"] and output.text[start - 1 : start].strip(' (["\u201c\xab')
        output.replace((start, end), f" {text}" if apart else text)

    def _replace_attempts(self, lost: list[Span], attempts: list[Range]) -> list[Span]:
        """The pairs with the most attention first. Returns the spans that found an attempt."""
        output = self.output
        placed = list[Span]()
        pairs = [(span, place) for span in lost for place in attempts]
        if len(pairs) > 1:  # with no choice, there is no need of a pass for the attention
            attention = {span.place: output.attention(span.place) for span in lost}
            atoms = {place: output.atoms_in(place) for place in attempts}
            pairs.sort(key=lambda pair: -attention[pair[0].place][atoms[pair[1]]].max(initial=0))
        for span, place in pairs:
            if span not in placed and output.is_free(place):
                self._put(span, place)
                placed.append(span)
        return placed


def _is_a_code(span: Span) -> bool:
    return span.kind == "code" and bool(_NEVER_SPELLED.search(span.text))


def _digits(text: str) -> set[str]:
    return {run.lstrip("0") for run in re.findall("[0-9]+", text)} - {""}
