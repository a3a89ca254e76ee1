"""What both tiers' test_protection.py share."""

import pytest
from hypothesis import strategies as st

from fairseq_natlev import Translator

words = st.sampled_from("the dog sees old cat king".split())


@pytest.fixture(scope="module", params=["levenshtein", "fertility"])
def translator(request, raw_models):
    return Translator.load(raw_models[request.param])


@pytest.fixture(scope="module", params=["sentencepiece", "bpe"])
def editor(request, raw_models, exported):
    model = (
        raw_models["levenshtein"] if request.param == "sentencepiece" else exported("levenshtein")
    )
    return Translator.load(model, protect=False, max_iter=0, keep_bias=0.0)
