"""The parts of a line that translation must not change, and the parsers for those of markup."""

import functools
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

HIDDEN = ("tag", "block", "emoji")
"""The kinds that a model never reads."""
CLAIMED = "\0"
"""A parser reads this in place of each character that an earlier one has claimed."""


class Part(NamedTuple):
    start: int
    end: int
    kind: str
    """Hidden, or else "literal", "format", "code" (such as A4-0123) or "number"."""
    text: str = ""
    opens: str = ""
    """For the first of a pair of tags or marks, the pair's name."""
    closes: str = ""


def pairs_of_marks(parts: Iterable[Part]) -> Iterator[tuple[Part, Part]]:
    """Unlike a tag, a mark such as ** is plain text without its partner."""
    unclosed: dict[str, Part] = {}
    for part in parts:
        if part.opens and part.text[0] not in "<&":
            unclosed[part.opens] = part
        elif part.closes in unclosed:
            yield unclosed.pop(part.closes), part


_LONGEST_TAG = 2000
_BLOCKS = frozenset(
    """address article aside blockquote body br button caption dd div dl dt figcaption footer form
    h1 h2 h3 h4 h5 h6 head header hr html label legend li main nav ol option p section select
    summary table tbody td tfoot th thead title tr ul""".split()
)
_INLINE = frozenset(
    "a abbr b big cite del em font i img input ins mark q s small span strong sub sup u".split()
)
_CODE = {"code", "kbd", "samp", "tt", "var"}
_CODE_BLOCKS = {"pre", "script", "style"}
_START = re.compile(r"<[A-Za-z0-9/!?]|\]\]>")
_WITHOUT_ATTRIBUTES = re.compile(r"<(/?)([A-Za-z0-9][\w:.-]{0,40})\s?(/?)>")
_DECLARATION = re.compile(r"<!\[CDATA\[|\]\]>|<!--.*?-->|<[!?][^<>]+>", re.DOTALL)

_BACKTICKS = re.compile(
    r"(?P<fence>```[^`]{1,5000}```)|``[^`]{1,500}``"
    r"|(?<![\w`])(?P<open>(?::[\w.:+-]{1,40}:)?`)(?=\S)"
    r"(?:[^`<]{1,500}?(?P<close> <[^`<>]{1,500}>`_{0,2})"
    r"|[^`]{1,500}(?<![\s(])`_{0,2})(?![\w%`])"
)
_LINK = re.compile(
    r"(?P<open>[!^]?\[)[^\[\]]{1,500}"
    r'(?P<close>\]\((?:[^()\s]|\([^()\s]{0,200}\)){1,2000}(?: "[^"]{0,200}")?\)|\]\[[\w -]{0,60}\]'
    r"|\]\(\w{1,40}: [^()]{1,200}\))"  # Apple's ^[1 file](inflect: true)
)
_EMPHASIS = [
    re.compile(
        rf"(?<![\w*~])(?P<open>{mark})(?=[^\s*_~])[^{mark[-1]}]{{1,500}}(?<!\s)(?P<close>{mark})(?![\w*~])"
    )
    for mark in (r"\*", r"\*\*", r"\*\*\*", "_", "~~")
]
ENTITY = re.compile(r"&(?:[A-Za-z][A-Za-z0-9]{1,31}|#[0-9]{1,7}|#[xX][0-9A-Fa-f]{1,6});")
# These are read as words are. Spaces, quotation marks and angle brackets stay hidden.
_SIGNS = frozenset("&\xa2\xa3\xa5\xa7\xa9\xae\xb0\xb1\xd7\xf7\u2013\u2014\u2026\u20ac\u2122")


class _Tag(NamedTuple):
    start: int
    end: int
    name: str
    attributes: dict[str, str | None]
    closes: bool = False
    is_empty: bool = False


class _Found(Exception):
    """Ends the tokenizer's work at the first token."""


@functools.cache
def _tokenizer() -> Any:
    from html.parser import HTMLParser

    class FirstTag(HTMLParser):
        def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
            raise _Found(self.get_starttag_text(), tag, dict(attrs))

        def handle_data(self, data: str) -> None:
            raise _Found("", "", {})

    return FirstTag


def _tag_at(text: str, start: int) -> _Tag | None:
    if plain := _WITHOUT_ATTRIBUTES.match(text, start):
        return _Tag(start, plain.end(), plain[2].lower(), {}, bool(plain[1]), bool(plain[3]))
    window = text[start : start + _LONGEST_TAG]
    if not re.match(r"<[A-Za-z][\w:.-]{0,40}\s[^<>]*[>\"']", window):
        return None
    try:
        _tokenizer()().feed(window)
    except _Found as found:
        typed, name, attributes = found.args
        if typed:
            return _Tag(start, start + len(typed), name, attributes, is_empty=typed.endswith("/>"))
    return None


