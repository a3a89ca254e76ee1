"""Filling in a PO, POT or XLIFF file."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from ..bilingual import po, xliff
from ..bilingual.catalogue import Catalogue, Message
from ..bilingual.entries import CATALOGUES, PO, Reading, ending_of
from ..errors import NatlevError
from ..localization.checking import without_numbers
from ..results import Match, Review, Translation
from ..text.reader import clean
from .segments import Given

if TYPE_CHECKING:
    from .translator import Translator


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
    results: list[Translation] = field(default_factory=list)
    """One for each form that was filled."""


def fill(
    translator: "Translator", path: Path, encoding: str | None, batch_size: int, steps: bool
) -> tuple[str, Filled]:
    """Returns the filled file's text."""
    if ending_of(path) not in CATALOGUES:
        raise NatlevError(f"{path}: expected a name that ends with one of {', '.join(CATALOGUES)}")
    kind = po.PoCatalogue if ending_of(path) in PO else xliff.XliffCatalogue
    catalogue: Catalogue = kind(Reading(path, translator.folder.languages, encoding))
    filled = Filled(catalogue.left_alone)
    rest = [message for message in catalogue.messages if not _finish(message, translator, filled)]
    is_editor = translator.kind == "levenshtein"
    given = [
        Given(source, draft if is_editor else "", context=message.context, is_stale=True)
        for message in rest
        for source, draft in zip(message.sources, message.drafts, strict=True)
    ]
    results = iter(translator.translate_given(given, batch_size, steps, show_progress=True))
    for message in rest:
        own = [next(results) for _ in message.sources]
        if any(result.too_long for result in own):
            filled.failed.append(message.line)
            continue
        forms = [result.text for result in own]
        if not message.can_number_arguments:
            forms = list(map(without_numbers, forms, message.sources))
        is_reordered = forms != [result.text for result in own]
        message.fill(forms, _comments(own, is_reordered))
        filled.for_review += 1
        filled.results += own
    return catalogue.as_text(), filled


def _finish(message: Message, translator: "Translator", filled: Filled) -> bool:
    """Fills a message that the memory has in the same context. False if it has none."""
    singular, *plural = message.key
    memory = translator.memory
    entry = memory.exact(singular, message.context, "".join(plural)) if memory else None
    if memory is None or entry is None or entry.context != message.context:
        return False
    forms: Sequence[str | None] = [memory.verbatim(entry, singular)]
    if plural:
        forms = entry.plural[1:] if (entry.source, *entry.plural[:1]) == message.key else []
    texts = list(filter(None, forms))
    if not len(texts) == len(forms) == len(message.sources):
        return False
    message.fill(texts, None)
    filled.exact += 1
    match = Match(entry.source, entry.target, 1.0)
    filled.results += [Translation(singular, text, 0.0, 0, True, match=match) for text in texts]
    return True


def _comments(results: Sequence[Translation], is_reordered: bool) -> list[str]:
    matches = (result.match for result in results if result.match)
    comments = [f"match {match.score:.2f}: {clean(match.source)}" for match in matches]
    reasons = [reason for result in results for reason in result.review]
    if is_reordered:
        reasons = [Review.GUESSED if reason == Review.NUMBERED else reason for reason in reasons]
    return [*dict.fromkeys([*(comments or ["machine translation"]), *reasons])]
