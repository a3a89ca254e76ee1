"""CSV and TSV, read as a spreadsheet shows them."""

import csv
import functools
import itertools
import re
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ...messages import NatlevError
from ...text.languages import base_language, locale_of
from ...text.reader import clean, read_whole_lines
from .entries import Entry, OtherLanguages, Reading, ending_of, pick_language

Rows = Iterator[tuple[int, list[str]]]

_SAMPLED_LINES = 200
_LINES_IN_A_CELL = 50
# A quoted cell may hold line breaks or tabs. With both, it is a stray quote and some rows.
_TAB_CELL = re.compile(r'"((?:[^"\t]|"")*|(?:[^"\n]|"")*)"(?=[\t\n])|([^\t\n]*)')


def entries(reading: Reading) -> Iterator[Entry]:
    path = reading.path
    lines: Iterator[str] = (f"{line}\n" for _, line in read_whole_lines(path, reading.encoding))
    head = list(itertools.islice(lines, _SAMPLED_LINES))
    delimiter = _delimiter(head, is_csv=ending_of(path) == ".csv")
    lines = itertools.chain(head, lines)
    rows = _tab_rows(lines) if delimiter == "\t" else _csv_rows(lines, delimiter, path)
    rows = ((number, row) for number, row in rows if any(map(clean, row)))
    first = list(itertools.islice(rows, _SAMPLED_LINES))
    columns = choose_columns([row for _, row in first], reading)
    reading.read_as = columns.description
    for number, row in itertools.chain(first[columns.first_row :], rows):
        if len(row) > max(columns.source, columns.target) and columns.is_ours(row):
            yield Entry(row[columns.source].strip(), row[columns.target].strip())
        elif len(row) > 1 or columns.first_row:
            reading.skipped += 1
        elif not row[0].startswith(("#", "sep=")):
            raise NatlevError(f"{path}, line {number}: expected a source and a target column")


def _delimiter(head: list[str], is_csv: bool) -> str:
    """The one that gives the most even table. In prose, a space follows a comma."""
    if named := re.match(r'"?sep=([\t;,|])', "".join(head[:1])):
        return named[1]
    if not is_csv and any("\t" in line for line in head):
        return "\t"

    def evenness(delimiter: str) -> tuple[float, float]:
        rows = [row for row in csv.reader(head, delimiter=delimiter, skipinitialspace=True) if row]
        widths = Counter(len(row) for row in rows if len(row) > 1)
        text = "".join(head)
        unspaced = 1 - text.count(f"{delimiter} ") / max(text.count(delimiter), 1)
        is_prose = unspaced < 0.5 and widths.total() > 0
        return max(widths.values(), default=0) / max(len(rows), 1) - 0.4 * is_prose, unspaced

    try:
        return max("\t;,", key=evenness)
    except csv.Error:  # an open quote, which reading the rows will report with its line
        return ","


def _tab_rows(lines: Iterator[str]) -> Rows:
    """Quotes are text, unless they enclose a whole cell as a spreadsheet writes it."""
    ahead = deque(itertools.islice(lines, _LINES_IN_A_CELL))
    number = 1
    while ahead:
        cells = ahead[0][:-1].split("\t")
        used = 1
        if '"' in ahead[0]:
            cells, used = _quoted_cells("".join(ahead))
        if len(cells) == used == 1:
            cells = ahead[0][:-1].split("\t")
        yield number, cells
        for _ in range(used):
            ahead.popleft()
        ahead.extend(itertools.islice(lines, used))
        number += used


def _quoted_cells(text: str) -> tuple[list[str], int]:
    """The first row's cells, and how many lines it takes."""
    cells = list[str]()
    cursor = 0
    while not cells or text[cursor - 1] == "\t":
        cell = _TAB_CELL.match(text, cursor)
        assert cell is not None
        cells.append(cell[2] if cell[1] is None else cell[1].replace('""', '"'))
        cursor = cell.end() + 1
    return cells, text.count("\n", 0, cursor)


