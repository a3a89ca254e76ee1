"""The pairs of a glossary or a translation memory: TSV, CSV, TBX, TMX or PO."""

import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import NatlevError
from ..text.languages import base_language
from ..text.reader import clean, open_bytes, read_whole_lines

_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
_CHARSET = r"(?<=charset=)[\w-]+"
_COMPRESSED = (".gz", ".xz", ".bz2", ".zst")
_HEADINGS = (
    {"source", "src", "source term", "term", "msgid"},
    {"target", "tgt", "target term", "translation", "msgstr"},
)
_LANGUAGE_NAMES = {
    "ar": "arabic", "de": "german", "en": "english", "es": "spanish", "fr": "french",
    "it": "italian", "ja": "japanese", "ko": "korean", "nl": "dutch", "pl": "polish",
    "pt": "portuguese", "ru": "russian", "zh": "chinese",
}  # fmt: skip
# A spreadsheet's title may come before its headings.
_ROWS_BEFORE_HEADINGS = 5


class Entry(NamedTuple):
    source: str
    target: str
    line: int


def read_entries(
    path: str | Path, languages: Sequence[str], encoding: str | None = None
) -> Iterator[Entry]:
    """The name's ending gives the format. Entries that lack a side are passed over."""
    endings = [ending for ending in Path(str(path).lower()).suffixes if ending not in _COMPRESSED]
    readers = {".tmx": _from_xml, ".tbx": _from_xml, ".xml": _from_xml, ".po": _from_po}
    read, count = readers.get("".join(endings[-1:]), _from_table), 0
    for source, target, line in read(Path(path), languages, encoding):
        entry = Entry(clean(source), clean(target), line)
        if entry.source and entry.target:
            count += 1
            yield entry
    if count == 0:
        raise NatlevError(f"{path}: holds no pair for {languages[0]} and {languages[1]}")


def pick_language(codes: Sequence[str], wanted: str) -> int | None:
    """The same code, or else the bare language, or else its first regional form."""
    spelled = [code.strip().lower().replace("_", "-") for code in codes]
    for code in (wanted.lower().replace("_", "-"), base_language(wanted)):
        if code in spelled:
            return spelled.index(code)
    bases = [base_language(code) if len(code) <= 10 else "" for code in spelled]
    return bases.index(base_language(wanted)) if base_language(wanted) in bases else None


def _from_table(path: Path, languages: Sequence[str], encoding: str | None) -> Iterator[Entry]:
    lines: Iterator[str] = (f"{line}\n" for _, line in read_whole_lines(path, encoding))
    head = list(itertools.islice(lines, 200))
    delimiter = _delimiter(head, is_csv=".csv" in Path(str(path).lower()).suffixes)
    lines = itertools.chain(head, lines)
    rows = _tab_rows(lines) if delimiter == "\t" else _csv_rows(lines, delimiter, path)
    rows = ((number, row) for number, row in rows if any(map(clean, row)))
    first = list(itertools.islice(rows, _ROWS_BEFORE_HEADINGS))
    columns, headed = (0, 1), False
    for index, (_, row) in enumerate(first):
        if found := _heading_columns(row, languages):
            columns, first, headed = found, first[index + 1 :], True
            break
    for number, row in itertools.chain(first, rows):
        if len(row) > max(columns):
            yield Entry(row[columns[0]], row[columns[1]], number)
        elif not headed and not row[0].startswith(("#", "sep=")):
            raise NatlevError(f"{path}, line {number}: expected a source and a target column")


def _delimiter(head: list[str], is_csv: bool) -> str:
    """Spreadsheets write commas or semicolons, by their locale."""
    if not is_csv and any("\t" in line for line in head):
        return "\t"

    def rows_with_two_columns(delimiter: str) -> int:
        try:
            return sum(len(row) > 1 for row in csv.reader(head, delimiter=delimiter))
        except csv.Error:  # an open quote, which reading the rows will report with its line
            return len(head)

    return max("\t;,", key=rows_with_two_columns)


def _tab_rows(lines: Iterator[str]) -> Iterator[tuple[int, list[str]]]:
    """A quote is text here, except where a spreadsheet has doubled it inside a quoted cell."""
    for number, line in enumerate(lines, 1):
        cells = line.removesuffix("\n").split("\t")
        yield (
            number,
            [
                cell[1:-1].replace('""', '"')
                if cell[0:1] == cell[-1:] == '"' and '""' in cell
                else cell
                for cell in cells
            ],
        )


