"""Counting the search's n-gram model and word list. Their size is bounded for any corpus."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..formats.binarized import Block
from ..formats.hashing import BUCKET_SIZE, extend, look_up_all, make_buckets, make_table
from ..formats.tables import Tables
from ..symbols import BOS, EOS, FIRST_WORD
from ..text.languages import is_letter, is_unspaced
from ..text.metrics import words_of
from ..text.tokenizer import Tokenizer

ORDER = 4
MOST_TOKENS = 12_000_000
MOST_NGRAMS = 1 << 21
MOST_WORDS = 500_000
_LONGEST_WORD = 48
_DISCOUNT = 0.8


def ngram_table(blocks: Iterable[Block], size: int, most: int = MOST_NGRAMS) -> NDArray[Any]:
    """Interpolated absolute discounting, stored with back-off weights. Rare n-grams go first."""
    tokens = np.concatenate([_framed(block) for block in blocks])
    unigrams = np.bincount(tokens, minlength=size) + 0.5
    unigrams[BOS] = 0.5
    hashes = [extend(np.zeros(size, np.uint64), np.arange(size))]
    chances = [unigrams / unigrams.sum()]
    frequencies = [np.full(size, np.inf)]
    backoffs = []
    # For each place, the number of the n-gram that ends there, or -1 if the sentence is too short.
    numbers = tokens.astype(np.int64)
    for order in range(2, ORDER + 1):
        places = 1 + np.flatnonzero((numbers[:-1] >= 0) & (tokens[1:] != BOS))
        keys = extend(hashes[-1][numbers[places]], tokens[places - order + 1])
        distinct, first, inverse, counts = np.unique(keys, True, True, True)
        contexts = numbers[places[first] - 1]
        shorter = numbers[places[first]]
        totals = np.bincount(contexts, counts, len(hashes[-1]))
        followers = np.bincount(contexts, minlength=len(totals))
        backoffs.append(np.where(totals > 0, _DISCOUNT * followers / np.maximum(totals, 1), 1))
        discounted = (counts - _DISCOUNT) / totals[contexts]
        chances.append(discounted + backoffs[-1][contexts] * chances[-1][shorter])
        hashes.append(distinct)
        frequencies.append(counts)
        numbers = np.full(len(tokens), -1)
        numbers[places] = inverse
    backoffs.append(np.ones(len(hashes[-1])))
    # Of equally frequent n-grams the shorter comes first, since a longer one is found through it.
    ranked = np.argsort(-np.concatenate(frequencies), kind="stable")
    # Where there is room, buckets are half empty, so that hardly any overflows.
    room = max(min(2 * len(ranked), most), 2 * size)
    hashed, chance, fallen = (np.concatenate(side)[ranked] for side in (hashes, chances, backoffs))
    return make_buckets(hashed, chance, fallen, math.ceil(room / BUCKET_SIZE))


def _framed(block: Block) -> NDArray[np.int32]:
    ends = block.lengths.cumsum()
    places = np.stack([ends - block.lengths, ends], 1).ravel()
    return np.insert(block.tokens, places, np.tile([BOS, EOS], len(ends)))


def word_table(lines: Iterable[str], raw: bool, most: int = MOST_WORDS) -> NDArray[Any]:
    """Every start of the most frequent words, with a 1 for a whole word."""
    counts: Counter[str] = Counter()
    for line in lines:
        counts.update(words_of(line.lower(), raw))
        if len(counts) > 4 * most:
            counts = Counter(dict(counts.most_common(2 * most)))
    words = [word for word, _ in counts.most_common(most) if len(word) <= _LONGEST_WORD]
    letters = np.array(words or [""], f"<U{_LONGEST_WORD + 1}").view(np.uint32)
    letters = letters.reshape(-1, _LONGEST_WORD + 1)
    hashes = np.zeros(len(letters), np.uint64)
    starts = []
    wholes = []
    for place in range(_LONGEST_WORD):
        alive = letters[:, place] > 0
        letters, hashes = letters[alive], extend(hashes[alive], letters[alive, place])
        starts.append(np.unique(hashes))
        wholes.append(hashes[letters[:, place + 1] == 0])
    keys = np.concatenate(starts)
    return make_table(keys, np.isin(keys, np.concatenate(wholes)))


def listed_words(tables: Tables) -> list[str]:
    """The words of a word list. It stores only hashes, so they are found again letter by letter."""
    latin = [ord(letter) for letter in map(chr, range(0x250)) if letter.islower()]
    alphabet = np.setdiff1d([*np.unique(tables["target_letters"]), *latin], [0])
    words = list[str]()
    starts = [""]
    hashes = np.zeros(1, np.uint64)
    for _ in range(_LONGEST_WORD):
        longer = list[str]()
        kept = []
        for letter in alphabet:
            extended = extend(hashes, np.full(1, letter))
            values = look_up_all(tables["words"], extended)
            found = np.flatnonzero(values >= 0)
            longer += [starts[row] + chr(letter) for row in found]
            words += [starts[row] + chr(letter) for row in found if values[row]]
            kept.append(extended[found])
        starts = longer
        hashes = np.concatenate(kept)
        if not starts:
            break
    return sorted(words)


def spelling_table(text: Tokenizer, symbols: Sequence[str]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Each token's letters end to end, with 0 for what ends a word, and where each token starts."""

    def codes(symbol: str) -> Iterator[int]:
        for character in text.spelling(symbol).lower():
            if text.reads_raw_text:
                yield ord(character) if is_letter(character) else 0
            else:
                yield 0 if character == " " or is_unspaced(character) else ord(character)

    spelled = [[0]] * FIRST_WORD + [list(codes(symbol)) for symbol in symbols[FIRST_WORD:]]
    letters = np.array([code for token in spelled for code in token], np.uint32)
    return letters, np.cumsum([0, *map(len, spelled)]).astype(np.uint32)
