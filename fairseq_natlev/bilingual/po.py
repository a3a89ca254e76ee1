"""gettext's catalogues: reading PO and MO, and filling PO and POT."""

import functools
import gettext
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ..errors import NatlevError
from ..text.languages import base_language, locale_of
from ..text.reader import open_bytes, read_whole_lines
from ..text.spans import find_spans
from .catalogue import Message
from .entries import Entry, Reading, check_language

_CHARSET = r"(?<=charset=)[\w-]+"
# The library needs 3 kB for a message, so a memory is parsed in pieces.
_LINES_AT_ONCE = 5000
_COMMENT = "natlev: "
_ESCAPES = re.compile(r'(?:\\(?:[0-3]?[0-7]{1,2}|x[0-9A-Fa-f]{2}|[abfnrtv"\\]))+')
# Formats in which %s cannot become %2$s.
_WITHOUT_NUMBERS = ("python-format", "lua-format", "go-format", "elisp-format")


class Plurals:
    """Which of a language's forms go with which numbers."""

    def __init__(self, header: str | None, path: Path) -> None:
        rule = re.search(r"nplurals\s*=\s*(\d)\s*;\s*plural\s*=([^;]+)", header or "")
        try:
            form = gettext.c2py(rule[2] if rule else "n != 1")
            self._forms = [int(form(number)) for number in range(200)]
        except (ValueError, ArithmeticError) as error:
            raise NatlevError(f"{path}: its Plural-Forms are wrong: {error}") from None
        self.count = max(int(rule[1]), 1) if rule else 2
        self.one, self.many = self._forms[1], Counter(self._forms[2:]).most_common(1)[0][0]

    def sources(self, singular: str, plural: str) -> list[str]:
        """A form that also serves 21 needs the number, which the singular may lack."""
        formats = [
            [p.text for p in find_spans(s) if p.kind == "format"] for s in (singular, plural)
        ]
        suits = self.one not in self._forms[2:] or (formats[0] == formats[1] and self.count > 1)
        return [singular if suits and form == self.one else plural for form in range(self.count)]


def _lines(reading: Reading) -> Iterator[str]:
    """In the named encoding, or else in the header's."""
    with open_bytes(reading.path) as stream:
        start = stream.read(1 << 16)
    named = re.search(b"Content-Type:[^\n]*?" + f"({_CHARSET})".encode(), start)
    is_marked = start.startswith(b"\xef\xbb\xbf")
    charset = named[1].decode() if named and named[1] != b"CHARSET" and not is_marked else None
    try:
        "".encode(reading.encoding or charset or "utf-8")
    except LookupError:
        if not reading.encoding:
            raise NatlevError(
                f"{reading.path}: unknown charset {charset}; pass --encoding"
            ) from None
    return (f"{line}\n" for _, line in read_whole_lines(reading.path, reading.encoding or charset))


def _parsed(lines: Sequence[str], path: Path) -> Any:
    from translate.storage import pypo

    text = re.sub(f"(Content-Type:.*?){_CHARSET}", r"\1UTF-8", "".join(lines), count=1)
    try:
        return pypo.pofile(io.BytesIO(text.encode()))
    except (ValueError, LookupError) as error:
        raise NatlevError(f"{path}: not a PO file: {' '.join(str(error).split())}") from None


def _pieces(lines: Iterator[str]) -> Iterator[list[str]]:
    piece, is_complete = list[str](), False
    for line in lines:
        if line.startswith(("#", "msgctxt", "msgid ")):
            if is_complete and len(piece) > _LINES_AT_ONCE:
                yield piece
                piece = []
            is_complete = False
        is_complete |= line.startswith("msgstr")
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
        (sources, forms), context = texts(unit), unit.getcontext()
        if unit.isfuzzy() or unit.isobsolete():
            reading.skipped += 1
        elif len(sources) == 1:
            yield Entry(sources[0], forms[0], context)
        else:
            one, many = ("".join(forms[form : form + 1]) for form in (plurals.one, plurals.many))
            yield Entry(sources[0], one, context, plural=(sources[1], *forms))
            yield Entry(sources[1], many, context, plural=(sources[1], *forms))


def entries(reading: Reading) -> Iterator[Entry]:
    stores = (_parsed(piece, reading.path) for piece in _pieces(_lines(reading)))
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
    """It is written in UTF-8. A template gets the target's language and plural forms."""

    def __init__(self, reading: Reading) -> None:
        self._store = _parsed(list(_lines(reading)), reading.path)
        header, language = self._store.parseheader(), reading.languages[1]
        check_language(reading.path, header.get("Language"), language, "translations")
        self._complete_the_header(header, language)
        self._plurals = Plurals(self._store.parseheader().get("Plural-Forms"), reading.path)
        units = [u for u in self._store.units if not (u.isheader() or u.isobsolete()) and u.source]
        self.messages = [self._message(unit) for unit in units if self._is_open(unit)]
        self.left_alone = len(units) - len(self.messages)

    def _complete_the_header(self, header: dict[str, str], language: str) -> None:
        from babel.messages.plurals import get_plural

        missing = {}
        if "UTF-8" not in header.get("Content-Type", ""):
            missing["Content_Type"] = "text/plain; charset=UTF-8"
        if header.get("Language") == "" or (missing and "Language" not in header):
            missing["Language"] = language.replace("-", "_")
        needs_forms = "Plural-Forms" in header or any(u.hasplural() for u in self._store.units)
        if needs_forms and not re.search(r"nplurals\s*=\s*\d", header.get("Plural-Forms", "")):
            known = base_language(language) if locale_of(language) else "en"
            missing["Plural_Forms"] = get_plural(known).plural_forms
        if missing and not header:
            missing["Content_Transfer_Encoding"] = "8bit"
        if missing:
            self._store.updateheader(add=True, **missing)
            self._store.header().markfuzzy(False)

    @staticmethod
    def _is_open(unit: Any) -> bool:
        is_locked = unit.hastypecomment("read-only")
        return not is_locked and (unit.isfuzzy() or not all(_texts(unit)[1]))

    def _message(self, unit: Any) -> Message:
        key, old = _texts(unit)
        sources = self._plurals.sources(*key[:2]) if unit.hasplural() else key
        old = [*old, *[""] * len(sources)][: len(sources)]
        finished = [""] * len(old) if unit.isfuzzy() else old
        return Message(
            sources,
            old if unit.isfuzzy() else [""] * len(old),
            unit.getcontext(),
            tuple(key),
            not any(map(unit.hastypecomment, _WITHOUT_NUMBERS)),
            getattr(unit, "line_number", 0) or 0,
            functools.partial(self._fill, unit, finished),
        )

    @staticmethod
    def _fill(
        unit: Any, finished: list[str], forms: Sequence[str], comments: Sequence[str] | None
    ) -> None:
        forms = [own or new for own, new in zip(finished, forms, strict=True)]
        unit.target = forms if unit.hasplural() else forms[0]
        unit.othercomments = [c for c in unit.othercomments if not c.startswith(f"# {_COMMENT}")]
        unit.othercomments += [f"# {_COMMENT}{comment}\n" for comment in comments or ()]
        unit.markfuzzy(comments is not None)

    def as_text(self) -> str:
        return bytes(self._store).decode()
