"""Letters that a vocabulary lacks: reading them as plain ones, and writing them back."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Container, Iterable, Sequence

UNKNOWN = "\ufffd"
"""Stands in a teacher's output for what its pieces cannot spell."""
_LATIN_NAME = re.compile(r"LATIN (CAPITAL|SMALL) (?:LETTER|LIGATURE) (?:DOTLESS )?([A-Z])[A-Z]?\b")
_PLAIN_MARKS = str.maketrans("\u2018\u2019\u201c\u201d\u201e\u2013\u2014", '\'\'"""--')
_WITH_UNKNOWN = re.compile(rf"[\w{UNKNOWN}]+")


def plain_letter(character: str) -> str:
    """`n` for `ñ`, `L` for `Ł`, and a straight mark for a curly one. Anything else stays."""
    match = _LATIN_NAME.match(unicodedata.name(character, ""))
    if match is None:
        return character.translate(_PLAIN_MARKS)
    return match[2] if match[1] == "CAPITAL" else match[2].lower()


def with_gaps_filled(
    text: str, source: str, letters: Sequence[str], is_word: Callable[[str], bool]
) -> str:
    """Each UNKNOWN becomes the letter that makes a word of the source, or else a known word."""

    def filled(word: re.Match[str]) -> str:
        if UNKNOWN not in word[0]:
            return word[0]
        starts_the_text = word[0][0] == UNKNOWN and not re.search(r"\w", text[: word.start()])
        by_case = sorted(letters, key=lambda letter: letter.isupper() != starts_the_text)
        spellings = [word[0].replace(UNKNOWN, letter) for letter in by_case]
        copies = [spelling for spelling in spellings if spelling in re.findall(r"\w+", source)]
        return next(iter(copies), None) or next(filter(is_word, spellings), word[0])

    return _WITH_UNKNOWN.sub(filled, text)


class Speller:
    """Fills the gaps in a teacher's output, from its source or else from real text."""

    def __init__(self, lacks: Callable[[str], bool], real_text: Iterable[str]) -> None:
        """`lacks` says whether the teacher lacks a character."""
        self._lacks = lacks
        self._real_text = real_text
        self._lexicon: dict[str, str] | None = None

    def restore(self, output: str, source: str) -> str | None:
        """The output with each UNKNOWN spelled out, or None if one cannot be."""
        if UNKNOWN not in output:
            return output
        unused = self._spellings(source)

        def spelled(match: re.Match[str]) -> str:
            for number, (gapped, word) in enumerate(unused):
                if gapped == match[0]:
                    unused.append(unused.pop(number))  # the next such gap takes the next such word
                    return word
            return self._known_words().get(match[0], match[0]) if UNKNOWN in match[0] else match[0]

        restored = _WITH_UNKNOWN.sub(spelled, output)
        return None if UNKNOWN in restored else restored

    def _spellings(self, text: str) -> list[tuple[str, str]]:
        """Each word that has a lacking character, as the teacher would write it and as it is."""
        lacking = re.escape("".join(filter(self._lacks, set(text))))
        if not lacking:
            return []
        words = re.findall(rf"[\w{lacking}]+", text)
        pairs = ((re.sub(f"[{lacking}]+", UNKNOWN, word), word) for word in words)
        return [pair for pair in pairs if UNKNOWN in pair[0]]

    def _known_words(self) -> dict[str, str]:
        if self._lexicon is None:
            counts = Counter(pair for line in self._real_text for pair in self._spellings(line))
            rarest_first = (pair for pair, _ in reversed(counts.most_common()))
            self._lexicon = {gapped: word for gapped, word in rarest_first if word.isalpha()}
        return self._lexicon


_NAME = re.compile(r"\b[^\W\d]{4,40}\b")
_WORD = re.compile(r"\w{2,}")
_LETTER = r"[\w\ufffd]"
_MISCOPIED = r"(?:[^\W\x00-\x7f]|\ufffd){0,3}"
_FEWEST_KNOWN_LETTERS = 3
_MOST_RARE_LETTERS = 4


def with_rare_letters(text: str, source: str, readable: Callable[[str], str]) -> str:
    """A word that the model read with plain letters, and copied, gets its own letters back."""
    if readable(source) == source:
        return text
    words = _WORD.findall(source)
    typed = {readable(word): word for word in words if readable(word) not in words}
    return _WORD.sub(lambda word: typed.get(word[0], word[0]), text)


def with_names_as_typed(text: str, source: str, known: Container[str]) -> str:
    """A model may copy Łukasz as Éukasz or ukasz. This puts the source's spelling back.

    `known` holds the letters that the vocabulary has.
    """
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
