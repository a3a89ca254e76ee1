"""XLIFF 1.2 and 2: reading its pairs, and filling it in.

It is edited as a tree. translate-toolkit's classes would flatten the inline codes of version 2.
"""

import copy
import functools
import re
from collections.abc import Iterator, Sequence
from typing import Any

from ..errors import NatlevError
from .catalogue import Message
from .entries import Entry, Reading, check_language
from .xml import Codes, name_of, units, whole_tree

_UNTRANSLATED = ("new", "needs-translation")
_NOT_IN_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def _child(element: Any, name: str) -> Any:
    return element.find(f"{{*}}{name}")


def _segments(unit: Any) -> list[Any]:
    """Each holds a source and perhaps a target."""
    found = [unit] if name_of(unit) == "trans-unit" else unit.findall("{*}segment")
    return [segment for segment in found if _child(segment, "source") is not None]


def _inherited(element: Any, *names: str) -> str | None:
    values = (own.get(name) for own in (element, *element.iterancestors()) for name in names)
    return next(filter(None, values), None)


def _check_languages(unit: Any, reading: Reading) -> None:
    source, target = reading.languages
    check_language(reading.path, _inherited(unit, "source-language", "srcLang"), source, "sources")
    check_language(reading.path, _inherited(unit, "target-language", "trgLang"), target, "targets")


def _context(unit: Any) -> str:
    contexts = unit.iterfind(".//{*}context[@context-type='x-gettext-msgctxt']")
    return next((own.text or "" for own in contexts), "")


def _has_text(element: Any) -> bool:
    return element is not None and bool("".join(element.itertext()).strip() or len(element))


def entries(reading: Reading) -> Iterator[Entry]:
    for unit in units(reading.path, ("trans-unit", "unit")):
        _check_languages(unit, reading)
        for segment in _segments(unit):
            target, codes = _child(segment, "target"), Codes(reading.path, shows_native_code=True)
            state = "" if target is None else target.get("state") or segment.get("state") or ""
            if target is None or state.startswith(("new", "needs-", "initial")):
                reading.skipped += 1
            else:
                source = codes.text(_child(segment, "source"))
                yield Entry(source, codes.text(target, is_source=False), _context(unit))


class XliffCatalogue:
    def __init__(self, reading: Reading) -> None:
        self._tree, self._path = whole_tree(reading.path), reading.path
        root = self._tree.getroot()
        if name_of(root) != "xliff":
            raise NatlevError(f"{reading.path}: not XLIFF: it begins with <{name_of(root)}>")
        self.messages, self.left_alone = list[Message](), 0
        for unit in root.iter("{*}trans-unit", "{*}unit"):
            _check_languages(unit, reading)
            for segment in _segments(unit):
                if self._is_open(segment):
                    self.messages.append(self._message(unit, segment))
                else:
                    self.left_alone += 1
        is_version_2 = root.get("version", "").startswith("2")
        name = "trgLang" if is_version_2 else "target-language"
        for element in [root] if is_version_2 else root.iter("{*}file"):
            element.set(name, element.get(name) or reading.languages[1])

    @staticmethod
    def _is_open(segment: Any) -> bool:
        target = _child(segment, "target")
        states = {segment.get("state"), None if target is None else target.get("state")}
        is_locked = _inherited(segment, "translate") == "no" or segment.get("approved") == "yes"
        if (
            is_locked
            or states & {"final", "signed-off"}
            or not _has_text(_child(segment, "source"))
        ):
            return False
        if target is None or not "".join(target.itertext()).strip():
            return True
        # Tools fill a new target with a copy of its source.
        is_a_copy = [*target.itertext()] == [*_child(segment, "source").itertext()]
        return bool(states & {*_UNTRANSLATED}) or ("initial" in states and is_a_copy)

    def _message(self, unit: Any, segment: Any) -> Message:
        segmented, codes = _child(segment, "seg-source"), Codes(self._path)
        source = _child(segment, "source") if segmented is None else segmented
        text, target = codes.text(source), _child(segment, "target")
        old = "" if target is None else codes.text(target, is_source=False)
        fill = functools.partial(_fill, unit, segment, source, codes)
        draft = old if old != text and "".join(target.itertext() if old else ()).strip() else ""
        return Message([text], [draft], _context(unit), (text,), True, segment.sourceline, fill)

    def as_text(self) -> str:
        from lxml import etree

        declaration = '<?xml version="1.0" encoding="UTF-8"?>'
        return f"{declaration}\n{etree.tostring(self._tree, encoding='unicode')}\n"


def _new(like: Any, name: str, **attributes: str) -> Any:
    return like.makeelement(like.tag.removesuffix(name_of(like)) + name, attributes)


def _fill(
    unit: Any,
    segment: Any,
    source: Any,
    codes: Codes,
    forms: Sequence[str],
    comments: Sequence[str] | None,
) -> None:
    if (target := _child(segment, "target")) is None:
        target = _new(source, "target")
        source.addnext(target)
        before = source.getprevious()
        target.tail, source.tail = source.tail, segment.text if before is None else before.tail
    del target[:]
    _write(_NOT_IN_XML.sub("", forms[0]), target, codes)
    note = _new(source, "note")
    note.text = _NOT_IN_XML.sub("", "; ".join(comments or ()))
    if segment is unit:
        target.set("state", "translated" if comments is None else "needs-review-translation")
        note.set("from", "natlev")
        if comments:
            note.tail = target.tail
            target.addnext(note)
        return
    # Version 2 has no state for review: a target that nobody has vouched for stays initial.
    segment.set("state", "translated" if comments is None else "initial")
    if comments:
        segment.set("subState", "natlev:needs-review")
        note.set("category", "natlev")
        if (notes := _child(unit, "notes")) is None:
            notes = _new(source, "notes")
            later = (
                own for own in unit if name_of(own) in ("originalData", "segment", "ignorable")
            )
            next(later).addprevious(notes)
        notes.append(note)


def _write(text: str, target: Any, codes: Codes) -> None:
    """The text, with the source's own elements in place of their tags."""
    open_elements, target.text = [target], ""
    for piece in re.split(r"(</?[gx]\d+/?>)", text):
        parent, element = open_elements[-1], codes.elements.get(piece)
        is_around_text = element is not None and codes.is_around_text(piece)
        if element is None and len(parent):
            parent[-1].tail = (parent[-1].tail or "") + piece
        elif element is None:
            parent.text = (parent.text or "") + piece
        elif not is_around_text:
            parent.append(copy.deepcopy(element))
            parent[-1].tail = None
        elif not piece.startswith("</"):
            parent.append(element.makeelement(element.tag, element.attrib))
            open_elements.append(parent[-1])
        elif parent is not target:
            open_elements.pop()
