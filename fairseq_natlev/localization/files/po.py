"""gettext's catalogues: reading PO and MO, and filling PO and POT."""

import functools
import gettext
import io
import itertools
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from ...messages import NatlevError
from ...text.languages import base_language, locale_of
from ...text.reader import marked_codec, open_bytes, read_whole_lines
from ..spans import find_spans
from ..splitting import with_outer_space
from .entries import Entry, Message, Reading, check_language

_CHARSET = r"(?<=charset=)[\w-]+"
# The library needs 3 kB for a message, so a memory is parsed in pieces.
_LINES_AT_ONCE = 5000
_COMMENT = "natlev: "
_ESCAPES = re.compile(r'(?:\\(?:[0-3]?[0-7]{1,2}|x[0-9A-Fa-f]{2}|[abfnrtv"\\]))+')
_SAMPLES = (*range(200), 1_000_000)


class Plurals:
    """Which of a language's forms go with which numbers."""

    def __init__(self, header: str | None, path: Path) -> None:
        rule = re.search(r"nplurals\s*=\s*(\d)\s*;\s*plural\s*=([^;]+)", header or "")
        try:
            form = gettext.c2py(rule[2] if rule else "n != 1")
            self.serves = tuple(int(form(number)) for number in _SAMPLES)
        except (ValueError, ArithmeticError) as error:
            raise NatlevError(f"{path}: its Plural-Forms are wrong: {error}") from None
        self.count = max(int(rule[1]), 1) if rule else 2
        self.one, self.many = self.serves[1], Counter(self.serves[2:]).most_common(1)[0][0]

    def sources(self, singular: str, plural: str) -> list[str]:
        """A form that also serves 0 or 21 needs the number, which the singular may lack."""
        formats = [
            [p.text for p in find_spans(s) if p.kind == "format"] for s in (singular, plural)
        ]
        suits = self.serves.count(self.one) == 1 or (formats[0] == formats[1] and self.count > 1)
        return [singular if suits and form == self.one else plural for form in range(self.count)]


def paired_forms(entry: Entry, serves: Sequence[int], count: int) -> list[str]:
    """For each of a file's forms, the entry's one for the same numbers. Empty if it has several."""
    pairs = set(zip(serves, entry.serves, strict=True))
    texts = dict(enumerate(entry.plural[1:]))
    found = ({texts.get(old, "") for new, old in pairs if new == form} for form in range(count))
    return [texts.pop() if len(texts) == 1 else "" for texts in found]


def _codec(reading: Reading) -> str:
    """The named encoding, or else the header's."""
    with open_bytes(reading.path) as stream:
        start = stream.read(1 << 16)
    named = re.search(b"Content-Type:[^\n]*?" + f"({_CHARSET})".encode(), start)
    charset = named[1].decode() if named else ""
    charset = "utf-8" if charset.upper() in ("", "CHARSET", "ASCII", "US-ASCII") else charset
    codec = reading.encoding or marked_codec(start) or charset
    try:
        "".encode(codec)
    except LookupError:
        if not reading.encoding:
            raise NatlevError(f"{reading.path}: unknown charset {codec}; pass --encoding") from None
    return codec


def _lines(reading: Reading) -> Iterator[str]:
    return (f"{line}\n" for _, line in read_whole_lines(reading.path, _codec(reading)))


def _parsed(lines: Sequence[str], path: Path) -> Any:
    from translate.storage import pypo

    text = re.sub(f"(Content-Type:.*?){_CHARSET}", r"\1UTF-8", "".join(lines), count=1)
    text = re.sub("\r\n?", "\n", text.removeprefix("\ufeff"))
    try:
        return pypo.pofile(io.BytesIO(text.encode()))
    except (ValueError, LookupError) as error:
        raise NatlevError(f"{path}: not a PO file: {' '.join(str(error).split())}") from None


