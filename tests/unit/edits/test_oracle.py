import random
import threading
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support.oracle import HOLE, assert_minimal, assert_rebuilds, framed, sides

from fairseq_natlev.edits import MAX_LENGTH, oracle_actions
from fairseq_natlev.edits.operations import delete_tokens, insert_placeholders
from fairseq_natlev.edits.randomness import SentenceRandom, sample_classes
from fairseq_natlev.models.levenshtein import LevenshteinTransformer

lengths = st.integers(0, 12) | st.sampled_from([61, 62, 63, 64, 65, 66, 126, 127, 128, 129, 130])
tokens = st.sampled_from([st.just(4), st.integers(3, 6), st.integers(3, 2**62)])
sentences = st.tuples(lengths, tokens).flatmap(
    lambda shape: st.lists(shape[1], min_size=shape[0], max_size=shape[0])
)
batches = st.lists(st.tuples(sentences, sentences), min_size=1, max_size=4)


def drop_random_share(target, random):
    model = SimpleNamespace(cfg=SimpleNamespace(rollin_always_drop=False))
    return delete_tokens(target, LevenshteinTransformer.random_share(model, target, random))


@given(batches)
def test_cost_is_minimal(pairs):
    assert_minimal(pairs)


@given(batches)
def test_edits_rebuild_the_reference(pairs):
    assert_rebuilds(pairs)


@settings(max_examples=25)
@given(st.integers(0, 2**32), st.integers(129, 400), st.sampled_from([0, 0.05, 0.5]))
def test_long_pairs_of_rare_and_frequent_tokens(seed, length, frequent):
    rng = random.Random(seed)

    def token():
        return rng.randrange(4, 8 if rng.random() < frequent else 3000)

    reference = [token() for _ in range(length)]
    edited = [token() if rng.random() < 0.3 else kept for kept in reference]
    cut = rng.randrange(length)
    pairs = [(edited, reference), (edited[cut:] + edited[:cut], reference[: length - cut // 4])]
    assert_minimal(pairs)
    assert_rebuilds(pairs)


def test_labels_of_a_known_pair():
    actions = oracle_actions(framed([[5, 9, 6, 6]], pad=77), framed([[4, 5, 6, 7, 8]], pad=77), 77)
    assert actions.delete.tolist() == [[False, False, True, False, True, False]]
    assert actions.placeholders.tolist() == [[1, 0, 2, 0, 0]]
    assert actions.inserted.tolist() == [[False, True, False, False, True, True, False]]


def test_longest_pair_and_one_more():
    words = list(range(4, MAX_LENGTH + 2))
    pair = (words, words[100:] + words[:100])
    assert_rebuilds([pair])
    assert oracle_actions(*sides([pair])).delete.sum() == 100
    with pytest.raises(ValueError, match="limit is 4096"):
        oracle_actions(framed([[4]]), framed([[*words, 4]]))


def test_threads_and_strides_change_nothing():
    rng = random.Random(0)
    rows = [[rng.randrange(4, 20) for _ in range(rng.randrange(400))] for _ in range(400)]
    hypothesis = framed(rows[:200])
    reference = framed(rows[200:])
    expected = oracle_actions(hypothesis, reference)
    found = []

    def label():
        torch.set_num_threads(4)
        found.append(oracle_actions(hypothesis.T.contiguous().T, reference))
        torch.set_num_threads(1)

    callers = [threading.Thread(target=label) for _ in range(2)]
    [caller.start() for caller in callers]
    [caller.join() for caller in callers]
    assert [all(map(torch.equal, expected, actions)) for actions in found] == [True, True]


def test_empty_batch():
    nothing = torch.zeros(0, 5, dtype=torch.long)
    assert oracle_actions(nothing, nothing).placeholders.shape == (0, 4)


@pytest.mark.parametrize(
    ("hypothesis", "error", "message"),
    [
        ([[0, 2]], TypeError, "int64 tensor, not list"),
        (framed([[4]]).int(), TypeError, "int32"),
        (framed([[4]])[0], ValueError, "batch, length"),
        (framed([[4], [5]]), ValueError, "batch sizes differ"),
        (framed([[4]]).to("meta"), ValueError, "CPU or CUDA"),
        (torch.tensor([[1, 0, 4, 2]]), ValueError, "padding on the right"),
        (torch.tensor([[4, 5, 2]]), ValueError, "<s> ... </s>"),
        (torch.tensor([[1, 1]]), ValueError, "row 0"),
    ],
)
def test_bad_arguments(hypothesis, error, message):
    with pytest.raises(error, match=message):
        oracle_actions(hypothesis, framed([[4]]))


@given(batches, st.integers(1, 5))
def test_capped_gaps_keep_label_and_input_in_step(pairs, limit):
    model = SimpleNamespace(expert=oracle_actions, cfg=SimpleNamespace(max_insertions=limit))
    lesson = LevenshteinTransformer.insertion_labels(model, *sides(pairs))
    gapped = insert_placeholders(lesson.state, lesson.counts, HOLE)
    unfilled = lesson.completed.masked_fill(lesson.inserted, HOLE)
    assert torch.equal(gapped, unfilled[:, : gapped.shape[1]])
    assert lesson.counts.max() <= limit
    assert (lesson.capped_gaps > 0) == (not torch.equal(lesson.completed, sides(pairs)[1]))


def test_random_drop_covers_none_to_all_and_ignores_the_batch():
    target = framed([[4, 5, 6]] * 2000)
    ids = torch.arange(2000)
    dropped = drop_random_share(target, SentenceRandom.for_update(ids, 1, 7))
    assert all(420 < count < 580 for count in (dropped > 2).sum(1).bincount())
    wider = framed([[4, 5, 6]] * 9 + [[4] * 9])
    assert torch.equal(
        drop_random_share(wider, SentenceRandom.for_update(ids[50:60], 1, 7))[:9, :5],
        dropped[50:59],
    )
    assert not torch.equal(drop_random_share(target, SentenceRandom.for_update(ids, 1, 8)), dropped)


def test_samples_follow_the_distribution():
    chances = torch.tensor([0.0, 0.2, 0.0, 0.7, 0.1])
    uniforms = SentenceRandom(torch.tensor([3])).uniform("test", 20_000)
    shares = sample_classes(chances.log()[None], uniforms)[0].bincount() / 20_000
    assert torch.allclose(shares, chances, atol=0.01)
    assert shares[0] == shares[2] == 0
