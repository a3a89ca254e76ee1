"""Post-edits, and the editor that reads a draft in one pass."""

import itertools
import re
import shutil
from unittest import mock

import numpy as np
import pytest
from commands import ROOT
from hypothesis import given
from hypothesis import strategies as st
from rapidfuzz.distance import Indel

from fairseq_natlev import NatlevError, Translator
from fairseq_natlev.backends.base import Backend
from fairseq_natlev.distillation.distill import DistillSettings, distill
from fairseq_natlev.distillation.teachers import TeacherOptions
from fairseq_natlev.evidence import classes_ahead, repeats
from fairseq_natlev.formats.data_folder import DataFolder
from fairseq_natlev.formats.manifests import ModelInfo
from fairseq_natlev.generators import Request, WordBoundaries, make_generator
from fairseq_natlev.generators.extensions.one_pass import OnePassHeads, Proposal
from fairseq_natlev.options import GeneratorOptions
from fairseq_natlev.symbols import ATTACHES, BOS, EOS, JOINS_LEFT, JOINS_RIGHT, PAD

# An even token begins a word, and an odd one goes on with it.
BOUNDARIES = WordBoundaries(40, lambda t: JOINS_RIGHT | (JOINS_LEFT | ATTACHES) * (t % 2))
WORDS = [(4,), (6, 7), (8, 9, 11), (6, 13, 15, 17), (10, 7), (12,)]
SENTENCES = st.lists(st.sampled_from(WORDS), min_size=1, max_size=7)


def wanting_the_source(heads, encoding, rows, sequences, are_own):
    """The proposals of heads and a reader that always want the source itself."""
    for row, tokens in zip(rows, sequences, strict=True):
        wanted = [BOS, *encoding[row], EOS]
        fills = [PAD] * len(tokens)
        logits = np.tile(np.float32([1, -1, 1, -1]), (len(tokens), 1))
        blocks = Indel.editops(tokens, wanted).as_matching_blocks()
        for (a, b, size), (next_a, next_b, _) in itertools.pairwise(blocks):
            logits[a + size : next_a, :2] *= -1
            if b + size < next_b:
                logits[a + size - 1, 2:] *= -1
                fills[a + size - 1] = wanted[b + size]
        yield Proposal(logits[:, :2], logits[:-1, 2:], fills, [0.0] * len(tokens))


def edited(draft, wanted, max_iter, is_own_draft=True, **request):
    backend = Backend()
    sizes = ("levenshtein", 40, 99, 99, False, {})
    backend.info = ModelInfo(*sizes, max_insertions=1, edits_in_one_pass=True)
    backend.encode = list
    generator = make_generator([backend], GeneratorOptions(max_iter=max_iter), BOUNDARIES)
    request = Request(wanted, draft, is_own_draft=is_own_draft, **request)
    with mock.patch.object(OnePassHeads, "propose", wanting_the_source):
        return generator.generate([request], trace=True)[0][0]


def joined(words):
    return [token for word in words for token in word]


@given(SENTENCES, SENTENCES, st.integers(0, 3))
def test_no_limit_on_iterations_leaves_a_broken_word(draft, wanted, max_iter):
    found = edited(joined(draft), joined(wanted), max_iter)
    assert set(map(tuple, BOUNDARIES.words(found.tokens))) <= {*draft, *wanted}
    assert len(found.token_scores) == len(found.tokens) + 1
    assert edited(joined(draft), joined(wanted), 30).tokens == joined(wanted)


def test_a_finished_edit_stays_beside_one_that_is_undone():
    draft = [4, 4, 12, 12, 10, 7, 12]
    wanted = [4, 12, 12, 6, 13, 15, 17, 12]
    found = edited(draft, wanted, 1)
    assert (found.tokens, found.converged) == ([4, 12, 12, 10, 7, 12], True)
    assert found.steps[-1].tokens == found.tokens
    assert not edited(draft, wanted, 1, is_own_draft=False).converged
    assert edited(draft, wanted, 3).tokens == wanted


def test_a_term_stays_whole_whatever_the_heads_want():
    found = edited([4, 6, 7, 12], [4, 6, 7, 9, 10, 7], 9, terms=[[6, 7]])
    assert (6, 7) in map(tuple, BOUNDARIES.words(found.tokens))


def test_the_evidence_stays_within_each_sequence():
    assert (classes_ahead([[BOS, 4, EOS], [BOS, 5, 6, EOS]])[[0, 1, 3], :3] + 3).tolist() == [
        [4, 3, 3],
        [3, 3, 3],
        [5, 6, 3],
    ]
    first, second = repeats([4, 5, 6, 5, 6, 7, 5, 8, 8]).T
    assert (first.nonzero()[0].tolist(), second.nonzero()[0].tolist()) == ([1, 2, 7], [3, 4, 8])


@pytest.fixture(scope="module")
def frozen(tmp_path_factory):
    """The same two recipes' post-edits and editor, after 250 updates."""
    folder = tmp_path_factory.mktemp("one pass")
    shutil.unpack_archive(ROOT / "tests/frozen/v4/one-pass.tar.xz", folder)
    return folder


@pytest.mark.parametrize("runtime", [{"int8": True}, {"int8": False}, {"backend": "torch"}])
def test_a_frozen_editor_mends_doubled_words_and_keeps_terms_and_tags(frozen, runtime):
    editor = Translator.load(frozen / "model", verify="never", **runtime)
    sources = ["the mouse hears the child .", "the chicken does not see the dogs ."]
    right = ["die maus hört das kind .", "das huhn sieht die hunde nicht ."]
    doubled = ["die maus maus hört das kind .", "das das huhn sieht die hunde nicht ."]
    assert editor.translate(sources * 2, doubled + right) == right * 2
    assert "zebra" in editor.translate(sources[:1], terms=[["zebra"]])[0].split()
    assert re.search("<b>.*</b>", editor.translate(["the <b>dog</b> sleeps ."])[0])
    with pytest.raises(NatlevError, match="whole draft"):
        editor.with_options(from_nothing=True).translate(sources)


def test_frozen_post_edits_have_a_draft_for_each_pair(frozen):
    data = DataFolder(frozen / "post-edits")
    assert [len(side) for side in data.read("train", "de", data.manifest.draft_lang)] == [427, 427]


def test_post_editing_needs_a_student_and_data_without_drafts(frozen, tmp_path):
    data = DataFolder(frozen / "post-edits")
    settings = DistillSettings(tmp_path, tmp_path / "new", TeacherOptions(), post_edit=True)
    with pytest.raises(NatlevError, match="no drafts"):
        distill(data, settings)
    data.manifest.draft_lang = None
    with pytest.raises(NatlevError, match="exported student"):
        distill(data, settings)
