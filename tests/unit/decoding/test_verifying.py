"""The teacher verifies the lines that its student is unsure of."""

from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairseq_natlev.generators.base import Hypothesis, steps_between
from fairseq_natlev.generators.extensions.verifying import verify
from fairseq_natlev.symbols import EOS
from fairseq_natlev.text.rare_letters import with_gaps_filled


class Copier:
    """A teacher that copies its source, if it has read all of its own text so far."""

    start_token = EOS
    unknown_tokens = frozenset()
    limits = (99, 99)
    least_chance = 0

    def __init__(self, width, write=lambda source, done: [*source, EOS][min(done, len(source))]):
        self.lookahead = lambda lines: width
        self.write = write

    def begin(self, sources, states):
        self.rows = [SimpleNamespace(source=source, read=[]) for source in sources]
        return self

    def step(self, inputs, starts, guesses, margin):
        best = []
        for row, tokens, start in zip(self.rows, inputs, starts, strict=True):
            assert start <= len(row.read)
            row.read[start:] = tokens
            best.append([self.write(row.source, start + n) for n in range(len(tokens))])
        return [[(token, 0.0, -1.0) for token in row] for row in best]

    def keep(self, rows):
        self.rows = [self.rows[row] for row in rows]


def verified(teacher, sources, drafts, margin=0, limit=90):
    given = [Hypothesis(draft, [0.0], 0) for draft in drafts]
    nothing = [None] * len(sources)
    limits = [limit] * len(sources)
    return verify(teacher, sources, nothing, given, limits, margin, False)


TOKENS = st.lists(st.integers(4, 9), max_size=14)


@given(st.lists(st.tuples(TOKENS, TOKENS), min_size=1, max_size=5), st.integers(1, 5))
def test_at_margin_0_no_draft_changes_the_teachers_text(pairs, width):
    sources, drafts = zip(*pairs, strict=True)
    found = verified(Copier(width), sources, drafts)
    assert [own.tokens for own in found] == list(sources)
    assert all(len(own.token_scores) == len(own.tokens) + 1 >= own.iterations for own in found)


def test_a_good_draft_saves_passes_and_a_margin_keeps_its_tokens():
    source = list(range(10, 29))
    draft = [*source[:5], 4, *source[6:11], *source[12:]]
    assert [verified(Copier(5), [source], [own])[0].iterations for own in (source, draft, [])] == [
        4,
        7,
        20,
    ]
    assert verified(Copier(5), [source], [draft], margin=2)[0].tokens[:11] == draft[:11]


@pytest.mark.parametrize("period", [1, 2, 5])
def test_a_line_that_would_loop_ends(period):
    (found,) = verified(Copier(3, lambda _, done: 10 + done % period), [[4, 5]], [[]])
    assert (found.tokens, found.hit_length_limit) == (list(range(10, 10 + period)), True)
    (found,) = verified(Copier(3, lambda _, done: 10 + done), [[4, 5]], [[]], limit=7)
    assert (len(found.tokens), found.hit_length_limit) == (7, True)


def test_a_repeat_that_the_source_has_is_no_loop():
    source = [5, *[6, 7] * 9, 8, 9]
    (found,) = verified(Copier(3), [source], [[]])
    assert (found.tokens, found.hit_length_limit) == (source, False)


def test_a_line_that_ends_in_a_repeat_before_its_source_ends_is_marked():
    source = [5, *[6, 7] * 9, 8, 9, 10]
    early = Copier(3, lambda own, done: own[done] if done < 19 else EOS)
    assert verified(early, [source], [[]])[0].hit_length_limit


def test_a_letter_that_the_teacher_lacks_comes_from_the_source_or_the_word_list():
    def filled(text):
        return with_gaps_filled(text, "Mr Œhm", "œÀŒà", lambda w: w.lower() in ("à", "œuvre"))

    assert filled("\ufffd l'\ufffduvre de \ufffdhm") == "À l'œuvre de Œhm"
    assert filled("le \ufffdx") == "le \ufffdx"


@given(TOKENS, TOKENS)
def test_a_trace_shows_only_edits_that_were_made(draft, text):
    steps = steps_between(2, draft, text)
    marked = {step.action: sum(step.marks) for step in steps}
    assert all(marked.values())
    assert bool(steps) == (draft != text)
    assert len(draft) - marked.get("delete", 0) + marked.get("fill", 0) == len(text)
