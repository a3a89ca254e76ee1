"""What depends on a language or its script."""

import re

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
is_unspaced = re.compile(f"[{UNSPACED}\u3000-\u303f\uff00-\uff65]").match


def base_language(code: str) -> str:
    """`fr` for `fr-CA` and `FR_ca`."""
    return re.split("[-_@.]", code)[0].lower()


def join_texts(texts: list[str]) -> str:
    """With spaces between them, except where Chinese or Japanese meets itself."""
    line = ""
    for text in filter(None, texts):
        tight = not line or (is_unspaced(line[-1]) and is_unspaced(text[0]))
        line += text if tight else f" {text}"
    return line


def upper_first(text: str) -> str:
    return text[:1].upper() + text[1:]
