"""Showing how a sentence was decoded, as text or as a page."""

import functools
import html
import itertools
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TextIO

from ..localization.translator import Translator
from ..recipes.page import page_head
from ..results import Step, Translation
from ..translator.codec import PLACEHOLDER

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
_BLANK = "∅"
_INTRODUCTION = f"""<h1>How each line was translated</h1>
<p>Each numbered row is one step of the network: <del>deleted</del> <mark>placeholder</mark>
<ins>inserted</ins> word<sub>fertility</sub>. A dot joins the subwords of one word, and {_BLANK} is
CTC's blank. Where a source has an address, a tag or code, the network reads a stand-in such as
X17, and the result has the original again.</p>
"""


def _visible(text: str) -> str:
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def _escaped(text: str) -> str:
    return html.escape(_visible(text))


def _marked(
    step: Step, forms: dict[str, str], count: str, escape: Callable[[str], str]
) -> list[str]:
    pairs = zip(map(escape, step.tokens), step.marks, strict=True)
    if step.action == "fertility":
        return [count.format(token, mark) for token, mark in pairs]
    return [forms[step.action].format(token) if mark else token for token, mark in pairs]


def _step_as_text(forms: dict[str, str], step: Step) -> str:
    return " ".join(_marked(step, forms, "{}:{}", _visible))


def _step_as_html(translator: Translator, step: Step) -> str:
    """Subwords show as words, with no ▁ or @@."""
    text = translator.folder.pipelines[step.action != "fertility"]
    has_blanks = translator.use.model.spare_slots and step.iteration <= 1
    spelled = []
    for token in step.tokens:
        if token in (PLACEHOLDER, "<unk>"):
            spelled.append(f" {_BLANK if has_blanks and token == '<unk>' else token} ")
        else:
            spelled.append(text.spelling(token) or token)  # a byte of a letter has no spelling
    bare = replace(step, tokens=tuple(token.strip() or "␣" for token in spelled))
    cells = _marked(bare, _TAGGED, "{}<sub>{}</sub>", _escaped)
    for place, (left, right) in enumerate(itertools.pairwise(spelled)):
        cells[place] += " " if left.endswith(" ") or right.startswith(" ") else "·"
    return "".join(cells)


def _rows(
    number: int, result: Translation, show: Callable[[Step], str], escape: Callable[[str], str]
) -> list[tuple[str, str]]:
    rows = [(f"source {number}", escape(result.source))]
    if result.match is not None:
        rows.append((f"match {result.match.score:.2f}", escape(result.match.source)))
        rows.append(("its target", escape(result.match.target)))
    for step in result.steps:
        if step.action != "start":
            rows.append((f"{step.iteration} {step.action}", show(step)))
        elif step.tokens:
            rows.append(("start", show(step)))
    rows += [("result", escape(result.text))]
    rows += [("", f"score {result.score:.2f}, iterations {result.iterations}")]
    rows += [("", "verified by the teacher")] * result.verified
    return rows + [("review", reason) for reason in result.review]


def as_text(number: int, result: Translation, colour: bool) -> str:
    show = functools.partial(_step_as_text, _COLOURED if colour else _PLAIN)
    rows = _rows(number, result, show, _visible)
    return "".join(f"{label:<12} {content}\n" for label, content in rows)


@contextmanager
def page(stream: TextIO, translator: Translator) -> Iterator[Callable[[int, Translation], None]]:
    """Writes one self-contained page. Call what it yields with each line's number and result."""
    show = functools.partial(_step_as_html, translator)

    def add(number: int, result: Translation) -> None:
        stream.write("<section><table>\n")
        for label, content in _rows(number, result, show, _escaped):
            style = f' class="{label}"' if label in ("result", "review") else ""
            stream.write(f'<tr{style}><th>{label}</th><td dir="auto">{content}</td></tr>\n')
        stream.write("</table></section>\n")

    stream.write(page_head("How each line was translated", _STYLE) + _INTRODUCTION)
    yield add
    stream.write("</html>\n")
