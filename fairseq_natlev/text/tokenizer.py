"""The one interface to every way of cutting text into tokens."""

import itertools
from collections.abc import Iterable, Sequence

from ..symbols import in_one_word

Range = tuple[int, int]


class Tokenizer:
    """One language's way from a cleaned line to tokens and back."""

    lowercase = False
    reads_raw_text = False
    """False if the user tokenises."""
    respaces = False
    """Whether decoding chooses the spaces by rules of its own."""

    def encode(self, line: str) -> list[str]:
        return self.segment(self.tokenize(line))

    def readable(self, text: str) -> str:
        """The text with a plain letter for each one that the vocabulary lacks. Its length stays."""
        return text

    def unreadable(self, text: str) -> str:
        """The text's other characters that the vocabulary lacks."""
        return ""

    def tokenize(self, line: str) -> list[str]:
        """The words that subwords are learned from."""
        return (line.lower() if self.lowercase else line).split()

    def segment(self, words: Iterable[str]) -> list[str]:
        raise NotImplementedError

    def join(self, tokens: Sequence[str]) -> str:
        raise NotImplementedError

    def spelling(self, token: str) -> str:
        """The token's text, with a space on each side where its word is sure to end."""
        raise NotImplementedError

    def boundary(self, token: str) -> int:
        """How the token meets its neighbours, in the flags of `symbols`."""
        raise NotImplementedError

    def decode(self, tokens: Iterable[str], typed: Sequence[str] = (), draft: str = "") -> str:
        """The `typed` phrases, and the stretches kept from `draft`, come out as they were typed."""
        tokens = list(tokens)
        text = self.join(tokens)
        if not (typed or draft):
            return text
        kept = [found for phrase in typed for found in self._occurrences(phrase, tokens)]
        kept += self._kept_stretches(draft, tokens)
        if not kept:
            return text
        offsets = self.offsets(tokens, text)
        parts = []
        cursor = 0
        for (first, end), original in sorted(kept, key=lambda k: (k[0][0], -k[0][1])):
            start = offsets[first][0]
            stop = offsets[end - 1][1]
            if cursor <= start < stop:
                parts += [text[cursor:start], original]
                cursor = stop
        return "".join(parts) + text[cursor:]

    def offsets(self, tokens: Iterable[str], text: str) -> list[Range]:
        """Where each token stands in the text that it came from, or that it was decoded to."""
        if self.lowercase:
            text = "".join(character.lower()[0] for character in text)
        text = self.readable(text)
        offsets = []
        cursor = 0
        for token in tokens:
            letters = self.spelling(token).strip()
            start = text.find(letters, cursor, cursor + len(letters) + 20)
            if start < 0:  # normalised beyond recognition, or one byte of a character
                start = cursor
                letters = ""
            cursor = start + len(letters)
            offsets.append((start, cursor))
        return offsets

    def word_lengths(self, tokens: Sequence[str]) -> list[int]:
        """The tokens in each of the words that `tokenize` gave."""
        lengths: list[int] = []
        previous = " "
        for text in map(self.spelling, tokens):
            if previous.endswith(" ") or text.startswith(" "):
                lengths.append(0)
            lengths[-1] += 1
            previous = text.lstrip()
        return lengths

    def changes(self, tokens: Sequence[str], earlier: Sequence[str]) -> list[int]:
        """The places in `tokens` where a stretch of words that `earlier` lacks begins or ends."""
        from rapidfuzz.distance import Indel

        words = self._words(tokens)
        starts = list(itertools.accumulate(map(len, words), initial=0))
        places = set[int]()
        ours = 0
        theirs = 0
        for block in Indel.editops(words, self._words(earlier)).as_matching_blocks():
            if (ours, theirs) != (block.a, block.b):
                places |= {starts[ours], starts[block.a]}
            ours = block.a + block.size
            theirs = block.b + block.size
        return sorted(places)

    def _respells(self, phrase: str, tokens: Sequence[str]) -> bool:
        return self.respaces or self.join(tokens) != phrase

    def _is_edge(self, tokens: Sequence[str], place: int) -> bool:
        if not 0 < place < len(tokens):
            return True
        return not in_one_word(self.boundary(tokens[place - 1]), self.boundary(tokens[place]))

    def _occurrences(self, phrase: str, tokens: list[str]) -> list[tuple[Range, str]]:
        wanted = self.encode(phrase)
        if not wanted or not self._respells(phrase, wanted):
            return []
        return [
            ((start, start + len(wanted)), phrase)
            for start, token in enumerate(tokens)
            if token == wanted[0]
            and tokens[start : start + len(wanted)] == wanted
            and self._is_edge(tokens, start)
            and self._is_edge(tokens, start + len(wanted))
        ]

    def _kept_stretches(self, draft: str, tokens: list[str]) -> list[tuple[Range, str]]:
        drafted = self.encode(draft) if draft else []
        if not drafted or not self._respells(draft, drafted):
            return []
        from rapidfuzz.distance import Indel

        words = self._words(tokens)
        draft_words = self._words(drafted)
        starts, draft_starts = (
            list(itertools.accumulate(map(len, side), initial=0)) for side in (words, draft_words)
        )
        offsets = self.offsets(drafted, draft)
        stretches = []
        for block in Indel.editops(words, draft_words).as_matching_blocks()[:-1]:
            first = draft_starts[block.b]
            last = draft_starts[block.b + block.size] - 1
            place = (starts[block.a], starts[block.a + block.size])
            stretches.append((place, draft[offsets[first][0] : offsets[last][1]]))
        return stretches

    def _words(self, tokens: Sequence[str]) -> list[tuple[str, ...]]:
        edges = [place for place in range(len(tokens) + 1) if self._is_edge(tokens, place)]
        return [tuple(tokens[start:end]) for start, end in itertools.pairwise(edges)]