def _tags(text: str) -> Iterator[_Tag]:
    cursor = 0
    while candidate := _START.search(text, cursor):
        start = candidate.start()
        cursor = candidate.start() + 1
        if declaration := _DECLARATION.match(text, start, start + _LONGEST_TAG):
            cursor = declaration.end()
            yield _Tag(start, cursor, "", {}, is_empty=True)
        elif tag := _tag_at(text, start):
            cursor = tag.end
            yield tag


def html_parts(text: str) -> Iterator[Part]:
    """Code, and an element with translate="no", is one part with all that it holds."""
    tags = list(_tags(text))
    closers = dict[int, int]()
    unclosed: dict[str, list[int]] = {}
    for number, tag in enumerate(tags):
        if tag.closes and unclosed.get(tag.name):
            closers[unclosed[tag.name].pop()] = number
        elif not (tag.closes or tag.is_empty):
            unclosed.setdefault(tag.name, []).append(number)
    cursor = 0
    for number, tag in enumerate(tags):
        if tag.start < cursor:
            continue
        kind = "block" if tag.name in _BLOCKS | _CODE_BLOCKS or not tag.name else "tag"
        if number in closers and _stays(tag):
            cursor = tags[closers[number]].end
            yield Part(tag.start, cursor, "block" if kind == "block" else "literal")
        elif tag.closes or tag.is_empty:
            yield Part(tag.start, tag.end, kind, closes=tag.name * tag.closes)
        elif number in closers or any(tag.attributes.values()):
            yield Part(tag.start, tag.end, kind, opens=tag.name)
        elif tag.attributes and text[tag.start - 1 : tag.start].isalnum():
            continue  # prose, as in a<b and c>d
        elif tag.name in _INLINE or kind == "block" or _opens_a_sentence(tag, text):
            yield Part(tag.start, tag.end, kind, opens=tag.name)
        else:
            yield Part(tag.start, tag.end, "literal")  # a placeholder, as in <file>


def _opens_a_sentence(tag: _Tag, text: str) -> bool:
    """Its closing tag may be in the next one. A tag such as <g1> stands for a code of XLIFF."""
    return text[tag.end : tag.end + 1].isupper() or bool(re.fullmatch(r"g\d+", tag.name))


def _stays(tag: _Tag) -> bool:
    classes = (tag.attributes.get("class") or "").split()
    is_marked = tag.attributes.get("translate") == "no" or "notranslate" in classes
    return is_marked or tag.name in _CODE | _CODE_BLOCKS


def _pair(match: re.Match[str]) -> Iterator[Part]:
    yield Part(*match.span("open"), "tag", opens=match["open"])
    yield Part(*match.span("close"), "tag", closes=match["open"])


def backtick_parts(text: str) -> Iterator[Part]:
    """Code and roles. A role or a link with a title has words in it."""
    for match in _BACKTICKS.finditer(text):
        if match["close"] and (match["open"] != "`" or match["close"].endswith("_")):
            yield from _pair(match)
        else:
            yield Part(*match.span(), "block" if match["fence"] else "literal")


def link_parts(text: str) -> Iterator[Part]:
    for match in _LINK.finditer(text):
        yield from _pair(match)


def subtitle_parts(text: str) -> Iterator[Part]:
    """The codes of SubStation Alpha: {\\i1} turns italics on, and {\\i0} off."""
    for match in re.finditer(r"\{\\(?:([bisu])([01])|[^{}]{1,200})\}", text):
        opens, closes = (match[1] if match[2] == state else "" for state in "10")
        yield Part(*match.span(), "tag", opens=opens, closes=closes)


def emphasis_parts(text: str) -> Iterator[Part]:
    for pattern in _EMPHASIS:
        for match in pattern.finditer(text):
            yield from _pair(match)


def with_plain_entities(text: str, parts: Iterable[Part]) -> tuple[str, dict[str, str]]:
    """The text in which entities for letters and signs are those, and how each sign was typed."""
    import html

    typed = {}
    for part in sorted(parts, reverse=True):
        if not ENTITY.fullmatch(part.text):
            continue
        character = html.unescape(part.text)
        before = text[: part.start]
        after = text[part.end :]
        is_inside_a_word = before[-1:].isalpha() and after[:1].isalpha()
        is_a_letter = character.isalpha() or (is_inside_a_word and character in "'\u2019")
        is_a_sign = character in _SIGNS and not ENTITY.match(character + after)
        if is_a_sign:
            typed[character] = part.text
        if is_a_letter or is_a_sign:
            text = before + character + after
    return text, typed


def entity_parts(text: str) -> Iterator[Part]:
    """Quotation marks pair off."""
    quotes = 0
    for match in ENTITY.finditer(text):
        is_quote = match[0] in ("&quot;", "&#34;")
        quotes += is_quote
        opens = (is_quote and quotes % 2) or match[0] in ("&ldquo;", "&laquo;")
        closes = (is_quote and not opens) or match[0] in ("&rdquo;", "&raquo;")
        yield Part(*match.span(), "tag", opens='"' * opens, closes='"' * closes)