def _csv_rows(lines: Iterator[str], delimiter: str, path: Path) -> Rows:
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for row in rows:
            yield rows.line_num, row
    except csv.Error as error:
        raise NatlevError(f"{path}, line {rows.line_num}: {error}; is a quote unclosed?") from None


Row = Sequence[str]

# A spreadsheet's title may come before its headings.
_ROWS_BEFORE_HEADINGS = 5
_ROLES = ({"source", "src", "msgid", "original", ""}, {"target", "tgt", "msgstr", "translation"})
_FILLERS = {"term", "terms", "text", "string", "segment", "sentence", "phrase", "word"}
_OTHER_HEADINGS = {"id", "key", "no", "nr", "note", "notes", "comment", "context", "definition"}
_CODE = re.compile(r"[a-z]{2,3}(?:[-_][a-z0-9]{2,4}){0,2}", re.IGNORECASE)


class Columns(NamedTuple):
    source: int
    target: int
    first_row: int
    description: str
    codes: tuple[tuple[int, str], ...] = ()
    """The columns that give each row's two languages, each with the one that we want."""

    def is_ours(self, row: Row) -> bool:
        return all(pick_language(row[n : n + 1], wanted) is not None for n, wanted in self.codes)


def choose_columns(rows: Sequence[Row], reading: Reading) -> Columns:
    """`rows` are the table's first."""
    start = next((n for n, row in enumerate(rows) if sum(map(bool, map(clean, row))) > 1), 0)
    found = _given(rows, start, reading) if reading.columns else _headed(rows, reading)
    source, target, first_row = found or _unheaded(rows[start:], reading)
    names = [f"{n + 1}" for n in (source, target)]
    if first_row:
        names = [f"{n + 1} ({clean(_cell(rows[first_row - 1], n))})" for n in (source, target)]
    body = [row for row in rows[first_row:] if len(row) > 1]
    others = sorted({*range(max(map(len, body), default=0))} - {source, target})
    coded = [n for n in others if all(_is_a_code(_cell(row, n)) for row in body)]
    codes = tuple(zip(coded, reading.languages, strict=True)) if len(coded) == 2 else ()
    return Columns(source, target, first_row, f"columns {' and '.join(names)}", codes)


def _given(rows: Sequence[Row], start: int, reading: Reading) -> tuple[int, int, int]:
    names = reading.columns.split(",") if isinstance(reading.columns, str) else reading.columns
    wanted = [clean(name).casefold() for name in names or ()]
    if len(wanted) != 2 or wanted[0] == wanted[1]:
        raise NatlevError("--columns takes two columns, such as 2,3 or English,French")
    for number, row in enumerate(rows[:_ROWS_BEFORE_HEADINGS]):
        cells = [clean(cell).casefold() for cell in row]
        if {*wanted} <= {*cells} and not "".join(wanted).isdecimal():
            return cells.index(wanted[0]), cells.index(wanted[1]), number + 1
    if not all(name.isdecimal() and int(name) > 0 for name in wanted):
        raise NatlevError(_refusal(rows[start:], reading, "lacks a column of --columns"))
    is_headed = bool(rows) and _looks_like_headings(rows[start], reading)
    return int(wanted[0]) - 1, int(wanted[1]) - 1, start + 1 if is_headed else 0


