"""TMX and TBX, a unit at a time."""

import re
from collections.abc import Iterator
from typing import Any

from .entries import Entry, Reading, pick_language
from .xml import XML_LANG, Codes, name_of, units

_WITHDRAWN = re.compile(r"deprecated|superseded|not ?recommended|forbidden|obsolete|rejected")
_STATUS = re.compile("status|normativeauthorization")


def entries(reading: Reading) -> Iterator[Entry]:
    for unit in units(reading.path, ("tu", "termEntry", "conceptEntry")):
        sides = list(unit.iter("{*}tuv", "{*}langSet", "{*}langSec"))
        languages = [side.get(XML_LANG) or side.get("lang", "") for side in sides]
        source, target = (pick_language(languages, language) for language in reading.languages)
        if source is None or target is None or source == target:
            reading.skipped += 1
            continue
        codes = Codes(reading.path, shows_native_code=True)
        # A source may use a withdrawn term, and still needs the right target.
        sources = [codes.text(text) for text in sides[source].iter("{*}seg", "{*}term")]
        best = _best(sides[target])
        translation = "" if best is None else codes.text(best, is_source=False)
        dated = (
            node.get(key)
            for key in ("changedate", "creationdate")
            for node in (sides[target], unit)
        )
        date = next(filter(None, dated), "")
        # OmegaT marks a translation for one place so, and its default not at all.
        props = (prop for prop in unit.iterfind("{*}prop") if prop.get("type") in ("file", "id"))
        place = " ".join(prop.text or "" for prop in props)
        yield from (Entry(text, translation, date=date, place=place) for text in sources)


def _best(side: Any) -> Any:
    """A language's segment, or its preferred term. Never a withdrawn one."""
    terms = [(_status(term), term) for term in side.iter("{*}seg", "{*}term")]
    allowed = [(status, term) for status, term in terms if not _WITHDRAWN.search(status)]
    return min(allowed, key=lambda term: "preferred" not in term[0], default=("", None))[1]


def _status(term: Any) -> str:
    """TBX names a status in a note's type, or in an element of its own."""
    notes = term.getparent().iter() if name_of(term) == "term" else ()
    named = (
        note for note in notes if _STATUS.search(f"{name_of(note)} {note.get('type')}".lower())
    )
    return " ".join(note.text or "" for note in named).lower()
