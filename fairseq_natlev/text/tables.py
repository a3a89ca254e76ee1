"""Tables of results: for a terminal, and in Markdown and LaTeX."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

Table = Sequence[Sequence[str]]
"""The headings, and then the rows. The first column has names."""

_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
}


def table_of(headings: Mapping[str, str], rows: Sequence[Mapping[str, Any]]) -> Table:
    """`headings` are by key. A column that no row has is left out."""
    keys = [key for key in headings if any(key in row for row in rows)]
    return [[_cell(row.get(key)) for key in keys] for row in (headings, *rows)]


def _cell(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "-" if value is None else " ".join(str(value).splitlines())


def as_text(table: Table) -> str:
    first, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
    rows = ([name.ljust(first), *map(str.rjust, cells, widths)] for name, *cells in table)
    return _lines("  ".join(row) for row in rows)


def as_markdown(table: Table) -> str:
    headings, *rows = ([re.sub(r"([\\|`*_<\[&~$])", r"\\\1", c) for c in row] for row in table)
    rule = ["---", *["---:"] * (len(headings) - 1)]
    return _lines(f"| {' | '.join(row)} |" for row in (headings, rule, *rows))


def as_latex(table: Table) -> str:
    """It needs the package booktabs."""
    escapes = str.maketrans(_LATEX)
    headings, *rows = (" & ".join(c.translate(escapes) for c in row) + r" \\" for row in table)
    begin = r"\begin{tabular}{l" + "r" * (len(table[0]) - 1) + "}"
    body = r"\toprule", headings, r"\midrule", *rows, r"\bottomrule"
    return _lines([begin, *body, r"\end{tabular}"])


def _lines(lines: Iterable[str]) -> str:
    return "".join(f"{line}\n" for line in lines)


FORMATS = {"text": as_text, "markdown": as_markdown, "latex": as_latex}
