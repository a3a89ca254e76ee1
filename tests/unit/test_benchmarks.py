"""The benchmarks and ablations run, and count what they say. Nothing here is timed."""

import gzip

from commands import lines_of, text_of
from sacrebleu import corpus_bleu

from benchmarks import editing, protection
from fairseq_natlev import Translator


def test_the_span_counts_tell_protection_from_none(raw_models):
    lines = lines_of(raw_models["levenshtein"].with_name("raw.en"))
    for protect, share in ((True, 100), (False, 0)):
        found = protection.measure(
            Translator.load(raw_models["fertility"], protect=protect), lines, lines, 5
        )
        assert found["intact_per_cent"]["URL"] == found["intact_per_cent"]["pair of tags"] == share


def test_the_term_rows_give_the_model_its_references_longest_words(raw_models, tmp_path):
    model = raw_models["levenshtein"]
    lines = lines_of(model.with_name("raw.en"))
    own = Translator.load(model).translate(lines)
    references = [line.rsplit(" ", 1)[0] + " Donaudampfschiffkapitän." for line in own]
    (tmp_path / "europarl").mkdir()
    for side, text in (("en", lines), ("fr", references)):
        (tmp_path / f"europarl/test.{side}.gz").write_bytes(gzip.compress(text_of(text).encode()))
    given = Translator.load(model).translate(
        lines, terms=[["Donaudampfschiffkapitän"]] * len(lines)
    )
    rows = editing.terms(tmp_path, model)
    assert given != own
    for row, found in (("0 terms", own), ("1 terms", given)):
        assert rows[row] == round(corpus_bleu(found, [references]).score, 2)
    assert rows["0 terms"] != rows["1 terms"]
