"""Filling in a PO, POT or XLIFF file."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..messages import NatlevError
from ..results import Match, Review, Translation
from .checking import without_numbers
from .directives import FormatString
from .files import po, xliff
from .files.entries import CATALOGUES, PO, Catalogue, Message, Reading, ending_of
from .memory import Memory
from .segments import Given


@dataclass
class Filled:
    """What became of a file's messages."""

    left_alone: int = 0
    """Finished or locked before."""
    exact: int = 0
    """Finished from the memory."""
    for_review: int = 0
    failed: list[int] = field(default_factory=list)
    """The lines of those that are too long for the model. They stay as they were."""
    unsafe: list[tuple[int, str]] = field(default_factory=list)
    """The line and the cause for each that has no safe translation. They stay too."""
    results: list[Translation] = field(default_factory=list)
    """One for each form that was filled."""


def fill(
    translator: Any, path: Path, encoding: str | None, batch_size: int, steps: bool
) -> tuple[bytes, Filled]:
    """Returns the file as a `Translator` fills it."""
    if ending_of(path) not in CATALOGUES:
        raise NatlevError(f"{path}: expected a name that ends with one of {', '.join(CATALOGUES)}")
    kind = po.PoCatalogue if ending_of(path) in PO else xliff.XliffCatalogue
    catalogue: Catalogue = kind(Reading(path, translator.folder.languages, encoding))
    filled = Filled(catalogue.left_alone)
    given = list[Given]()
    rest = []
    memories = [translator.memory] if translator.memory else []
    memories += [Memory(catalogue.finished)] if catalogue.finished else []
    for message in catalogue.messages:
        strings = [FormatString(source, message.flags) for source in message.sources]
        if message.obstacle:
            filled.unsafe.append((message.line, message.obstacle))
        elif not _finish(message, strings[0], translator.memory, filled):
            rest.append((message, strings))
            given += _given(message, strings, translator, memories)
    results = iter(translator.translate_given(given, batch_size, steps, show_progress=True))
    for message, strings in rest:
        forms = [next(results) for _ in strings]
        if any(result.too_long for result in forms):
            filled.failed.append(message.line)
        elif cause := _fill_for_review(message, strings, forms):
            filled.unsafe.append((message.line, cause))
        else:
            filled.for_review += 1
            filled.results += forms
    return catalogue.as_bytes(), filled


def _given(
    message: Message, strings: list[FormatString], translator: Any, memories: list[Memory]
) -> list[Given]:
    def closeness(memory: Memory) -> float:
        match = memory.nearest(message.entry.source, translator.options.memory_threshold)
        return match.score if match else 0

    memory = max(memories, key=closeness) if len(memories) > 1 else next(iter(memories), None)
    drafts = message.drafts if translator.kind == "levenshtein" else [""] * len(strings)
    given = Given("", context=message.entry.context, is_stale=True, memory=memory)
    return [
        given._replace(
            source=string.readable(source),
            draft=string.readable(draft),
            has_directives=bool(string.directives),
        )
        for string, source, draft in zip(strings, message.sources, drafts, strict=True)
    ]


def _finish(message: Message, string: FormatString, memory: Memory | None, filled: Filled) -> bool:
    """Fills a message that the memory has for the same use. False if it has none."""
    ours = message.entry
    entry = memory and memory.exact(ours.source, ours.context, "".join(ours.plural), ours.place)
    if not memory or not entry or entry.context != ours.context:
        return False
    if entry.place not in ("", ours.place) and memory.is_disputed(ours.source):
        return False
    if ours.plural:
        is_the_same = (entry.source, entry.plural[:1]) == (ours.source, ours.plural)
        forms = po.paired_forms(entry, ours.serves, len(message.sources)) if is_the_same else [""]
    else:
        forms = [memory.verbatim(entry, ours.source) or ""]
    # Only a translator of a gettext catalogue knew that it is a format string.
    if not all(forms) or not (entry.serves or string.allows(forms[0])):
        return False
    try:
        message.fill(forms, None)
    except UnicodeEncodeError:
        return False
    filled.exact += 1
    match = Match(entry.source, entry.target, 1.0, entry.origin)
    filled.results += [Translation(ours.source, text, 0.0, 0, True, match=match) for text in forms]
    return True


def _fill_for_review(
    message: Message, strings: Sequence[FormatString], results: Sequence[Translation]
) -> str | None:
    """Returns the cause if the message has to stay as it is."""
    forms = []
    reasons = [reason for result in results for reason in result.review]
    for string, result in zip(strings, results, strict=True):
        stands = {Review.UNTRANSLATED, Review.WORDS_KEPT}.intersection(result.review)
        if stands and result.text.strip() == result.source:
            return stands.pop()
        forms.append(string.written(result.text))
        if not string.allows(forms[-1]):
            forms[-1] = string.written(without_numbers(result.text, result.source))
            reasons = [
                Review.GUESSED if reason == Review.NUMBERED else reason for reason in reasons
            ]
        if not string.allows(forms[-1]):
            return "its translation would break the format string"
    matches = (result.match for result in results if result.match)
    origins = [f"match {match.score:.2f} in {match.origin}" for match in matches]
    try:
        message.fill(forms, [*dict.fromkeys([*(origins or ["machine translation"]), *reasons])])
    except UnicodeEncodeError as error:
        return f"the file's charset has no {error.object[error.start]!r}; save the file as UTF-8"
    return None
