"""Reading XML. No entity is fetched or expanded, and inline codes become tags."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ...messages import NatlevError
from ...text.reader import marked_codec, open_bytes
from ..markup import Part
from ..spans import find_spans, replaced

XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
XML_SPACE = "{http://www.w3.org/XML/1998/namespace}space"
_TAG = re.compile(
    r"""<!--.*?-->|<!\[CDATA\[.*?]]>|<\?.*?\?>|<!(?:[^<>"']|"[^"]*"|'[^']*')*"""
    r"""|<(?P<end>/?)(?P<name>[^\s/>]+)(?:[^>"']|"[^"]*"|'[^']*')*>""",
    re.DOTALL,
)
_AROUND_TEXT = {"g", "hi", "mrk", "pc"}
_OPENING = {"bpt", "bx", "sc"}
_CLOSING = {"ept", "ex", "ec"}


def name_of(element: Any) -> str:
    return element.tag.rpartition("}")[2] if isinstance(element.tag, str) else ""


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    from lxml import etree

    with open_bytes(path) as stream:
        try:
            yield stream
        except etree.XMLSyntaxError as error:
            cause = " ".join(error.msg.split())
            raise NatlevError(f"{path}, line {error.lineno}: not valid XML: {cause}") from None


def whole_tree(path: Path) -> Any:
    from lxml import etree

    with _opened(path) as stream:
        return etree.parse(stream, etree.XMLParser(resolve_entities=False, strip_cdata=False))


def spliced(original: bytes, tree: Any, changed: list[Any], missing: tuple[str, str, str]) -> bytes:
    """A file with the new content of some elements, and every other byte as it was.

    `missing` is the name of some elements, and an attribute and its value for those that lack it.
    """
    from lxml import etree

    codec = marked_codec(original) or tree.docinfo.encoding
    text = original.decode(codec)
    elements = tree.iter(etree.Element)
    edits = []
    ending = "\r\n" if "\r\n" in text else "\n"
    unclosed = list[Any]()
    wanted = set(changed)
    for tag in (tag for tag in _TAG.finditer(text) if tag["name"]):
        if not tag["end"] and not unclosed:
            element = next(elements)
            if name_of(element) == missing[0] and element.get(missing[1]) is None:
                after_name = Part(tag.end("name"), tag.end("name"), "")
                edits.append((after_name, f' {missing[1]}="{missing[2]}"'))
            unclosed = [tag] * (element in wanted)
        elif tag["end"] and unclosed and tag["name"] == unclosed[0]["name"]:
            new = etree.tostring(element, encoding="unicode", with_tail=False)
            content = new[new.index(">") + 1 : new.rindex("<")].replace("\n", ending)
            edits.append((Part(unclosed.pop().end(), tag.start(), ""), content))
            for _ in element.iterdescendants(etree.Element):
                next(elements)
    return replaced(text, dict(edits), dict(edits).__getitem__).encode(codec, "xmlcharrefreplace")


def units(path: Path, names: Collection[str]) -> Iterator[Any]:
    """Whatever has ended outside a unit is let go at once, so that memory stays flat."""
    from lxml import etree

    settings = {"resolve_entities": False, "remove_comments": True, "remove_pis": True}
    depth = 0
    with _opened(path) as stream:
        for event, element in etree.iterparse(stream, ("start", "end"), **settings):
            is_unit = name_of(element) in names
            if is_unit:
                depth += 1 if event == "start" else -1
            if event == "end" and depth == 0:
                if is_unit:
                    yield element
                element.clear()
                while element.getprevious() is not None and element.getparent() is not None:
                    del element.getparent()[0]


class Codes:
    """The inline codes of one unit. Its source gives them tags, which its target shares."""

    def __init__(self, path: Path, shows_native_code: bool = False) -> None:
        self._path = path
        self._shows_native_code = shows_native_code
        self.elements: dict[str, Any] = {}
        """The source's, by their tags. An element around text has two."""
        self._numbers: dict[tuple[str, str], int] = {}

    def text(self, element: Any, is_source: bool = True) -> str:
        """A code that only the target has, such as a footnote, is left out."""
        return self._flat(element, is_source, {})

    def is_around_text(self, tag: str) -> bool:
        twin = tag.replace("</", "<") if tag.startswith("</") else tag.replace("<", "</")
        return self.elements.get(twin) is self.elements[tag]

    def _flat(self, element: Any, is_source: bool, counts: dict[str, int]) -> str:
        from lxml import etree

        text: str = element.text or ""
        for child in element:
            if child.tag is etree.Entity:
                cause = f"the entity {child.text} is not expanded; write its text out"
                raise NatlevError(f"{self._path}, line {element.sourceline}: {cause}")
            if name_of(child):
                text += self._code(child, is_source, counts)
            text += child.tail or ""
        return text

    def _code(self, child: Any, is_source: bool, counts: dict[str, int]) -> str:
        name = name_of(child)
        stays = child.get("translate") == "no" or child.get("mtype") == "protected"
        is_around_text = name in _AROUND_TEXT and not stays
        if self._shows_native_code:
            native = "".join(child.itertext())
            if name in ("hi", "mrk"):
                return self._flat(child, is_source, counts)
            is_one_part = [part.text for part in find_spans(native)] == [native]
            if is_one_part and not (is_around_text or native.startswith("{\\")):  # as RTF's do
                self.elements |= {native: child} if is_source else {}
                return native if native in self.elements else ""
        pair = next(filter(None, map(child.get, ("startRef", "rid", "i", "id", "x"))), None)
        if name == "x" and (pair or "").startswith(("START_", "CLOSE_")):  # Angular's pairs
            name = "bx" if child.get("id").startswith("START_") else "ex"
            pair = None
        kind = "g" if is_around_text or name in _OPENING | _CLOSING else "x"
        counts[name] = counts.get(name, 0) + 1
        key = (kind + "w" * is_around_text, pair or f"#{counts[name]}")
        tags = self._tags(key, name, is_around_text)
        if is_source and tags[0] in self.elements:  # a file may give two codes one id
            tags = self._tags((key[0], f"#{len(self.elements)} again"), name, is_around_text)
        if is_source:
            self.elements |= dict.fromkeys(tags, child)
        tags = [tag if tag in self.elements else "" for tag in tags]
        inside = self._flat(child, is_source, counts) if is_around_text else ""
        return tags[0] + inside + "".join(tags[1:])

    def _tags(self, key: tuple[str, str], name: str, is_around_text: bool) -> list[str]:
        number = self._numbers.setdefault(key, len(self._numbers) + 1)
        if is_around_text:
            return [f"<g{number}>", f"</g{number}>"]
        if name in _OPENING | _CLOSING:
            return [f"<g{number}>" if name in _OPENING else f"</g{number}>"]
        return [f"<x{number}/>"]
