"""A recipe's report as one self-contained page."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any

_COMMON_STYLE = """body { font: 15px/1.6 system-ui, sans-serif; color: #1f2328; background: #fff;
  max-width: 66em; margin: 1em auto; padding: 0 1em }
th, td { text-align: left; vertical-align: top }
th { font-weight: normal; color: #59636e; white-space: nowrap }"""


def page_head(title: str, style: str) -> str:
    """Its policy lets no script run and nothing load, whatever a user's text holds."""
    return f"""<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}</title>
<style>
{_COMMON_STYLE}{style}</style>
"""


_STYLE = """
body { max-width: 96em }
table { border-collapse: collapse; margin: .8em 0; border-top: 1px solid #d0d7de }
th, td { padding: .15em 1.2em .15em 0 }
svg { font-size: 11px; margin-right: 1em }
polyline { fill: none; stroke: #0969da; stroke-width: 2 }
circle { fill: #0969da }
rect { fill: none; stroke: #d0d7de }
"""
_CURVES = {
    "loss": "training loss",
    "valid_loss": "valid loss",
    "bleu": "valid BLEU",
    "ter": "valid TER",
}
_NOTES = {
    "Decoding": "<i>alone</i> is the papers' decoding, with no search. Our search has n-grams of "
    "the real targets, which the teacher lacks. A teacher verifies only where a row says so.",
    "SD": "BLEU's standard deviation over the seeds. The other figures are their means.",
    "95% ±": "BLEU's interval for the first seed, by bootstrap.",
    "p": "for BLEU, by a paired bootstrap test against the first row.",
    "Published": "the paper's figure, for its own corpus at full scale.",
    "Improved %": "the lines whose TER is lower than their draft's.",
    "Garbled %": "the lines with a word that no training target, source or reference has.",
    "Length": "the words written, as a share of the references'.",
    "ms at batch 1": "from text to text.",
}
_LEFT = 36
_TOP = 22
_WIDTH = 250
_HEIGHT = 120


def as_page(
    tables: Sequence[Sequence[Sequence[str]]],
    results: Mapping[str, Any],
    curves: Mapping[str, Sequence[Mapping[str, Any]]],
    samples: Sequence[Mapping[str, str]],
) -> str:
    choices = results["chosen_on_valid"].items()
    parts = [
        page_head("Quality and speed", _STYLE),
        f"<h1>Quality and speed on {results['split']}</h1>",
        *map(_table, tables),
        _notes(tables[0]),
        _table(results["signatures"].items()),
        "<h2>Chosen on valid</h2>",
        _table((name, f"BLEU {c['bleu']}", c["model"], c["flags"]) for name, c in choices),
        "<h2>Learning curves</h2>",
    ]
    for name, events in curves.items():
        for key, title in _CURVES.items():
            if points := {event["update"]: event[key] for event in events if key in event}:
                parts.append(_curve(f"{name}: {title}", sorted(points.items())))
        parts.append("<br>")
    parts += ["<h2>The first lines</h2>", *(_table(sample.items()) for sample in samples)]
    return "\n".join(parts) + "\n</html>\n"


def _notes(table: Sequence[Sequence[str]]) -> str:
    """Only for the columns that the table has."""
    notes = (f"<li>{name}: {note}</li>" for name, note in _NOTES.items() if name in table[0])
    return f"<ul>{''.join(notes)}</ul>"


def _table(rows: Iterable[Sequence[str]]) -> str:
    def line(heading: str, *cells: str) -> str:
        rest = "".join(f'<td dir="auto">{escape(cell)}</td>' for cell in cells)
        return f"<tr><th>{escape(heading)}</th>{rest}</tr>"

    return f"<table>{''.join(line(*row) for row in rows)}</table>"


def _curve(title: str, points: Sequence[tuple[int, float]]) -> str:
    last = max(points[-1][0], 1)
    values = [value for _, value in points]
    low = min(values)
    high = max(values)
    places = [
        (_LEFT + _WIDTH * update / last, _TOP + _HEIGHT * (high - value) / (high - low or 1))
        for update, value in points
    ]
    bottom = _TOP + _HEIGHT
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in places)
    return f"""<svg width="{_LEFT + _WIDTH + 10}" height="{bottom + 20}" role="img">
<text x="{_LEFT}" y="14">{escape(title)}</text>
<rect x="{_LEFT}" y="{_TOP}" width="{_WIDTH}" height="{_HEIGHT}"/>
<text x="0" y="{_TOP + 8}">{high:.3g}</text><text x="0" y="{bottom}">{low:.3g}</text>
<text x="{_LEFT + _WIDTH}" y="{bottom + 14}" text-anchor="end">{last} updates</text>
<polyline points="{path}"/>
<circle cx="{places[-1][0]:.1f}" cy="{places[-1][1]:.1f}" r="3"/></svg>"""
