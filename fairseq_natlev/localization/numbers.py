"""A number keeps its value for a reader of the target language, and its unit."""

import functools
import re
from collections.abc import Sequence

from ..text.languages import ATOM, locale_of
from ..text.spans import CURRENCY
from ..text.tokenizer import Range
from .masking import Span
from .output import Output

_UNIT_BEFORE, _UNIT_AFTER = re.compile(f"({CURRENCY}) ?$"), re.compile(f" ?({CURRENCY}|%)")
_CODES = {"$": "USD", "\u20ac": "EUR", "\xa3": "GBP", "\xa5": "JPY", "\u20b9": "INR"}
_CODES |= {"\u20a9": "KRW", "\u20bd": "RUB"}
# A short word between a number and its currency goes with the currency: millions d'euros.
_CONNECTOR = re.compile(r"(?<= )[^\W\d]{1,2}['\u2019 ]$")
_TIME = re.compile(r"([0-9]{1,2})(?:[.:]([0-5][0-9]))?")


class NumberStyle:
    """CLDR is read only for a number with a separator, or an amount."""

    def __init__(self, source_lang: str, target_lang: str) -> None:
        self._languages = source_lang, target_lang

    @functools.cached_property
    def _separators(self) -> list[str]:
        """The source's decimal and group separator, then the target's. None without CLDR's data."""
        from babel.numbers import get_decimal_symbol, get_group_symbol

        locales = list(map(locale_of, self._languages))
        if None in locales:
            return []
        symbols = (get(own) for own in locales for get in (get_decimal_symbol, get_group_symbol))
        return [" " if symbol.isspace() else symbol for symbol in symbols]

    def spellings(self, digits: str) -> list[str] | None:
        """The ways to write a number that keep its value, best first. None if it is no value."""
        if digits.isdecimal() or not self._separators:
            return None
        point, group, new_point, new_group = self._separators
        local = digits.translate({ord(point): new_point, ord(group): new_group})
        point_, group_ = re.escape(point), re.escape(group)
        if re.fullmatch(rf"[1-9][0-9]{{0,2}}(?:{group_}[0-9]{{3}})+(?:{point_}[0-9]+)?", digits):
            return [local, local.replace(new_group, "")]
        if decimal := re.fullmatch(rf"[0-9]+{point_}([0-9]+)", digits):
            # It may be a section or a version, so it stays as typed unless that reads as thousands.
            return [local] if len(decimal[1]) == 3 and point == new_group else [digits, local]
        return None

    def keep_units(self, source: str, placed: Sequence[tuple[Range, Span]], output: Output) -> bool:
        """Gives each number its currency or per cent sign. True if that needed an edit."""
        units = [(place, _unit(span, source)) for place, span in placed if span.number]
        if not any(unit for _, unit in units):
            return False
        written = self._units_in(output.text, self._languages[1])
        given = {symbol for symbol, _ in self._units_in(source, self._languages[0])}
        wrong = [place for symbol, place in written if symbol not in given | {"%"}]
        right, is_edited = [symbol for symbol, _ in written], False
        for (start, end), symbol in units:
            # One name may serve several numbers, as in "from 5 to 7 euros".
            if not symbol or symbol in right:
                continue
            is_edited = True
            if wrong and symbol != "%":
                place = min(wrong, key=lambda place: abs(place[0] - start))
                wrong.remove(place)
                connector = _CONNECTOR.search(output.text, 0, place[0])
                output.replace((connector.start() if connector else place[0], place[1]), symbol)
            else:
                at = end if symbol == "%" else start
                output.replace((at, at), symbol)
        return is_edited

    @staticmethod
    def _units_in(text: str, language: str) -> list[tuple[str, Range]]:
        """Each symbol, code or name of a unit, as its symbol."""
        names, found = _unit_names(language), []
        for atom in ATOM.finditer(text):
            word = atom[0].casefold()
            symbol = atom[0] if re.fullmatch(f"{CURRENCY}|%", word) else names.get(word)
            if symbol:
                found.append((symbol, atom.span()))
        return found


def _unit(span: Span, source: str) -> str:
    start, end = span.place
    found = _UNIT_BEFORE.search(source, max(start - 2, 0), start + 1 - span.stand_in[0].isdecimal())
    found = found or _UNIT_AFTER.match(source, end)
    return found[1] if found else ""


@functools.cache
def _unit_names(language: str) -> dict[str, str]:
    """Of "US dollar" and "livre sterling", a text has only the word that is not the country's."""
    from babel.numbers import get_currency_name
    from babel.units import format_unit

    names = {code.casefold(): symbol for symbol, code in _CODES.items()}
    if (locale := locale_of(language)) is None:
        return names
    for symbol, code in _CODES.items():
        for count in (1, 2):
            words = re.findall(r"\w{3,}", get_currency_name(code, count, locale).casefold())
            is_noun_first = locale.language in ("ca", "es", "fr", "it", "pl", "pt", "ro")
            names |= dict.fromkeys(words[:1] if is_noun_first else words[-1:], symbol)
    per_cent = re.findall(r"[^\W\d]+", format_unit(2, "concentr-percent", locale=locale).casefold())
    return names | dict.fromkeys(per_cent[-1:], "%") | {"cent": "%"}


def as_a_time(digits: str, following: str) -> str | None:
    """A pattern for the ways in which other languages write 10:30 or 3 pm."""
    time = _TIME.fullmatch(digits)
    is_afternoon = re.match(r" ?p\.?m\b", following, re.IGNORECASE)
    if time is None or not (time[2] or is_afternoon):
        return None
    hours = f"(?:{time[1]}|{int(time[1]) % 12 + 12})" if is_afternoon else time[1]
    if time[2] is None:
        return hours
    minutes = f"(?:[.:]| ?h(?:eures)? ?){time[2]}"
    return hours + (f"(?:{minutes}|(?= ?h))" if time[2] == "00" else minutes)
