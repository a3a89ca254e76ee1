"""The search over each position's best pieces, on tables that are small enough to reason about."""

import itertools
import math

import numpy as np
import pytest
from commands import ROOT
from hypothesis import given
from hypothesis import strategies as st

from fairseq_natlev import NatlevError, Translator
from fairseq_natlev.backends.base import Backend, Choices, Restrictions
from fairseq_natlev.backends.torch import top_k_on_device
from fairseq_natlev.batches import log_softmax
from fairseq_natlev.corpus import ngrams
from fairseq_natlev.formats.binarized import Block
from fairseq_natlev.formats.hashing import BACKOFF_BITS, BACKOFF_STEP, COST_STEP, hash_of, look_up
from fairseq_natlev.formats.model_folder import ModelFolder
from fairseq_natlev.formats.tables import Tables
from fairseq_natlev.generators import WordBoundaries
from fairseq_natlev.generators.extensions.ngram_search import NgramSearch
from fairseq_natlev.options import DecodingOptions
from fairseq_natlev.symbols import CONTROL_SYMBOLS

SYMBOLS = [*CONTROL_SYMBOLS, *"▁le ▁la ▁mai son ▁chat ton ▁Ni ce ▁ 0 chat ▁rouge 書 本".split()]
TRAINING = ["▁la ▁mai son", "▁le ▁chat", "▁la ▁mai son ▁rouge"] * 3


def block(sentences):
    return Block(
        np.array([*itertools.chain(*sentences)], np.int32),
        np.array([*map(len, sentences)], np.int32),
    )


def ids(text):
    return [SYMBOLS.index(piece) for piece in text.split()]


def text_of(chosen, is_kept):
    return " ".join(SYMBOLS[token] for token in itertools.compress(chosen.classes[:, 0], is_kept))


@pytest.fixture(scope="module")
def tables(raw_models):
    text = ModelFolder(raw_models["fertility"]).pipelines[1]
    tables = Tables(
        ngrams=ngrams.ngram_table([block([*map(ids, TRAINING)])], len(SYMBOLS)),
        words=ngrams.word_table(["La maison rouge, le chat"], raw=True),
        joints=WordBoundaries.of(text, SYMBOLS).flags,
    )
    for side in ("source", "target"):
        tables[f"{side}_letters"], tables[f"{side}_starts"] = ngrams.spelling_table(text, SYMBOLS)
    return tables


@pytest.fixture
def search(tables):
    def run(slots, source="▁le", **options):
        """A slot is `best`, or `best|second` with the second 0.5 behind. With `!` it stays."""
        choices = [[*ids(slot.strip("!").replace("|", " ")), 3][:2] for slot in slots.split()]
        scores = np.array(
            [[0, -0.5 if "|" in slot else -np.inf] for slot in slots.split()], np.float32
        )
        required = np.array([slot.endswith("!") for slot in slots.split()])
        searcher = NgramSearch(tables, DecodingOptions(**options))
        options = Choices(np.array(choices, np.int32), scores)
        return text_of(*searcher([ids(source)], [len(choices)], options, required=required))

    return run


def test_pieces_are_chosen_to_fit_together(search):
    assert search("▁le|▁la ▁mai ton|son") == "▁la ▁mai son"
    assert search("▁le|▁la ▁mai ton|son", search_weight=0, unknown_word_penalty=0) == "▁le ▁mai ton"
    assert search("▁la! ▁chat|▁mai son!") == "▁la ▁mai son"


def test_repeats_merge_but_digits_and_required_slots_stay(search):
    assert search("▁la ▁la ▁mai son son") == "▁la ▁mai son"
    assert search("▁ 0 0 0") == "▁ 0 0 0"
    assert search("▁la! ▁la!") == "▁la ▁la"


def test_a_run_is_no_longer_than_two_or_the_sources(search):
    plain = {"search_weight": 0, "unknown_word_penalty": 0}
    assert search("本 " * 8, **plain) == "本 本"
    assert search("本 " * 8, source="▁le 書 書 書", **plain) == "本 本 本"


def test_with_blanks_a_text_scores_all_the_ways_to_write_it(tables):
    searcher = NgramSearch(tables, DecodingOptions(search_weight=0, unknown_word_penalty=0))

    def text(*slots):
        tokens = np.array([ids(" ".join(slot)) for slot in slots], np.int32)
        scores = np.log([[*slot.values()] for slot in slots], dtype=np.float32)
        return text_of(*searcher([[4]], [len(slots)], Choices(tokens, scores), has_blanks=True))

    unsure = {"<unk>": 0.6, "▁le": 0.4}
    zero = {"0": 0.99, "<unk>": 0.01}
    blank = {"<unk>": 0.99, "0": 0.01}
    assert text(unsure, zero) == "0"
    assert text(unsure, unsure, zero) == "▁le 0"  # 0.64, though blanks are the likeliest path
    assert text(zero, zero, blank, zero) == "0 0"


