"""From a caller's text to the segments that a model reads."""

from collections import Counter
from functools import cached_property
from typing import TYPE_CHECKING

from ..formats.folder import Folder
from ..generators import Generator
from ..options import DecodingOptions
from ..results import Match, Review, Translation
from ..text.languages import has_a_letter, script_of_letter, upper_first
from ..text.reader import MAX_LINE_CHARACTERS, clean
from .finishing import Finisher, holds_words
from .glossary import Glossary
from .markup import with_plain_entities
from .masking import Masked, Masker, take_accelerator
from .output import even_links
from .segments import Given, Line, Segment, prior_of, settled
from .spans import find_spans, outside_spans
from .splitting import Layout, split_clauses, split_layout, split_sentences
from .tags import untagged

if TYPE_CHECKING:
    from .memory import Memory

_MOST_SPANS = 2000
_MOST_IN_A_SENTENCE = 200
# Models meet few longer sentences in training, and leave out much of one.
_MOST_TOKENS = 128
# No model has read it. Chosen on valid, between text that repeats itself and text that does not.
_DOUBT_OF_A_REPAIR = 3
# A script with a smaller share of the training tokens counts as unseen.
_SEEN = 1e-4


class Segmenter:
    def __init__(
        self,
        folder: Folder,
        generator: Generator,
        options: DecodingOptions,
        masker: Masker,
        finisher: Finisher,
        glossary: Glossary | None,
        memory: "Memory | None",
    ) -> None:
        self._languages = folder.languages
        self._text = folder.pipelines[0]
        self._vocabulary = folder.vocabularies[0]
        self._options = options
        self._source_limit = generator.source_limit
        self._has_editor = generator.backend.info.kind == "levenshtein"
        self._masker = masker
        self._finisher = finisher
        self._glossary = glossary
        self._memory = memory
        self._protects = bool(self._options.protect or masker.patterns)

    def line(self, given: Given) -> Line:
        source, draft, terms = given[:3]
        if max(len(source), len(draft), sum(map(len, terms))) > MAX_LINE_CHARACTERS:
            return Line("", is_too_long=True)
        line = Line(clean(source))
        terms = [*filter(None, map(clean, terms))]
        draft = draft if clean(draft) else ""
        given = given._replace(terms=terms, memory=given.memory or self._memory)
        if exact := None if terms or (draft and not given.is_stale) else self._exact(given):
            return Line(line.source, [[exact]], ["", ""])
        if self._protects and len(source) > _MOST_SPANS and self._has_too_many_spans(source):
            return Line(line.source, is_too_long=True)
        (blocks, line.glue), drafts = self._layout(source, draft, is_whole=bool(terms))
        pairs = zip(blocks, drafts.blocks, strict=True)
        line.blocks = [self._block(given._replace(source=b, draft=text)) for b, text in pairs]
        if draft and blocks and not given.is_stale:
            line.glue = drafts.glue
        line.is_too_long = any(len(s.source.spans) > _MOST_IN_A_SENTENCE for s in line.segments)
        return line

    def _has_too_many_spans(self, source: str) -> bool:
        return len(find_spans(source, self._masker.patterns)) > _MOST_SPANS

    def _exact(self, given: Given) -> Segment | None:
        if given.memory is None:
            return None
        entry = given.memory.exact(given.source, given.context)
        text = given.memory.verbatim(entry, given.source) if entry else None
        if entry is None or not text:
            return None
        return settled(clean(given.source), text, Match(*entry[:2], 1.0, entry.origin))

    def _layout(self, source: str, draft: str, is_whole: bool) -> tuple[Layout, Layout]:
        """A text stays whole if its draft has another number of blocks."""
        ours = split_layout(source, self._protects, self._masker.patterns)
        if not ours.blocks or not (draft or is_whole):
            return ours, Layout([""] * len(ours.blocks), [])
        theirs = split_layout(draft, self._protects, self._masker.patterns)
        if len(ours.blocks) == len(theirs.blocks) and not is_whole:
            return ours, theirs
        return _whole(source), _whole(draft)

    def _block(self, given: Given) -> list[Segment]:
        source = clean(given.source)
        draft = given.draft
        terms = given.terms
        if not draft and (matched := self._matched(given)):
            return [matched]
        sentences = [source]
        if self._options.split_sentences and not terms:
            sentences = split_sentences(source, self._languages[0], self._masker.patterns)
        if draft or terms:
            pairs = self._with_drafts(source, sentences, draft)
            return [self._segment(given, *pair) for pair in pairs]
        segments: list[Segment] = []
        for sentence in sentences:
            clauses = split_clauses(sentence, self._fits, self._masker.patterns)
            segments += [self._segment(given, clause) for clause in clauses]
            segments[-1].is_a_clause = len(clauses) > 1
        return segments

    def _with_drafts(self, source: str, sentences: list[str], draft: str) -> list[tuple[str, str]]:
        """A block stays whole if its draft has another number of sentences."""
        if len(sentences) > 1:
            drafts = split_sentences(draft, self._languages[1], self._masker.patterns)
            if len(drafts) == len(sentences) and " ".join(drafts) == draft:
                return list(zip(sentences, drafts, strict=True))
        return [(source, draft)]

    def _fits(self, sentence: str) -> bool:
        limit = self._source_limit
        if self._options.split_sentences:
            limit = min(limit, _MOST_TOKENS)
        # Counting tokens takes time, and few sentences come near the limit.
        if len(sentence.encode()) < min(2 * limit, self._source_limit):
            return True
        text = self._masker.mask(sentence).text if self._protects else sentence
        return len(self._text.encode(text)) <= limit

    def _segment(self, given: Given, source: str, draft: str = "") -> Segment:
        terms = given.terms
        segment = Segment(source, Masked(source), Masked(clean(draft)), terms)
        segment.users_draft = "" if given.is_stale else draft
        if not (draft or terms or self._text.lowercase) and (quiet := _quieted(source)):
            segment.source.text = quiet
            segment.is_shouted = True
        if self._protects or given.has_directives or (draft and given.is_stale):
            if not draft:
                segment.source.text, segment.accelerator = take_accelerator(segment.source.text)
            self._mask(segment)
        if not terms and not has_a_letter(segment.source.words) and self._protects:
            review = [Review.WORDS_KEPT] * holds_words(segment.source.parts)
            return settled(source, segment.users_draft or source, None, *review)
        if self._glossary is not None:
            segment.hits = self._glossary.find(segment.source.text)
        return segment

    def _mask(self, segment: Segment) -> None:
        text = self._without_entities(segment.source.text, segment)
        unreadable = self._text.unreadable(text) + self._in_unseen_scripts(text)
        segment.source = self._masker.mask(text, unreadable)
        if segment.draft.text:
            draft = self._without_entities(segment.draft.text, segment)
            segment.draft = self._masker.mask(draft, unreadable, segment.source)
        if segment.match is not None:
            target = self._without_entities(untagged(segment.match.target), segment)
            segment.matched = self._masker.mask(target, unreadable, segment.source).text

    def _without_entities(self, text: str, segment: Segment) -> str:
        if "&" not in text:
            return text
        text, typed = with_plain_entities(text, find_spans(text, self._masker.patterns))
        segment.entities |= typed
        return text

    def _in_unseen_scripts(self, text: str) -> str:
        """A vocabulary may spell a script that training never showed, but a model drops it."""
        letters = set() if text.isascii() else set(filter(str.isalpha, text))
        return "".join(c for c in letters if script_of_letter(c) not in self._scripts)

    @cached_property
    def _scripts(self) -> set[str]:
        counts = Counter[str]()
        for symbol, count in self._vocabulary.rows:
            counts[script_of_letter(symbol[-1]) if symbol[-1].isalpha() else ""] += count
        return {name for name, count in counts.items() if count >= _SEEN * counts.total()}

    def _matched(self, given: Given) -> Segment | None:
        """A segment that starts from the memory, if that has a match that is of use."""
        memory = given.memory
        source = clean(given.source)
        terms = given.terms
        if memory is None:
            return None
        if not terms and (exact := self._exact(given)):
            return exact
        match = memory.nearest(source, self._options.memory_threshold)
        if match is None or not self._fits(source):
            return None
        if not (repaired := memory.repaired(match, source)).is_safe:
            return None
        segment = Segment(source, Masked(source), Masked(repaired.text), terms)
        segment.match = match
        segment.repaired = repaired
        self._mask(segment)
        if self._glossary is not None:
            segment.hits = self._glossary.find(segment.source.text)
        if self._has_editor:
            # An editor often overlooks a change that the repair has left no trace of.
            is_unrepaired = not repaired.is_complete and repaired.text == untagged(match.target)
            if self._options.also_afresh or is_unrepaired:
                segment.afresh = self._segment(given, source)
            return segment
        # With no editor the repair is the result, so it must lack nothing.
        text = segment.draft.text
        has_the_terms = all(hit.targets[0].casefold() in text.casefold() for hit in segment.hits)
        if not (repaired.is_complete and has_the_terms):
            return None
        # A model that is sure of its own translation does better than a repair.
        segment.afresh = None if repaired.only_copies else self._segment(given, source)
        found = Translation(source, text, _DOUBT_OF_A_REPAIR * prior_of(match), 0, True)
        links = even_links(text, segment.source.text)
        segment.results = [self._finisher.finish(segment, found, lambda: links)]
        return segment


def _whole(text: str) -> Layout:
    before, _, after = text.partition(text.strip()) if text else ("", "", "")
    return Layout([text.strip()], [before, after])


def _quieted(sentence: str) -> str | None:
    """A sentence of several words in capitals, in ordinary case. None for any other."""
    if sum(word.isupper() for word in sentence.split(maxsplit=6)[:6]) < 3:
        return None
    if outside_spans(sentence, str.upper) != sentence:
        return None
    return upper_first(outside_spans(sentence, str.lower))
