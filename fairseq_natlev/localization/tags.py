"""Tags keep their order and nesting, in a model's translation and in a memory's match."""

from collections.abc import Sequence

from rapidfuzz.distance import Levenshtein

from ..text.languages import ATOM, is_word_character
from ..text.reader import clean
from .markup import HIDDEN, Part
from .masking import Masked, Span
from .output import Output
from .spans import find_spans, replaced


def restore_tags(source: Masked, output: Output) -> None:
    """A pair of tags goes around the translation of what it enclosed."""
    hidden = [span for span in source.spans if span.is_hidden]
    openers, closers = _pairs(hidden)
    gap = 0
    gaps = list[int]()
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
            gap = output.gap_for(span.place, gap, is_read=False)
        gap = _insert(span, output, gap, closes=number in openers, first=gaps[-1] if gaps else 0)
        gaps.append(gap)


def restore_draft_tags(draft: Masked, output: Output) -> None:
    """A draft's tags stay by the words that they stood by."""
    hidden = [span for span in draft.spans if span.is_hidden]
    if not hidden:
        return
    atoms = list(ATOM.finditer(draft.text))
    written = [output.text[slice(*place)] for place in output.atoms]
    blocks = Levenshtein.opcodes([atom[0] for atom in atoms], written).as_list()
    openers = _pairs(hidden)[0]
    gap = 0
    for number, span in enumerate(hidden):
        old = sum(atom.start() < span.place[0] for atom in atoms)
        gaps = [
            new_end if old == end > start else min(new + old - start, new_end)
            for _, start, end, new, new_end in blocks
            if start <= old <= end
        ]
        # Words that were inserted just here stay outside the pair.
        wanted = min(gaps, default=0) if number in openers else max(gaps, default=0)
        wanted = 0 if span.place[0] == 0 else wanted
        wanted = len(written) if span.place[1] == len(draft.text) else wanted
        gap = _insert(span, output, max(gap, wanted), number in openers, first=gap)


def _insert(span: Span, output: Output, gap: int, closes: bool, first: int) -> int:
    """Returns the gap that it took. A pair takes in the whole of a word or a claimed stretch."""
    while not output.is_open(gap):
        gap += 1 if closes or gap <= first else -1
    start, end = output.gap(gap)
    if span.stand_in and start < end and gap > first:
        output.replace((start, end), span.text)
    elif start < end:
        at = start if closes and gap > first else end
        output.replace((at, at), span.text)
    else:
        output.replace((start, end), span.text.strip() if span.stand_in else span.text)
    return gap


def _pairs(hidden: Sequence[Span]) -> tuple[dict[int, int], dict[int, int]]:
    """By number: where a closing run's pair opened, and where an opening run's pair closes."""
    unclosed: dict[str, list[int]] = {}
    openers: dict[int, int] = {}
    closers: dict[int, int] = {}
    for number, span in enumerate(hidden):
        for part in span.parts:
            if part.opens:
                unclosed.setdefault(part.opens, []).append(number)
            elif unclosed.get(part.closes) and (opener := unclosed[part.closes].pop()) != number:
                openers[number] = opener
                closers[opener] = number
    return openers, closers


def _tags(text: str) -> list[Part]:
    parts = find_spans(text) if "<" in text else []
    return [p for p in parts if p.kind in HIDDEN and p.text[0] == "<" and p.text.count("<") == 1]


def untagged(text: str) -> str:
    return clean(without_tags(text))


def without_tags(text: str) -> str:
    """A tag that stands alone between two words becomes a space."""

    def filler(tag: Part) -> str:
        is_paired = (tag.opens or tag.closes) and tag.kind != "block"
        return " " if is_word_character(text[tag.end : tag.end + 1]) and not is_paired else ""

    return replaced(text, _tags(text), filler)


def retagged(old_source: str, target: str, source: str) -> str | None:
    """The target with the new source's tags. None if they do not stand as the old ones did."""
    old = _tags(old_source)
    new = _tags(source)
    if _shape(old_source, old) != _shape(source, new):
        return None
    swaps: dict[str, list[str]] = {}
    for before, after in zip(old, new, strict=True):
        swaps.setdefault(before.text, []).append(after.text)
    target = replaced(target, _tags(target), lambda tag: (swaps.get(tag.text) or [""]).pop(0))
    return None if any(swaps.values()) else target


def _shape(text: str, tags: list[Part]) -> str:
    return clean(replaced(text, tags, lambda tag: f"<{bool(tag.opens)}{bool(tag.closes)}>"))
