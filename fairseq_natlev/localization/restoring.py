"""Putting a sentence's protected spans into its translation: each once, as typed."""

import re

from ..text.languages import ATOM
from ..text.spans import find_spans
from ..text.tokenizer import Range
from .masking import HIDDEN, Masked, Span
from .output import Output

# A number of the output with less attention on the spans than this translates a word, like "ten".
_ATTEMPT = 0.1
_SEPARATORS = re.compile("[., ]")
_TAG = re.compile(r"<(/?)([\w:.-]+)[^<>]*?(/?)>")


def restore_visible(source: Masked, spans: list[Span], output: Output, draft: Masked) -> None:
    """The model's own stand-in if it wrote it, else its attempt at it, else the best gap."""
    longest_first = sorted(spans, key=lambda span: -len(span.stand_in))
    missing = [span for span in longest_first if not _replace_stand_in(span, output)]
    attempts = [
        match.span()
        for match in find_spans(output.text)
        if match.lastgroup not in HIDDEN and output.is_free(match.span())
    ]
    if missing and attempts:
        _replace_attempts(missing, attempts, output)
    drafted = {span.stand_in: span.text for span in draft.spans if not span.is_hidden}
    for place in filter(output.is_free, attempts):
        written = output.text[slice(*place)]
        if written in drafted and not any(span.stand_in == written for span in spans):
            output.replace(place, drafted[written])
        elif spans and (not written[0].isdecimal() or _attempts(spans, place, output)):
            output.remove(place)
    for span in sorted(missing, key=lambda span: span.place):
        output.insert_word(_gap_for(span, source, output), span.text)


def _replace_stand_in(span: Span, output: Output) -> bool:
    """A number keeps the target language's separators."""
    pattern = re.escape(span.stand_in)
    is_number = span.kind == "number" and span.stand_in == span.text
    if is_number:
        pattern = "[., ]".join(map(re.escape, _SEPARATORS.split(span.text)))
    if span.stand_in[0].isdecimal():
        pattern = f"(?<![0-9])(?<![0-9][.,:/'-]){pattern}"
    if span.stand_in[-1].isdecimal():
        pattern += "(?![0-9])(?![.,:/'-][0-9])"
    places = (match.span() for match in re.finditer(pattern, output.text))
    place = next(filter(output.is_free, places), None)
    if place is not None:
        output.replace(place, output.text[slice(*place)] if is_number else span.text)
    return place is not None


def _attention(span: Span, place: Range, output: Output) -> float:
    return float(output.attention(span.place)[output.atoms_in(place)].max(initial=0))


def _attempts(spans: list[Span], place: Range, output: Output) -> bool:
    return sum(_attention(span, place, output) for span in spans) > _ATTEMPT


def _replace_attempts(missing: list[Span], attempts: list[Range], output: Output) -> None:
    """The pairs with the most attention first. Spans that find an attempt leave `missing`."""
    if len(missing) == len(attempts) == 1:  # no choice, so no pass for the attention
        output.replace(attempts[0], missing.pop().text)
        return
    atoms = [output.atoms_in(place) for place in attempts]
    pairs = []
    for number, span in enumerate(missing):
        attention = output.attention(span.place)
        pairs += [
            (-attention[own].max(initial=0), number, place)
            for own, place in zip(atoms, attempts, strict=True)
        ]
    placed = set()
    for _, number, place in sorted(pairs):
        if number not in placed and output.is_free(place):
            output.replace(place, missing[number].text)
            placed.add(number)
    missing[:] = [span for number, span in enumerate(missing) if number not in placed]


def _gap_for(span: Span, source: Masked, output: Output, first: int = 0) -> int:
    start, end = span.place
    before = [match.span() for match in ATOM.finditer(source.text, max(0, start - 60), start)]
    after = ATOM.search(source.text, end)
    if not before or after is None:
        return len(output.atoms) if before else first
    own = (0, 0) if span.is_hidden else span.place
    return output.gap_for(before[-1], own, after.span(), first)


def restore_hidden(source: Masked, output: Output) -> None:
    """In their order. A pair of tags goes around the translation of what it enclosed."""
    hidden = [span for span in source.spans if span.is_hidden]
    openers, closers = _pairs(hidden)
    gap, gaps = 0, list[int]()
    for number, span in enumerate(hidden):
        start, end = span.place
        if start == 0 or end == len(source.text) or gap == len(output.atoms):
            gap = gap if start == 0 else len(output.atoms)
        elif number in openers:
            opener = openers[number]
            enclosed = output.translation_of((hidden[opener].place[1], start), gaps[opener])
            gap = max(gap, enclosed.stop)
        elif number in closers:
            gap = output.translation_of((end, hidden[closers[number]].place[0]), gap).start
        else:
            gap = _gap_for(span, source, output, gap)
        step = 1 if number in openers else -1  # a pair takes in the whole of a claimed stretch
        while not output.is_open(gap):
            gap += step
        gaps.append(gap)
        _insert_hidden(span, output, gap, closes=number in openers)


def _insert_hidden(span: Span, output: Output, gap: int, closes: bool) -> None:
    start, end = output.gap(gap)
    if span.stand_in and start < end:
        output.replace((start, end), span.text)
    elif start < end:
        output.replace((start, start) if closes else (end, end), span.text)
    else:
        output.replace((start, end), span.text.strip() if span.stand_in else span.text)


def _pairs(hidden: list[Span]) -> tuple[dict[int, int], dict[int, int]]:
    """By number: where a closing run's pair opened, and where an opening run's pair closes."""
    open_tags: dict[str, list[int]] = {}
    openers: dict[int, int] = {}
    closers: dict[int, int] = {}
    for number, span in enumerate(hidden):
        for closes, name, is_empty in _TAG.findall(span.text):
            if not closes and not is_empty:
                open_tags.setdefault(name, []).append(number)
            elif closes and open_tags.get(name) and (opener := open_tags[name].pop()) != number:
                openers[number], closers[opener] = opener, number
    return openers, closers
