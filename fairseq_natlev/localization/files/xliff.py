"""XLIFF 1.2 and 2: reading its pairs, and filling it in.

It is edited as a tree. translate-toolkit's classes would flatten the inline codes of version 2.
"""

import copy
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ...messages import NatlevError
from ...text.reader import open_bytes
from .entries import Entry, Message, Reading, check_language
from .xml import XML_SPACE, Codes, name_of, spliced, units, whole_tree

_UNTRANSLATED = ("new", "needs-translation")
_NOT_IN_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def _child(element: Any, name: str) -> Any:
    return element.find(f"{{*}}{name}")


class _Segment(NamedTuple):
    holder: Any
    """A trans-unit of version 1.2, or a segment of version 2."""
    source: Any
    target: Any
    """None if there is none yet."""

    @property
    def state(self) -> str:
        target = _child(self.holder, "target")
        usual = "initial" if name_of(self.holder) == "segment" else ""
        return (target is not None and target.get("state")) or self.holder.get("state", usual)

    @property
    def is_a_copy(self) -> bool:
        """Tools fill a new target with its source."""
        return _words(self.target) == _words(self.source)


def _marks(element: Any) -> dict[str, Any]:
    """The segments into which a CAT tool has cut a text of version 1.2."""
    marks = () if element is None else element.iterfind(".//{*}mrk[@mtype='seg']")
    return {mark.get("mid"): mark for mark in marks}


def _words(element: Any) -> str:
    return "" if element is None else "".join(element.itertext()).strip()


def _segments(unit: Any) -> list[_Segment]:
    holders = [unit] if name_of(unit) == "trans-unit" else unit.findall("{*}segment")
    whole = [
        _Segment(parent, _child(parent, "source"), _child(parent, "target")) for parent in holders
    ]
    sources = _marks(_child(unit, "seg-source"))
    targets = _marks(_child(unit, "target"))
    if sources and (targets or not _words(whole[0].target) or whole[0].is_a_copy):
        return [_Segment(unit, mark, targets.get(mid)) for mid, mark in sources.items()]
    return [segment for segment in whole if segment.source is not None]


def _inherited(element: Any, *names: str) -> str | None:
    values = (node.get(name) for node in (element, *element.iterancestors()) for name in names)
    return next(filter(None, values), None)


def _check_languages(unit: Any, reading: Reading) -> None:
    source, target = reading.languages
    check_language(reading.path, _inherited(unit, "source-language", "srcLang"), source, "sources")
    check_language(reading.path, _inherited(unit, "target-language", "trgLang"), target, "targets")


def _entry(unit: Any, source: str, target: str = "") -> Entry:
    contexts = unit.iterfind(".//{*}context[@context-type='x-gettext-msgctxt']")
    context = next((node.text or "" for node in contexts), "")
    return Entry(source, target, context, place=unit.get("resname") or unit.get("id", ""))


def entries(reading: Reading) -> Iterator[Entry]:
    for unit in units(reading.path, ("trans-unit", "unit")):
        _check_languages(unit, reading)
        for segment in _segments(unit):
            codes = Codes(reading.path, shows_native_code=True)
            # Many files of version 2 leave out the state of a translation.
            is_unstated = segment.state == "initial" and not segment.holder.get("state")
            needs_work = segment.state.startswith(("new", "needs-", "initial"))
            if segment.target is None or (segment.is_a_copy if is_unstated else needs_work):
                reading.skipped += 1
            else:
                source = codes.text(segment.source)
                yield _entry(unit, source, codes.text(segment.target, is_source=False))


def _is_open(segment: _Segment) -> bool:
    holder = segment.holder
    mid = segment.source.get("mid")
    is_locked = (
        _inherited(holder, "translate") == "no"
        or holder.get("approved") == "yes"
        or holder.get("{MQXliff}locked") == "locked"
        or any(node.get("id") == mid for node in holder.iterfind(".//{*}seg[@locked='true']"))
    )
    has_text = _words(segment.source) or len(segment.source)
    if is_locked or segment.state in ("final", "signed-off") or not has_text:
        return False
    if not _words(segment.target):
        return True
    # The state of a segmented target says nothing of each segment.
    if segment.state == "initial" or mid is not None:
        return segment.is_a_copy and segment.state in (*_UNTRANSLATED, "initial")
    return segment.state in _UNTRANSLATED


