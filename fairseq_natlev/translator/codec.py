"""From a sentence's text to a generator's request, and from a hypothesis back to text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from ..formats.model_folder import ModelFolder
from ..generators import Hypothesis, Request
from ..results import Step
from ..symbols import UNK
from ..text.rare_letters import UNKNOWN, with_gaps_filled

PLACEHOLDER = "[_]"
_WORD = re.compile(r"\w+(?:[.,:/-]\w+)*|[$%\xa3\xa5\u20a0-\u20bf]")  # or a number's unit


class Sentence(NamedTuple):
    source: str
    draft: str = ""
    terms: Sequence[str] = ()
    verbatim: Sequence[str] = ()
    """Phrases that keep their spaces if the model copies them."""
    whole_words: bool = True
    is_own_draft: bool = False
    matched: str = ""
    """The text that the draft was made from, for a model that reads what changed."""


@dataclass
class EncodedText:
    sentence: Sentence
    source_tokens: list[str]
    request: Request
    unknown: list[str] = field(default_factory=list)
    """The text of each negative id: -1 is the first."""


class Codec:
    def __init__(self, folder: ModelFolder) -> None:
        self._folder = folder
        self.source_text, self.target_text = folder.pipelines
        self.source_vocabulary, self.target_vocabulary = folder.vocabularies

    def encode(self, sentence: Sentence) -> EncodedText:
        source, draft, terms = sentence[:3]
        tokens = self.source_text.encode(source)
        request = Request(self.source_vocabulary.encode(tokens), is_own_draft=sentence.is_own_draft)
        if not (draft or terms):
            return EncodedText(sentence, tokens, request)
        known = self.target_vocabulary.ids
        unknown = dict[str, int]()

        def ids(pieces: list[str]) -> list[int]:
            return [known.get(t) or unknown.setdefault(t, -1 - len(unknown)) for t in pieces]

        draft_tokens = self.target_text.encode(draft)
        request.draft = ids(draft_tokens)
        if sentence.matched:
            matched = self.target_text.encode(sentence.matched)
            request.changes = self.target_text.changes(draft_tokens, matched)
        request.terms = [ids(self.target_text.encode(term)) for term in terms]
        request.unknown_boundaries = {i: self.target_text.boundary(t) for t, i in unknown.items()}
        if terms and unknown:
            request.unknown_as = self._rare_word
        if sentence.whole_words and draft:
            request.whole_words = True
            request.locked = self._shared_names(source, draft, draft_tokens)
        return EncodedText(sentence, tokens, request, list(unknown))

    @cached_property
    def _rare_word(self) -> int:
        """Models meet no <unk> in training, and stock LevT even takes it for a placeholder."""
        rows = self.target_vocabulary.rows
        text = self.target_text
        spelled = ((text.spelling(symbol), symbol) for symbol, count in rows[::-1] if count > 4)
        words = (symbol for word, symbol in spelled if " " in word and word.strip().isalpha())
        return self.target_vocabulary.ids.get(next(words, ""), UNK)

    def _shared_names(self, source: str, draft: str, tokens: list[str]) -> set[int]:
        """The draft's tokens in names and numbers that the source has too, and as often."""
        available = [_without_separators(word) for word in _WORD.findall(source)]
        places = []
        for match in _WORD.finditer(draft):
            word = _without_separators(match[0])
            if word in available and self._is_name(match[0], is_first=match.start() == 0):
                available.remove(word)
                places.append(match.span())
        offsets = enumerate(self.target_text.offsets(tokens, draft) if places else ())
        return {n for n, (start, end) in offsets if any(a < end and start < b for a, b in places)}

    def _is_name(self, word: str, is_first: bool) -> bool:
        if not word[0].isalpha():
            return True
        if any(map(str.isdecimal, word)) or (len(word) > 1 + is_first * 2 and word[0].isupper()):
            return True
        # Without capitals, a name shows by being rare enough to be cut into subwords.
        return (
            self.target_text.lowercase and len(word) > 3 and len(self.target_text.encode(word)) > 1
        )

    def spell(self, item: EncodedText, ids: Sequence[int]) -> list[str]:
        symbols = self.target_vocabulary.symbols
        return [
            item.unknown[-1 - i] if i < 0 else symbols[i] if i < len(symbols) else PLACEHOLDER
            for i in ids
        ]

    def decode(self, item: EncodedText, found: Hypothesis) -> str:
        source, draft, terms, verbatim = item.sentence[:4]
        if found.tokens and found.tokens == item.request.draft and not terms:
            return draft
        typed = [*terms, *verbatim]
        tokens = self.spell(item, found.tokens)
        if not (found.verified and UNK in found.tokens):
            return self.target_text.decode(tokens, typed, draft)
        gapped = [UNKNOWN if i == UNK else t for i, t in zip(found.tokens, tokens, strict=True)]
        text = self.target_text.decode(gapped, typed, "")
        tables = self._folder.tables
        is_word = tables.has_word if "words" in tables else lambda word: False
        return with_gaps_filled(text, source, self._teachers_gaps, is_word)

    @cached_property
    def _teachers_gaps(self) -> list[str]:
        """The letters that the teacher writes as <unk>, the most frequent first."""
        teacher = self._folder.manifest.teacher
        vocabulary = self.target_vocabulary
        counts = dict(vocabulary.rows)
        symbols = [vocabulary.symbols[n] for n in teacher.unknown_tokens] if teacher else []
        added = sorted((s for s in symbols if len(s) == 1), key=lambda letter: -counts[letter])
        latin = filter(str.isalpha, map(chr, range(0xC0, 0x180)))
        return added + [letter for letter in latin if letter not in vocabulary.ids]

    def steps(self, item: EncodedText, found: Hypothesis) -> tuple[Step, ...]:
        steps = []
        sources = self.source_vocabulary.symbols
        for iteration, action, ids, marks in found.steps:
            tokens = [sources[i] for i in ids] if action == "fertility" else self.spell(item, ids)
            steps.append(Step(iteration, action, tuple(tokens), tuple(marks)))
        return tuple(steps)

    def unknown_characters(self, item: EncodedText) -> int:
        if UNK not in item.request.source:
            return 0
        pairs = zip(item.source_tokens, item.request.source, strict=True)
        return sum(len(self.source_text.spelling(t).strip()) for t, i in pairs if i == UNK)


def _without_separators(word: str) -> str:
    return re.sub("[.,]", "", word) if word[0].isdecimal() else word
