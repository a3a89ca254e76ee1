"""The expert for whole words, and planted errors."""

import itertools

import torch
from hypothesis import given
from hypothesis import strategies as st
from rapidfuzz.distance import LCSseq

from fairseq_natlev.edits.operations import as_batch
from fairseq_natlev.generators.base import Request
from fairseq_natlev.generators.extensions.drafts import JOINED, STARTS_WORD, MarkedCanvas
from fairseq_natlev.models.extensions.rollins import PLANTING_DRAWS, with_errors
from fairseq_natlev.models.extensions.word_edits import Words, word_actions
from fairseq_natlev.symbols import JOINS_LEFT, JOINS_RIGHT

# As in BPE: tokens 4 and 5 are unfinished, and 6 and 7 end a word.
FLAGS = torch.tensor([0] * 4 + [JOINS_LEFT | JOINS_RIGHT] * 2 + [JOINS_LEFT] * 2)
words = st.tuples(st.lists(st.integers(4, 5), max_size=2), st.integers(6, 7))
sentences = st.lists(words.map(lambda word: (*word[0], word[1])), max_size=7)


def marked(sentence, marks):
    """Each word's one verdict."""
    marks = iter(marks[1:].tolist())
    verdicts = [{next(marks) for _ in word} for word in sentence]
    assert all(len(verdict) == 1 for verdict in verdicts)
    return [verdict.pop() for verdict in verdicts]


@given(sentences, sentences)
def test_it_keeps_a_longest_common_sequence_of_whole_words(draft, target):
    batches = (as_batch([[*itertools.chain(*side)]]) for side in (draft, target))
    actions = word_actions(*(Words.of(batch, FLAGS) for batch in batches))
    kept = [w for w, gone in zip(draft, marked(draft, actions.delete[0]), strict=True) if not gone]
    old = [w for w, new in zip(target, marked(target, actions.inserted[0]), strict=True) if not new]
    assert kept == old
    assert len(kept) == LCSseq.similarity([*map(str, draft)], [*map(str, target)])
    assert actions.placeholders.sum() == actions.inserted.sum()


def test_a_planted_error_drops_doubles_or_replaces_a_word():
    def planted(count, kind):
        return with_errors([[4], [5, 6]], [[7]], [count, 0.9, 0, kind, *[0] * PLANTING_DRAWS])

    assert planted(0, 0) == [4, 5, 6]
    assert [planted(0.35, kind) for kind in (0, 0.5, 0.9)] == [[4], [4, 5, 6, 5, 6], [4, 7]]


def test_the_chances_of_two_equal_words_add_up():
    marks = [0, STARTS_WORD, JOINED, STARTS_WORD, JOINED, 0]
    margins = [0, -0.3, -2, -0.3, -2, 0]
    canvas = MarkedCanvas(0, Request([4]), [0, 4, 6, 4, 6, 2], 9, None, marks=marks, words=None)
    canvas.add_up_doubled_words(margins)
    assert [margin > 1 for margin in margins[1:-1]] == [False, False, True, False]
