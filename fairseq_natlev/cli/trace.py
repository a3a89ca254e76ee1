"""Showing how a sentence was decoded, as text or as a page."""

import html
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TextIO

from ..recipes.page import page_head
from ..results import Step, Translation

# A terminal obeys these, and direction overrides would reorder the marks around them.
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_PLAIN = {"delete": "[-{}-]", "fill": "{{+{}+}}", "insert": "{}"}
_COLOURED = {
    "delete": "\x1b[31;9m[-{}-]\x1b[0m",
    "fill": "\x1b[32m{{+{}+}}\x1b[0m",
    "insert": "\x1b[33m{}\x1b[0m",
}
_TAGGED = {"delete": "<del>{}</del>", "fill": "<ins>{}</ins>", "insert": "<mark>{}</mark>"}

_STYLE = """
section { border-top: 1px solid #d0d7de; padding: .6em 0 }
th { padding-right: 1.5em }
td { overflow-wrap: anywhere }
del, ins, mark { padding: .1em .2em; border-radius: .25em }
del { background: #ffd7d5; color: #82071e }
ins { background: #c9f5d4; color: #0a5227; text-decoration: none }
mark { background: #fff1b8; color: #6b5200 }
sub { color: #0550ae; font-weight: bold }
tr.result td { font-weight: 600 }
tr.review td { color: #9a3412 }
"""
_LEGEND = "<del>deleted</del> <mark>placeholder</mark> <ins>inserted</ins> word<sub>fertility</sub>"


def _visible(text: str) -> str:
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def _escaped(text: str) -> str:
    return html.escape(_visible(text))


def _marked(step: Step, forms: dict[str, str], count: str, escape: Callable[[str], str]) -> str:
    pairs = zip(map(escape, step.tokens), step.marks, strict=True)
    if step.action == "fertility":
        return " ".join(count.format(token, mark) for token, mark in pairs)
    return " ".join(forms[step.action].format(token) if mark else token for token, mark in pairs)


def _rows(
    number: int,
    result: Translation,
    forms: dict[str, str],
    count: str,
    escape: Callable[[str], str],
) -> list[tuple[str, str]]:
    rows = [(f"source {number}", escape(result.source))]
    if result.match is not None:
        rows.append((f"match {result.match.score:.2f}", escape(result.match.source)))
        rows.append(("its target", escape(result.match.target)))
    for step in result.steps:
        if step.action != "start":
            rows.append((f"{step.iteration} {step.action}", _marked(step, forms, count, escape)))
        elif step.tokens:
            rows.append(("start", _marked(step, forms, count, escape)))
    rows += [("result", escape(result.text))]
    rows += [("", f"score {result.score:.2f}, iterations {result.iterations}")]
    rows += [("", "verified by the teacher")] * result.verified
    return rows + [("review", reason) for reason in result.review]


def as_text(number: int, result: Translation, colour: bool) -> str:
    rows = _rows(number, result, _COLOURED if colour else _PLAIN, "{}:{}", _visible)
    return "".join(f"{label:<12} {content}\n" for label, content in rows)


@contextmanager
def page(stream: TextIO) -> Iterator[Callable[[int, Translation], None]]:
    """Writes one self-contained page. Call what it yields with each line's number and result."""

    def add(number: int, result: Translation) -> None:
        stream.write("<section><table>\n")
        for label, content in _rows(number, result, _TAGGED, "{}<sub>{}</sub>", _escaped):
            style = f' class="{label}"' if label in ("result", "review") else ""
            stream.write(f'<tr{style}><th>{label}</th><td dir="auto">{content}</td></tr>\n')
        stream.write("</table></section>\n")

    stream.write(page_head("natlev trace", _STYLE) + f"<p>{_LEGEND}</p>\n")
    yield add
    stream.write("</html>\n")
