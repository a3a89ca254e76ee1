"""CSV and TSV, read as a spreadsheet shows them."""

import csv
import itertools
import re
from collections import Counter, deque
from collections.abc import Iterator
from pathlib import Path

from ..errors import NatlevError
from ..text.reader import clean, read_whole_lines
from .columns import choose_columns
from .entries import Entry, Reading, ending_of

Rows = Iterator[tuple[int, list[str]]]

_SAMPLED_LINES, _LINES_IN_A_CELL = 200, 50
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
    ahead, number = deque(itertools.islice(lines, _LINES_IN_A_CELL)), 1
    while ahead:
        cells, used = ahead[0][:-1].split("\t"), 1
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
    cells, cursor = list[str](), 0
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
