"""Names with a letter that the vocabulary lacks. A model reads its bytes, or a plain letter."""

import re
from collections.abc import Callable, Container

_NAME = re.compile(r"\b[^\W\d]{4,40}\b")
_WORD = re.compile(r"\w{2,}")
_LETTER = r"[\w\ufffd]"
_MISCOPIED = r"(?:[^\W\x00-\x7f]|\ufffd){0,3}"
_FEWEST_KNOWN_LETTERS, _MOST_RARE_LETTERS = 3, 4


def with_rare_letters(text: str, source: str, readable: Callable[[str], str]) -> str:
    """A word that the model read with plain letters, and copied, gets its own letters back."""
    if readable(source) == source:
        return text
    words = _WORD.findall(source)
    typed = {readable(word): word for word in words if readable(word) not in words}
    return _WORD.sub(lambda word: typed.get(word[0], word[0]), text)


def with_names_as_typed(text: str, source: str, known: Container[str]) -> str:
    """A word that is a name of the source but for such letters becomes that name."""
    if source.isascii():
        return text
    for name in _NAME.findall(source):
        parts = [letter if letter.isascii() or letter in known else _MISCOPIED for letter in name]
        rare = parts.count(_MISCOPIED)
        is_telling = 0 < rare <= min(_MOST_RARE_LETTERS, len(name) - _FEWEST_KNOWN_LETTERS)
        if is_telling and name.istitle() and name not in text:
            copies = re.finditer(f"(?<!{_LETTER}){''.join(parts)}(?!{_LETTER})", text)
            if copy := next((copy for copy in copies if copy[0] not in source.split()), None):
                text = text[: copy.start()] + name + text[copy.end() :]
    return text
