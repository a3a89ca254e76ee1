"""A number keeps its value for a reader of the target language, and its unit."""

import functools
import itertools
import re

from ..text.languages import WORD_CHARACTER, locale_of
from ..text.reader import clean
from ..text.tokenizer import Range
from .output import Output
from .spans import CURRENCY

_CODES = {"$": "USD", "\u20ac": "EUR", "\xa3": "GBP", "\xa5": "JPY", "\u20b9": "INR"}
_CODES |= {"\u20a9": "KRW", "\u20bd": "RUB"}
_MEASURES = """percent permille microgram milligram gram kilogram ounce millimeter centimeter meter
    kilometer mile milliliter liter celsius fahrenheit kilobyte megabyte gigabyte""".split()
_SPELLINGS = {"per cent": "percent", "pour cent": "percent", "mcg": "microgram", "lb": "lb"}
_SPELLINGS |= {"\xb5g": "microgram", "\xa2": "cent", "pm": "pm", "p.m": "pm"}
_BEFORE = re.compile(f"({CURRENCY}|{'|'.join(_CODES.values())}) ?$")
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
        symbols = (
            get(place) for place in locales for get in (get_decimal_symbol, get_group_symbol)
        )
        return [" " if symbol.isspace() else symbol for symbol in symbols]

    def spellings(self, digits: str) -> list[str] | None:
        """The ways to write a number that keep its value, best first. None if it is no value."""
        if digits.isdecimal() or not self._separators:
            return None
        point, group, new_point, new_group = self._separators
        local = digits.translate({ord(point): new_point, ord(group): new_group})
        point_ = re.escape(point)
        group_ = re.escape(group)
        if re.fullmatch(rf"[1-9][0-9]{{0,2}}(?:{group_}[0-9]{{3}})+(?:{point_}[0-9]+)?", digits):
            return [local, local.replace(new_group, "")]
        if decimal := re.fullmatch(rf"[0-9]+{point_}([0-9]+)", digits):
            # It may be a section or a version, so it stays as typed unless that reads as thousands.
            return [local] if len(decimal[1]) == 3 and point == new_group else [digits, local]
        return None

    def check_unit(self, source: Range, place: Range, output: Output) -> bool:
        """Whether a number has its source's unit. Only another currency is surely wrong."""
        wanted = _units(output.source, source, self._languages[0])
        written = _units(output.text, place, self._languages[1])
        symbols = [unit for unit in wanted if unit in _CODES]
        for unit, (start, end) in written.items():
            is_wrong = symbols and unit in _CODES and unit not in wanted
            # In "$25 le livre" the last word is no currency, but after "millions" it is one.
            between = re.findall(r"\w+", output.text[place[1] : start].casefold())
            is_its_own = not between or _scale_words(self._languages[1]).intersection(between[:2])
            if is_wrong and is_its_own and output.is_free((start, end)):
                connector = _CONNECTOR.search(output.text, place[1], start)
                start = connector.start() if connector else start
                if symbols[0] in written:
                    output.remove((start, end))
                else:
                    output.replace((start, end), symbols[0])
        return wanted.keys() == written.keys()


def _units(text: str, number: Range, language: str) -> dict[str, Range]:
    """The units that stand by a number, each with its place."""
    names, after = _unit_names(language)
    start = number[0] + (
        text[number[0] : number[0] + 1] in _CODES
    )  # as in -$5, whose sign is hidden
    matches = _BEFORE.search(text, max(start - 4, 0), start), after.match(text, number[1])
    found = ((match[match.lastindex or 0], match) for match in matches if match)
    return {names.get(name.casefold(), name): m.span(m.lastindex or 0) for name, m in found}


@functools.cache
def _scale_words(language: str) -> set[str]:
    from babel.numbers import format_compact_decimal

    amounts = (n * 1000**k for n in (1, 2, 5) for k in (2, 3))
    locale = locale_of(language) or "en"
    texts = (
        format_compact_decimal(amount, format_type="long", locale=locale) for amount in amounts
    )
    return set(re.findall(r"[^\W\d]+", " ".join(texts).casefold()))


@functools.cache
def _unit_names(language: str) -> tuple[dict[str, str], re.Pattern[str]]:
    """Each name's unit, and a pattern for the name after a number."""
    from babel.numbers import get_currency_name
    from babel.units import format_unit

    locale = locale_of(language) or locale_of("en")
    names = dict(_SPELLINGS)
    for count in (1, 2, 5):  # these take different plural forms
        for unit, language in itertools.product(_MEASURES, (locale, "en")):
            short = format_unit(count, unit, "short", locale=language)
            for text in (short, format_unit(count, unit, locale=language)):
                names[clean(text.replace(str(count), "")).casefold()] = unit
        for symbol, code in _CODES.items():
            # Of "US dollar" and "livre sterling", a text has only the noun.
            words = re.findall(r"\w{2,}", get_currency_name(code, count, locale).casefold())
            is_noun_first = locale.language in ("ca", "es", "fr", "it", "pl", "pt", "ro")
            nouns = [word for word in words if word not in ("us", "usa", "\u0441\u0448\u0430")]
            noun = nouns[0 if is_noun_first else -1]
            names |= dict.fromkeys([noun, symbol, code.casefold()], symbol)
    ordered = sorted(names, key=len, reverse=True)
    amounts = [name for name in ordered if names[name] in (*_CODES, "percent")]
    near, far = ("|".join(map(re.escape, texts)) for texts in (ordered, amounts))
    # A currency may come after a word of scale, or after the end of a range.
    between = r"(?:\w+ \d\S* )?(?:\w+[\s'\u2019]){1,3}?"
    pattern = rf"[-\s]?(?:({near})|{between}({far}))(?!{WORD_CHARACTER})"
    return names, re.compile(pattern, re.IGNORECASE)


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