def test_names_compounds_and_unspaced_scripts_stay_possible(search):
    assert search("▁Ni|▁le ce|▁chat") == "▁le ▁chat"
    assert search("▁Ni|▁le ce|▁chat", source="▁Ni ce", search_weight=0) == "▁Ni ce"
    assert search("▁mai! son! ton|chat", search_weight=0, unknown_word_penalty=4) == "▁mai son chat"
    assert search("書|▁le 本|▁chat", search_weight=0) == "書 本"


@given(
    st.lists(st.lists(st.integers(3, 7), max_size=6), min_size=1, max_size=12),
    st.lists(st.integers(3, 7), max_size=3),
)
def test_the_ngram_model_sums_to_one_after_any_context(sentences, context):
    table = ngrams.ngram_table([block(sentences)], 8)

    def value(tokens):
        key = hash_of(tokens[::-1])
        bucket = table[(key >> 32) * len(table) >> 32]
        return int(bucket["values"][bucket["checks"] == key % (1 << 16)].sum())

    def cost(before, token):
        if found := value([*before, token]):
            return ((found >> BACKOFF_BITS) - 1) * COST_STEP
        return value(before) % (1 << BACKOFF_BITS) * BACKOFF_STEP + cost(before[1:], token)

    total = sum(math.exp(-cost(context, token)) for token in range(8))
    assert total == pytest.approx(1, abs=COST_STEP / 2 + BACKOFF_STEP)


def test_a_narrow_beam_gives_up_a_text_that_would_have_won(search):
    slots = "▁le|▁Ni ce!"
    assert search(slots, source="▁Ni ce", search_weight=0, search_beam=1) == "▁le ce"
    assert search(slots, source="▁Ni ce", search_weight=0, search_beam=2) == "▁Ni ce"


def test_the_tables_are_bounded():
    random = np.random.default_rng(0)
    table = ngrams.ngram_table([block(random.integers(4, 50, (2000, 9)).tolist())], 50, most=320)
    assert np.count_nonzero(table["values"]) == table["values"].size == 320
    words = ngrams.word_table(["often"] * 9 + [f"rare{n}" for n in range(999)], raw=False, most=2)
    assert len(words) < 30
    assert [look_up(words, hash_of(map(ord, word))) for word in ("often", "oft", "x")] == [
        1,
        0,
        None,
    ]


@pytest.mark.parametrize("count", [1, 8])
def test_the_best_classes_natively_and_as_a_gpu_finds_them(count):
    import torch

    random = np.random.default_rng(0)
    logits = random.normal(0, 5, (30, 203)).astype(np.float32)
    logits[:5, 0] = 30
    limits = Restrictions(20.0, *(random.integers(0, 4, n, np.uint8) for n in logits.shape))
    expected = log_softmax(logits) - np.eye(1, 203) * 20
    expected[(limits.bans[:, None] & limits.boundaries) != 0] = -np.inf
    for classes, scores in (
        Backend().top_k(logits, count, limits),
        top_k_on_device(torch.tensor(logits), count, limits),
    ):
        assert classes.tolist() == (-expected).argsort(1)[:, :count].tolist()
        assert np.allclose(scores, np.take_along_axis(expected, classes, 1), atol=1e-4)


@given(st.integers(0, 999), st.integers(8, 90), st.sampled_from([0.0, 20.0]))
def test_a_margin_loses_only_classes_that_are_far_behind(seed, classes, penalty):
    logits = np.random.default_rng(seed).normal(0, 4, (5, classes)).astype(np.float32)
    logits[0, 0] = 15
    every, near = (Backend().top_k(logits, 8, Restrictions(penalty, margin=m)) for m in (np.inf, 5))
    wanted = every.scores > every.scores[:, :1] - 5
    assert near.classes[wanted].tolist() == every.classes[wanted].tolist()
    assert (near.scores <= every.scores).all()


def test_it_mends_a_weak_models_words_and_needs_its_tables(raw_models, kind):
    model = ROOT / f"tests/frozen/v2/{kind}-model"
    lines = (model.parent / "input.en").read_text().splitlines()
    known = ModelFolder(model).tables
    unknown = []
    for search in (False, True):
        found = Translator.load(model, search=search, eos_penalty=4).translate(lines)
        unknown.append(sum(not known.has_word(word) for line in found for word in line.split()))
    assert unknown[1] < unknown[0] / 2
    with pytest.raises(NatlevError, match="--target-text"):
        Translator.load(model.parents[1] / f"v1/{kind}-model", search=True)
