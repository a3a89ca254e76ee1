"""gettext's catalogues: reading PO and MO, and filling PO and POT."""

import copy
import functools
import gettext
import io
import itertools
import json
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ...messages import NatlevError
from ...text.languages import base_language, locale_of
from ...text.reader import marked_codec, open_bytes, read_whole_lines
from ..spans import find_spans
from ..splitting import with_outer_space
from .entries import Entry, Message, Reading, check_language
from .po_syntax import Unit, pieces, units

_CHARSET = r"(?<=charset=)[\w-]+"
_COMMENT = "natlev: "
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
    for _, line in read_whole_lines(reading.path, _codec(reading)):
        yield from line.removeprefix("\ufeff").rstrip("\r").split("\r")


def _fields(header: Unit) -> dict[str, str]:
    """Nothing if it is another message."""
    lines = header.forms[0].split("\n") if header.is_header else []
    pairs = (line.split(":", 1) for line in lines if ":" in line)
    return {name.strip(): value.strip() for name, value in pairs}


class _Pair(NamedTuple):
    sources: Sequence[str]
    forms: Sequence[str]
    context: str


def _finished(found: Iterable[Unit], reading: Reading) -> Iterator[_Pair]:
    for unit in found:
        if unit.is_header:
            continue
        if unit.is_obsolete or "fuzzy" in unit.flags:
            reading.skipped += 1
        elif unit.strings:
            yield _Pair(unit.sources, unit.forms, unit.text("msgctxt"))


def _entries(pairs: Iterable[_Pair], header: dict[str, str], reading: Reading) -> Iterator[Entry]:
    check_language(reading.path, header.get("Language"), reading.languages[1], "translations")
    plurals = Plurals(header.get("Plural-Forms"), reading.path)
    for sources, forms, context in pairs:
        if len(sources) == 1:
            yield Entry(sources[0], forms[0], context, serves=plurals.serves)
        else:
            one, many = ("".join(forms[form : form + 1]) for form in (plurals.one, plurals.many))
            for source, target in zip(sources, (one, many), strict=False):
                yield Entry(source, target, context, "", (sources[1], *forms), plurals.serves)


def entries(reading: Reading) -> Iterator[Entry]:
    rest = units(pieces(_lines(reading)), reading.path)
    first = next(rest)
    yield from _entries(_finished(itertools.chain([first], rest), reading), _fields(first), reading)


def compiled_entries(reading: Reading) -> Iterator[Entry]:
    import polib

    with open_bytes(reading.path) as stream:
        try:
            store = polib.mofile(stream.read())
        except Exception as error:  # the library has errors of many kinds
            raise NatlevError(f"{reading.path}: not an MO file: {error}") from None
    header = store.metadata
    if reading.path.parent.name == "LC_MESSAGES":
        header["Language"] = header.get("Language") or reading.path.parents[1].name
    pairs = (
        _Pair(
            [own.msgid, *filter(None, [own.msgid_plural])],
            [*own.msgstr_plural.values()] or [own.msgstr],
            own.msgctxt or "",
        )
        for own in store
    )
    yield from _entries(pairs, header, reading)


class PoCatalogue:
    """Only a filled message is written anew."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._codec = _codec(reading)
        deque(_lines(reading), 0)  # it names the line of a wrong byte
        with open_bytes(reading.path) as stream:
            self._bytes = stream.read()
        self._text = self._bytes.decode(self._codec)
        lines = io.StringIO(self._text.removeprefix("\ufeff"), newline="").readlines()
        self._pieces = list(pieces(lines))
        self._units = list(units(self._pieces, reading.path))
        self._new = dict[int, str]()
        self._ending = lines[0][len(lines[0].rstrip("\r\n")) :] if lines[1:] else "\n"
        header = _fields(self._units[0])
        self._missing = self._missing_fields(header, any(u.sources[1:] for u in self._units))
        self._plurals = Plurals((header | self._missing).get("Plural-Forms"), reading.path)
        found = _entries(_finished(self._units, reading), header, reading)
        self.finished = [own._replace(origin=reading.path.name) for own in found if own.target]
        self.messages = list[Message]()
        self.left_alone = 0
        line = 1
        for number, (piece, unit) in enumerate(zip(self._pieces, self._units, strict=True)):
            if unit.text("msgid"):
                is_open = "fuzzy" in unit.flags or not all(unit.forms)
                if is_open and "read-only" not in unit.flags:
                    self.messages.append(self._message(unit, number, line))
                else:
                    self.left_alone += 1
            line += len(piece)

    def _missing_fields(self, header: dict[str, str], has_plurals: bool) -> dict[str, str]:
        from babel.messages.plurals import get_plural

        missing = {}
        language = self._reading.languages[1]
        if not re.search(r"charset=(?!CHARSET|(US-)?ASCII)", header.get("Content-Type", ""), re.I):
            missing["Content-Type"] = f"text/plain; charset={self._codec.upper()}"
        if header.get("Language") == "" or (missing and "Language" not in header):
            missing["Language"] = language.replace("-", "_")
        needs_forms = "Plural-Forms" in header or has_plurals
        if needs_forms and not re.search(r"nplurals\s*=\s*\d", header.get("Plural-Forms", "")):
            known = base_language(language) if locale_of(language) else "en"
            missing["Plural-Forms"] = get_plural(known).plural_forms
        return missing if header else missing | {"Content-Transfer-Encoding": "8bit"}

    def _message(self, unit: Unit, number: int, line: int) -> Message:
        key = unit.sources
        sources = self._plurals.sources(*key) if key[1:] else key
        old = unit.forms if "fuzzy" in unit.flags else []
        drafts = [*old, *[""] * len(sources)][: len(sources)]
        entry = Entry(key[0], "", unit.text("msgctxt"), "", tuple(key[1:]), self._plurals.serves)
        flags = re.findall(r"[\w+-]+", " ".join(unit.flags))
        fill = functools.partial(self._fill, number)
        return Message(sources, drafts, entry, line, fill, flags)

    def _fill(self, number: int, forms: Sequence[str], comments: Sequence[str] | None) -> None:
        unit = copy.copy(self._units[number])
        old = unit.forms
        if "fuzzy" not in unit.flags:
            forms = ["".join(old[form : form + 1]) or new for form, new in enumerate(forms)]
        # A person may have written the old text, so it is never dropped.
        lost = [
            f"was: {json.dumps(text, ensure_ascii=False)}"
            for text in old
            if text not in ("", *forms)
        ]
        kept = [line for line in unit.comments if not re.match(f"# {_COMMENT}(?!was)", line)]
        new = [f"# {_COMMENT}{comment}" for comment in (*lost, *(comments or ()))]
        unit.comments = kept + [line for line in new if line not in kept]
        unit.set_forms(forms)
        unit.set_fuzzy(comments is not None)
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
            has_header = self._units[0].is_header
            header = copy.copy(self._units[0]) if has_header else Unit(strings={"msgid": ['""']})
            fields = (_fields(header) if has_header else {}) | self._missing
            header.set_forms(["".join(f"{name}: {value}\n" for name, value in fields.items())])
            header.set_fuzzy(False)
            if has_header:
                self._put(0, str(header))
            else:
                start += f"{header}\n".replace("\n", self._ending)
        texts = (self._new.get(n) or "".join(piece) for n, piece in enumerate(self._pieces))
        return (start + "".join(texts)).encode(self._codec)