def _headed(rows: Sequence[Row], reading: Reading) -> tuple[int, int, int] | None:
    for number, row in enumerate(rows[:_ROWS_BEFORE_HEADINGS]):
        body = rows[number + 1 :]
        # ID and No are also the codes of Indonesian and Norwegian.
        cells = ["#" if _holds_no_words(body, n) else cell for n, cell in enumerate(row)]
        # DeepL's glossaries have no headings, and end each row with two codes.
        cells[2:] = [
            "#" if all(_is_a_code(_cell(cells, n)) for cells in (row, *body)) else cell
            for n, cell in enumerate(cells[2:], 2)
        ]
        codes = [_language_named(cell, reading) for cell in cells]
        found = []
        for language, roles in zip(reading.languages, _ROLES, strict=True):
            column = pick_language(codes, language)
            by_role = [n for n, cell in enumerate(cells) if clean(cell) and _core(cell) in roles]
            by_role.sort(key=lambda n: not _core(cells[n]))
            found.append(next(iter(by_role), None) if column is None else column)
        source, target = found
        if source is not None and target is not None and source != target:
            return source, target, number + 1
        is_first = not any(sum(map(bool, earlier)) > 1 for earlier in rows[:number])
        named = {base_language(code) for code in codes} - {""}
        # A row such as "it,il" is no heading, though both of its words could be codes.
        has_a_name = any(
            len(clean(cell)) > 3 for cell, code in zip(row, codes, strict=True) if code
        )
        has_ours = pick_language(codes, reading.languages[0]) is not None
        if is_first and len(named) > 1 and (has_a_name or has_ours):
            cause = f"has no columns for {' and '.join(reading.languages)}"
            raise OtherLanguages(_refusal(rows[number:], reading, cause))
    return None


def _unheaded(rows: Sequence[Row], reading: Reading) -> tuple[int, int, int]:
    if rows and sum(map(bool, map(clean, rows[0]))) > 2:
        is_constant = len(rows) > 3 and len({row[0] for row in rows[1:]}) == 1
        has_no_words = any(_holds_no_words(rows[1:] or rows, n) for n in (0, 1))
        if is_constant or has_no_words or _looks_like_headings(rows[0], reading):
            raise NatlevError(_refusal(rows, reading, "does not say which columns to read"))
    return 0, 1, 0


def _refusal(rows: Sequence[Row], reading: Reading, cause: str) -> str:
    cells = (f"{n} {clean(cell)[:30]!r}" for n, cell in enumerate(rows[0][:20] if rows else (), 1))
    return f"{reading.path}: {cause}; it has {', '.join(cells)}; name two with --columns"


def _cell(row: Row, number: int) -> str:
    return row[number] if number < len(row) else ""


def _holds_no_words(rows: Sequence[Row], column: int) -> bool:
    """As a column of numbers or of keys such as T-104."""
    cells = [cell for row in rows if (cell := clean(_cell(row, column)))]
    return bool(cells) and all(re.fullmatch(r"\S*\d\S*", cell) for cell in cells)


def _core(heading: str) -> str:
    """`source` for sourceString, and `en` for Term (EN)."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|_(?![A-Za-z]{2}\b)", " ", clean(heading))
    return " ".join(w for w in re.findall(r"[\w-]+", spaced.casefold()) if w not in _FILLERS)


def _looks_like_headings(row: Row, reading: Reading) -> bool:
    known = _OTHER_HEADINGS.union(*_ROLES)
    cells = [cell for cell in row if clean(cell)]
    return any(_core(cell) in known or _language_named(cell, reading) for cell in cells[:2])


def _is_a_code(text: str) -> bool:
    return bool(_CODE.fullmatch(text.strip())) and base_language(text.strip()) in _names(("en",))


def _language_named(heading: str, reading: Reading) -> str:
    """The code of the language that a heading names, or nothing."""
    words = [word for word in _core(heading).split() if word not in set().union(*_ROLES)]
    core = " ".join(words)
    names = _names(("en", *reading.languages))
    for language in reading.languages:
        if pick_language([core], language) is not None:
            return core
    if core in names or not words:
        return names.get(core, "")
    # As in French (Canada).
    is_regional = "(" in heading and clean(heading.partition("(")[0]).casefold() == words[0]
    return f"{names[words[0]]}-xx" if is_regional and words[0] in names else ""


@functools.cache
def _names(languages: tuple[str, ...]) -> dict[str, str]:
    """Each language's code, by that code and by its name in these languages."""
    names: dict[str, str] = {}
    for locale in filter(None, map(locale_of, languages)):
        for code, name in locale.languages.items():
            if len(base_language(code)) == 2:
                names |= {
                    code.lower(): code,
                    " ".join(re.findall(r"[\w-]+", name.casefold())): code,
                }
    return names
