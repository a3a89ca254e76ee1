"""What depends on a language or its script."""

import functools
import re
import unicodedata
from typing import Any

# Thai, Lao, Myanmar, Khmer, kana and Han, as the inside of a character class.
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff"
# `\w` lacks combining marks, which Indic scripts, Arabic and Hebrew write inside words.
_MARKS = "\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0966-\u0dff"
WORD_CHARACTER = f"(?:[^\\W{UNSPACED}]|[{_MARKS}])"
"""A pattern for one character of a word, in the scripts that put spaces between words."""
LETTER = f"(?:[^\\W\\d_{UNSPACED}]|[{_MARKS}])"
ATOM = re.compile(f"{WORD_CHARACTER}+|\\S")
"""A word, or any other single character."""

is_word_character = re.compile(WORD_CHARACTER).fullmatch
is_letter = re.compile(LETTER).fullmatch
has_a_letter = re.compile(r"[^\W\d_]").search
is_unspaced = re.compile(f"[{UNSPACED}\u3000-\u303f\uff00-\uff65]").match


# These name a side of a corpus, though one of them is also Sardinian's code.
_SIDES = ("src", "tgt", "trg")
_OLDER_CODES = {"in": "id", "iw": "he", "ji": "yi", "no": "nb", "tl": "fil"}


@functools.cache
def base_language(code: str) -> str:
    """`fr` for `fr-CA`, `FR_ca` and `fra`, and `he` for the older `iw`."""
    base = re.split("[-_@.]", code)[0].lower()
    if len(base) != 3 or base in _SIDES:
        return _OLDER_CODES.get(base, base)
    from babel.core import get_global

    base = str(get_global("language_aliases").get(base, base)).partition("_")[0]
    return _OLDER_CODES.get(base, base)


@functools.cache
def locale_of(code: str) -> Any:
    """CLDR's data on a language, or None if it has none."""
    from babel import Locale, UnknownLocaleError

    base, *rest = re.split("[-_]", re.split("[@.]", code)[0])
    for name in ("_".join([base_language(base), *rest]), base_language(base)):
        try:
            return None if base in _SIDES else Locale.parse(name)
        except (ValueError, UnknownLocaleError):
            continue
    return None


def script_of(code: str) -> str:
    """`Hant` for `zh-TW`. Empty if the code says nothing of it."""
    from babel.core import get_global

    # gettext writes sr@latin and zh_TW.UTF-8.
    code = code.replace("@latin", "-Latn").replace("@cyrillic", "-Cyrl")
    base, *rest = re.split("[-_]", re.sub(r"\.[^@]*?(?=-Latn|-Cyrl|@|$)|@.*", "", code))
    likely = get_global("likely_subtags")
    named = [part.title() for part in rest if len(part) == 4]
    regional = likely.get(f"{base_language(base)}_{''.join(rest[-1:]).upper()}")
    full = regional or likely.get(base_language(base), "_")
    return named[0] if named else str(full.split("_")[1])


def script_of_letter(letter: str) -> str:
    """The first word of its name in Unicode, such as LATIN, GREEK or CJK."""
    return unicodedata.name(letter, "").partition(" ")[0]


def join_texts(texts: list[str]) -> str:
    """With spaces between them, except where Chinese or Japanese meets itself."""
    line = ""
    for text in filter(None, texts):
        tight = not line or (is_unspaced(line[-1]) and is_unspaced(text[0]))
        line += text if tight else f" {text}"
    return line


def upper_first(text: str) -> str:
    return text[:1].upper() + text[1:]