class XliffCatalogue:
    def __init__(self, reading: Reading) -> None:
        self._tree = whole_tree(reading.path)
        self._reading = reading
        self._changed = list[Any]()
        root = self._tree.getroot()
        if name_of(root) != "xliff":
            raise NatlevError(f"{reading.path}: not XLIFF: it begins with <{name_of(root)}>")
        self.messages = list[Message]()
        self.left_alone = 0
        self.finished = list[Entry]()
        for unit in root.iter("{*}trans-unit", "{*}unit"):
            _check_languages(unit, reading)
            for segment in _segments(unit):
                if _is_open(segment):
                    self.messages.append(self._message(unit, segment))
                else:
                    self.left_alone += 1

    def _message(self, unit: Any, segment: _Segment) -> Message:
        codes = Codes(self._reading.path)
        text = codes.text(segment.source)
        if _inherited(segment.source, XML_SPACE) != "preserve":  # then it is the file's indentation
            text = re.sub(r"\s*\n[ \t]\s*", " ", text)
        has_a_draft = _words(segment.target) and not segment.is_a_copy
        draft = codes.text(segment.target, is_source=False) if has_a_draft else ""

        def fill(forms: Sequence[str], comments: Sequence[str] | None) -> None:
            # A person may have written the old text, so it is never dropped.
            lost = [f"was: {_words(segment.target)}"] * (draft not in ("", forms[0]))
            target = _emptied_target(segment)
            _write(_NOT_IN_XML.sub("", forms[0]), target, codes)
            _annotate(unit, segment.holder, comments is None, [*(comments or ()), *lost])
            self._changed.append(unit)

        is_marked = segment.source.find(".//{*}sm[@translate='no']") is not None
        obstacle = 'we cannot protect the text after <sm translate="no">' * is_marked
        line = segment.source.sourceline
        return Message([text], [draft], _entry(unit, text), line, fill, obstacle=obstacle)

    def as_bytes(self) -> bytes:
        with open_bytes(self._reading.path) as stream:
            original: bytes = stream.read()
        is_version_2 = self._tree.getroot().get("version", "").startswith("2")
        language = ("xliff", "trgLang") if is_version_2 else ("file", "target-language")
        missing = (*language, self._reading.languages[1])
        return spliced(original, self._tree, self._changed, missing) if self._changed else original


def _new(like: Any, name: str, **attributes: str) -> Any:
    return like.makeelement(like.tag.removesuffix(name_of(like)) + name, attributes)


def _emptied_target(segment: _Segment) -> Any:
    holder = segment.holder
    mid = segment.source.get("mid")
    source = next(
        node for node in map(holder.find, ("{*}seg-source", "{*}source")) if node is not None
    )
    if (target := _child(holder, "target")) is None:
        target = _new(source, "target")
        if space := _child(holder, "source").get(XML_SPACE):
            target.set(XML_SPACE, space)
        source.addnext(target)
        before = source.getprevious()
        target.tail = source.tail
        source.tail = holder.text if before is None else before.tail
    if mid is not None and not _marks(target):
        target.text = source.text
        target[:] = list(map(copy.deepcopy, source))
        for mark in _marks(target).values():
            mark.text = None
            mark[:] = []
    if mid is not None and mid not in _marks(target):
        target.append(_new(source, "mrk", mtype="seg", mid=mid))
    target = target if mid is None else _marks(target)[mid]
    del target[:]
    return target


def _annotate(unit: Any, holder: Any, is_finished: bool, comments: Sequence[str]) -> None:
    target = _child(holder, "target")
    note = _new(target, "note")
    note.text = _NOT_IN_XML.sub("", "; ".join(comments))
    if holder is unit:
        is_whole = all(map(_words, _marks(target).values()))
        if not is_finished or (is_whole and target.get("state") != "needs-review-translation"):
            target.set("state", "translated" if is_finished else "needs-review-translation")
        note.set("from", "natlev")
        if comments and all(old.text != note.text for old in unit.iterfind("{*}note")):
            note.tail = target.tail
            target.addnext(note)
        return
    # Version 2 has no state for review: a target that nobody has vouched for stays initial.
    holder.set("state", "translated" if is_finished else "initial")
    if not is_finished:
        holder.set("subState", "natlev:needs-review")
    if comments:
        note.set("category", "natlev")
        if (notes := _child(unit, "notes")) is None:
            notes = _new(target, "notes")
            later = unit.iterchildren("{*}originalData", "{*}segment", "{*}ignorable")
            next(later).addprevious(notes)
        notes.append(note)


def _write(text: str, target: Any, codes: Codes) -> None:
    """The text, with the source's own elements in place of their tags."""
    open_elements = [target]
    target.text = ""
    for piece in re.split(r"(</?[gx]\d+/?>)", text):
        parent = open_elements[-1]
        element = codes.elements.get(piece)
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