def _pieces(lines: Iterable[str], size: int) -> Iterator[list[str]]:
    """Whole messages, in pieces of more than `size` lines."""
    piece = list[str]()
    is_complete = False
    for line in lines:
        start = line.lstrip().removeprefix("#~").lstrip()
        if re.match(r"[#|]|msgctxt|msgid(?!_)", start):
            if is_complete and len(piece) > size:
                yield piece
                piece = []
            is_complete = False
        is_complete |= start.startswith("msgstr")
        piece.append(line)
    yield piece


def _texts(unit: Any) -> tuple[list[str], list[str]]:
    """A message's sources and its forms. The library's own reading of PO drops \\a and \\303."""
    forms = unit.msgstr.values() if isinstance(unit.msgstr, dict) else [unit.msgstr]
    sources = [unit.msgid, *filter(None, [unit.msgid_plural])]
    return list(map(_unescaped, sources)), list(map(_unescaped, forms))


def _compiled_texts(unit: Any) -> tuple[list[str], list[str]]:
    sides = (getattr(side, "strings", [side or ""]) for side in (unit.source, unit.target))
    sources, forms = ([*map(str, side)] for side in sides)
    return sources, forms


def _unescaped(lines: Sequence[str]) -> str:
    def as_text(escapes: re.Match[str]) -> str:
        as_bytes = escapes[0].encode().decode("unicode_escape").encode("latin-1", "replace")
        return as_bytes.decode(errors="replace")

    return _ESCAPES.sub(as_text, "".join(line.strip()[1:-1] for line in lines))


def _entries(
    units: Iterator[Any], header: dict[str, str], reading: Reading, texts: Any = _texts
) -> Iterator[Entry]:
    check_language(reading.path, header.get("Language"), reading.languages[1], "translations")
    plurals = Plurals(header.get("Plural-Forms"), reading.path)
    for unit in units:
        if unit.isheader():
            continue
        (sources, forms) = texts(unit)
        context = unit.getcontext()
        if unit.isfuzzy() or unit.isobsolete():
            reading.skipped += 1
        elif len(sources) == 1:
            yield Entry(sources[0], forms[0], context, serves=plurals.serves)
        else:
            one, many = ("".join(forms[form : form + 1]) for form in (plurals.one, plurals.many))
            for source, target in zip(sources, (one, many), strict=False):
                yield Entry(source, target, context, "", (sources[1], *forms), plurals.serves)


def entries(reading: Reading) -> Iterator[Entry]:
    stores = (_parsed(piece, reading.path) for piece in _pieces(_lines(reading), _LINES_AT_ONCE))
    first = next(stores)
    units = (unit for store in itertools.chain([first], stores) for unit in store.units)
    yield from _entries(units, first.parseheader(), reading)


def compiled_entries(reading: Reading) -> Iterator[Entry]:
    from translate.storage import mo

    with open_bytes(reading.path) as stream:
        try:
            store = mo.mofile.parsestring(stream.read())
        except Exception as error:  # the library has errors of many kinds
            raise NatlevError(f"{reading.path}: not an MO file: {error}") from None
    header = store.parseheader()
    if reading.path.parent.name == "LC_MESSAGES":
        header["Language"] = header.get("Language") or reading.path.parents[1].name
    yield from _entries(iter(store.units), header, reading, _compiled_texts)


