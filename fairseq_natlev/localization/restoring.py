"""Putting a sentence's visible spans into its translation: each once, as typed."""

import re
from collections.abc import Sequence

from ..text.parts import HIDDEN
from ..text.spans import CURRENCY, NUMBER, find_spans
from ..text.tokenizer import Range
from .masking import Masked, Span
from .numbers import NumberStyle, as_a_time
from .output import Output

# A number of the output with less attention on the spans than this translates a word, like "ten".
_ATTEMPT = 0.1
_SEPARATORS = re.compile("[., ]")
_CURRENCY_BEFORE = re.compile(f"{CURRENCY}$")


class Restorer:
    """Notes where each span went, for the check of their order."""

    def __init__(self, source: Masked, output: Output, style: NumberStyle) -> None:
        self.source, self.output, self.style = source, output, style
        self.has_guessed = False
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
        """The model's own stand-in if it wrote it, else its attempt at it, else the best gap."""
        output, missing = self.output, self.restore_written(spans)
        self.has_guessed = bool(missing)
        attempts = [
            (part.start, part.end)
            for part in find_spans(output.text)
            if part.kind not in HIDDEN and output.is_free((part.start, part.end))
            # What looks like a file's name may be two words that the model joined.
            if part.kind != "literal" or part.text not in self.source.words
        ]
        if missing and attempts:
            self._replace_attempts(missing, attempts)
        for place in filter(output.is_free, attempts):
            is_number = NUMBER.fullmatch(output.text[slice(*place)])
            if spans and (not is_number or self._attempts(spans, place)):
                output.remove(place)
        for span in sorted(missing, key=lambda span: span.place):
            gap = output.gap_for(span.place)
            self.placed.append(((output.gap(gap)[0],) * 2, span))
            output.insert_word(gap, self._as_written(span))

    def _find(self, span: Span, pattern: str) -> Range | None:
        if span.stand_in[0].isdecimal():
            pattern = f"(?<![0-9])(?<![0-9][.,:/'-]){pattern}"
        if span.stand_in[-1].isdecimal():
            pattern += "(?![0-9])(?![.,:/'-][0-9])"
        places = (match.span() for match in re.finditer(pattern, self.output.text))
        return next(filter(self.output.is_free, places), None)

    def _replace_stand_in(self, span: Span) -> bool:
        output, number = self.output, span.number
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
        output, (start, end) = self.output, place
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

    def _attempts(self, spans: Sequence[Span], place: Range) -> bool:
        atoms = self.output.atoms_in(place)
        shares = (self.output.attention(span.place)[atoms].max(initial=0) for span in spans)
        return float(sum(shares)) > _ATTEMPT

    def _replace_attempts(self, missing: list[Span], attempts: list[Range]) -> None:
        """The pairs with the most attention first. Spans that find an attempt leave `missing`."""
        if len(missing) == len(attempts) == 1:  # no choice, so no pass for the attention
            self._put(missing.pop(), attempts[0])
            return
        atoms = [self.output.atoms_in(place) for place in attempts]
        pairs = []
        for number, span in enumerate(missing):
            attention = self.output.attention(span.place)
            pairs += [
                (-attention[own].max(initial=0), number, place)
                for own, place in zip(atoms, attempts, strict=True)
            ]
        placed = set()
        for _, number, place in sorted(pairs):
            if number not in placed and self.output.is_free(place):
                self._put(missing[number], place)
                placed.add(number)
        missing[:] = [span for number, span in enumerate(missing) if number not in placed]
