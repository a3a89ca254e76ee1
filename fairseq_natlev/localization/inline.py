"""Tags in a memory. They do not count against a match, and a new source's take their places."""

from ..text.languages import is_word_character
from ..text.parts import HIDDEN, Part
from ..text.reader import clean
from ..text.spans import find_spans, replaced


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
    old, new = _tags(old_source), _tags(source)
    if _shape(old_source, old) != _shape(source, new):
        return None
    swaps: dict[str, list[str]] = {}
    for before, after in zip(old, new, strict=True):
        swaps.setdefault(before.text, []).append(after.text)
    target = replaced(target, _tags(target), lambda tag: (swaps.get(tag.text) or [""]).pop(0))
    return None if any(swaps.values()) else target


def _shape(text: str, tags: list[Part]) -> str:
    return clean(replaced(text, tags, lambda tag: f"<{bool(tag.opens)}{bool(tag.closes)}>"))