class PoCatalogue:
    """Each message is parsed apart, so the text of the others is never written anew."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._codec = _codec(reading)
        whole = _parsed(list(_lines(reading)), reading.path)
        with open_bytes(reading.path) as stream:
            self._bytes = stream.read()
        self._text = self._bytes.decode(self._codec)
        lines = io.StringIO(self._text.removeprefix("\ufeff"), newline="").readlines()
        self._pieces = list(_pieces(lines, 0))
        self._new = dict[int, str]()
        self._ending = lines[0][len(lines[0].rstrip("\r\n")) :] if lines[1:] else "\n"
        header = whole.parseheader()
        self._has_header = whole.header() is not None
        self._missing = self._missing_fields(header, any(u.hasplural() for u in whole.units))
        rule = self._missing.get("Plural_Forms") or header.get("Plural-Forms")
        self._plurals = Plurals(rule, reading.path)
        entries = (entry for entry in _entries(iter(whole.units), header, reading) if entry.target)
        self.finished = [entry._replace(origin=reading.path.name) for entry in entries]
        self.messages = list[Message]()
        self.left_alone = 0
        line = 1
        for number, piece in enumerate(self._pieces):
            for unit in _parsed(piece, reading.path).units:
                if unit.source and not unit.isobsolete():
                    is_open = unit.isfuzzy() or not all(_texts(unit)[1])
                    if is_open and not unit.hastypecomment("read-only"):
                        self.messages.append(self._message(unit, number, line))
                    else:
                        self.left_alone += 1
            line += len(piece)

    def _missing_fields(self, header: dict[str, str], has_plurals: bool) -> dict[str, str]:
        from babel.messages.plurals import get_plural

        missing = {}
        language = self._reading.languages[1]
        if not re.search(r"charset=(?!CHARSET|(US-)?ASCII)", header.get("Content-Type", ""), re.I):
            missing["Content_Type"] = f"text/plain; charset={self._codec.upper()}"
        if header.get("Language") == "" or (missing and "Language" not in header):
            missing["Language"] = language.replace("-", "_")
        needs_forms = "Plural-Forms" in header or has_plurals
        if needs_forms and not re.search(r"nplurals\s*=\s*\d", header.get("Plural-Forms", "")):
            known = base_language(language) if locale_of(language) else "en"
            missing["Plural_Forms"] = get_plural(known).plural_forms
        return missing if header else missing | {"Content_Transfer_Encoding": "8bit"}

    def _message(self, unit: Any, number: int, line: int) -> Message:
        key, old = _texts(unit)
        sources = self._plurals.sources(*key[:2]) if unit.hasplural() else key
        drafts = [*old * unit.isfuzzy(), *[""] * len(sources)][: len(sources)]
        entry = Entry(key[0], "", unit.getcontext(), "", tuple(key[1:]), self._plurals.serves)
        flags = re.findall(r"[\w+-]+", " ".join(unit.typecomments))
        fill = functools.partial(self._fill, number)
        return Message(sources, drafts, entry, line, fill, flags)

    def _fill(self, number: int, forms: Sequence[str], comments: Sequence[str] | None) -> None:
        (unit,) = _parsed(self._pieces[number], self._reading.path).units
        old = _texts(unit)[1]
        if not unit.isfuzzy():
            forms = ["".join(old[form : form + 1]) or new for form, new in enumerate(forms)]
        # A person may have written the old text, so it is never dropped.
        lost = [
            f"was: {json.dumps(text, ensure_ascii=False)}"
            for text in old
            if text not in ("", *forms)
        ]
        kept = [line for line in unit.othercomments if not re.match(f"# {_COMMENT}(?!was)", line)]
        new = [f"# {_COMMENT}{comment}\n" for comment in (*lost, *(comments or ()))]
        unit.othercomments = kept + [line for line in new if line not in kept]
        unit.target = list(forms) if unit.hasplural() else forms[0]
        unit.markfuzzy(comments is not None)
        str(unit).encode(self._codec)
        self._put(number, str(unit))

    def _put(self, number: int, text: str) -> None:
        old = "".join(self._pieces[number])
        self._new[number] = with_outer_space(text.replace("\n", self._ending), old)

    def as_bytes(self) -> bytes:
        if not self._new:
            return self._bytes
        start = "\ufeff" * self._text.startswith("\ufeff")
        if self._missing:
            store = _parsed(self._pieces[0] * self._has_header or ["\n"], self._reading.path)
            store.updateheader(add=True, **self._missing)
            store.header().markfuzzy(False)
            if self._has_header:
                self._put(0, str(store.header()))
            else:
                start += f"{store.header()}\n".replace("\n", self._ending)
        pieces = (self._new.get(n) or "".join(piece) for n, piece in enumerate(self._pieces))
        return (start + "".join(pieces)).encode(self._codec)
