"""What both tiers' test_bpe.py share."""

from collections import Counter

import pytest

from fairseq_natlev.text.bpe import ESCAPE, Segmenter, learn_merges

PARTS = [
    "a",
    "b",
    "ab",
    "ü",
    "語",
    "@",
    "@@",
    "<s>",
    "</s>",
    "<unk>",
    "<pad>",
    "|||",
    "</w>",
    ESCAPE,
]
MERGES = learn_merges(Counter(dict.fromkeys([*PARTS, "abab", "aaa", "üab", "a@@"], 9)), 99)


@pytest.fixture(scope="module")
def both():
    pytest.importorskip("fastBPE")
    return Segmenter(MERGES, "fastBPE"), Segmenter(MERGES, "subword-nmt")