def _csv_rows(lines: Iterator[str], delimiter: str, path: Path) -> Iterator[tuple[int, list[str]]]:
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for row in rows:
            yield rows.line_num, row
    except csv.Error as error:
        raise NatlevError(f"{path}, line {rows.line_num}: {error}; is a quote unclosed?") from None


def _heading_columns(row: list[str], languages: Sequence[str]) -> tuple[int, int] | None:
    cells, columns = [clean(cell).lower() for cell in row], []
    for language, headings in zip(languages, _HEADINGS, strict=True):
        names = {*headings, _LANGUAGE_NAMES.get(base_language(language), language)}
        named = (n for n, cell in enumerate(cells) if cell.partition(" (")[0] in names)
        column = pick_language(cells, language)
        columns.append(next(named, None) if column is None else column)
    source, target = columns
    return None if source is None or target is None or source == target else (source, target)


def _from_xml(path: Path, languages: Sequence[str], _: str | None) -> Iterator[Entry]:
    """TMX and TBX, a unit at a time. No entity is fetched or expanded."""
    from lxml import etree

    with open_bytes(path) as stream:
        try:
            for unit in _units(stream):
                sides = list(unit.iter("{*}tuv", "{*}langSet", "{*}langSec"))
                codes = [side.get(_XML_LANG) or side.get("lang", "") for side in sides]
                source, target = (pick_language(codes, language) for language in languages)
                if source is not None and target is not None and source != target:
                    for text, line in _texts(sides[source], path):
                        yield from (
                            Entry(text, t, line) for t, _ in _texts(sides[target], path)[:1]
                        )
        except etree.XMLSyntaxError as error:
            raise NatlevError(f"{path}, line {error.lineno}: not valid XML: {error.msg}") from None


def _units(stream: Any) -> Iterator[Any]:
    """Whatever has ended outside a unit is let go at once, so that memory stays flat."""
    from lxml import etree

    settings = {"resolve_entities": False, "remove_comments": True, "remove_pis": True}
    depth = 0
    for event, element in etree.iterparse(stream, ("start", "end"), **settings):
        is_unit = element.tag.rpartition("}")[2] in ("tu", "termEntry", "conceptEntry")
        if is_unit:
            depth += 1 if event == "start" else -1
        if event == "end" and depth == 0:
            if is_unit:
                yield element
            element.clear()
            while element.getprevious() is not None and element.getparent() is not None:
                del element.getparent()[0]


def _texts(side: Any, path: Path) -> list[tuple[str, int]]:
    """A language's segment, or its terms with the preferred first and the deprecated left out."""
    from lxml import etree

    ranked = []
    for element in side.iter("{*}seg", "{*}term"):
        for entity in element.iter(etree.Entity):
            cause = f"the entity {entity.text} is not expanded; write its text out"
            raise NatlevError(f"{path}, line {element.sourceline}: {cause}")
        notes = " ".join(note.text or "" for note in element.getparent().iter("{*}termNote"))
        if "deprecated" not in notes and "superseded" not in notes:
            ranked.append(
                ("preferred" not in notes, "".join(element.itertext()), element.sourceline)
            )
    return [(text, line) for _, text, line in sorted(ranked, key=lambda term: term[0])]


def _from_po(path: Path, languages: Sequence[str], encoding: str | None) -> Iterator[Entry]:
    """The file's header names its charset and its language."""
    from translate.storage import pypo

    with open_bytes(path) as stream:
        named = re.search(_CHARSET.encode(), stream.read(1 << 16))
    charset = named[0].decode() if named and named[0] != b"CHARSET" else encoding
    try:
        text = "".join(f"{line}\n" for _, line in read_whole_lines(path, charset))
    except NatlevError as error:
        is_named = str(error).startswith(str(path))
        raise error if is_named else NatlevError(f"{path}: unknown charset {charset}") from None
    try:
        catalogue = pypo.pofile(io.BytesIO(re.sub(_CHARSET, "UTF-8", text, count=1).encode()))
    except (ValueError, LookupError) as error:
        raise NatlevError(f"{path}: not a PO file: {' '.join(str(error).split())}") from None
    language = catalogue.parseheader().get("Language")
    if language and pick_language([language], languages[1]) is None:
        raise NatlevError(f"{path}: its translations are in {language}, not in {languages[1]}")
    for number, unit in enumerate(catalogue.units):
        if not (unit.isheader() or unit.isfuzzy() or unit.isobsolete()):
            sides = (getattr(side, "strings", [side]) for side in (unit.source, unit.target))
            for source, target in zip(*sides, strict=False):  # the singular, then the plural
                yield Entry(str(source), str(target), getattr(unit, "line_number", 0) or number)
