"""Matches: finding them, repairing them, and what each kind of model makes of them."""

from dataclasses import replace

import pytest
from commands import write
from hypothesis import given
from hypothesis import strategies as st
from rapidfuzz.distance import Levenshtein

from fairseq_natlev import Review, Translator
from fairseq_natlev.localization.files.entries import Entry
from fairseq_natlev.localization.memory import Memory

sentences = st.lists(st.sampled_from("abcdefg"), min_size=1, max_size=7).map(" ".join)


@given(
    st.lists(sentences, min_size=1, max_size=150),
    sentences,
    st.sampled_from([0.1, 0.5, 0.8]),
    st.booleans(),
)
def test_the_lookup_finds_what_a_full_scan_does(sources, query, threshold, other):
    match = Memory((source, source.upper()) for source in sources).nearest(query, threshold, other)
    scores = [
        Levenshtein.normalized_similarity(query.split(), s.split())
        for s in sources
        if not other or s != query
    ]
    best = max(scores, default=0)
    assert (match.score if match else None) == (
        pytest.approx(best, abs=1e-4) if best >= threshold - 1e-9 else None
    )
    assert match is None or match.target == match.source.upper()


def cautious(model, kind, tmp_path, *pairs):
    path = write(tmp_path / "memory.tsv", ["\t".join(pair) for pair in pairs])
    return Translator.load(
        model, memory=path, **{"keep_bias": 999} if kind == "levenshtein" else {}
    )


@pytest.mark.parametrize(
    ("old", "target", "new", "expected"),
    [
        (
            "Take 2.5 mg for 25 days now.",
            "25 Tage 2,5 mg.",
            "Take 3.5 mg for 10 days now.",
            "10 Tage 3,5 mg.",
        ),
        ("It rose from 5 to 7 now.", "Von 5 auf 7.", "It rose from 7 to 5 now.", "Von 7 auf 5."),
        ("The fee is $50 now.", "Es kostet 50 $.", "The fee is €50 now.", "Es kostet 50 €."),
        ("It is 300 now.", "Es sind 300.", "It is -300 now.", "Es sind -300."),
        ("Take 7 at 3 pm.", "Nimm 7 um 15 Uhr.", "Take 8 at 3 pm.", "Nimm 8 um 15 Uhr."),
        ("set --foo in %s now", "in %s --foo", "set --bar in %d now", "in %d --bar"),
        ("user %s has %d or 7", "7: %2$d für %1$s", "user %s has %d or 8", "8: %2$d für %1$s"),
        ("Press <b>Go</b> now.", "Drück <b>Los</b>.", "Press <i>Go</i> now.", "Drück <i>Los</i>."),
        ("Press <b>Go</b> now.", "Drück <b>Los</b>.", "Press Go now.", "Drück Los."),
    ],
)
def test_what_is_new_stands_where_the_old_stood(
    raw_models, kind, tmp_path, old, target, new, expected
):
    assert cautious(raw_models[kind], kind, tmp_path, (old, target)).translate([new]) == [expected]


def test_a_match_whose_numbers_cannot_be_told_apart_is_not_used(raw_models, kind, tmp_path):
    pair = "We have 3 cats and 3 dogs here.", "Wir haben 3 Hunde und 3 Katzen."
    translator = cautious(raw_models[kind], kind, tmp_path, pair)
    assert translator.translate_detailed(["We have 4 cats and 9 dogs here."])[0].match is None


def test_an_unedited_near_match_is_never_passed_off(raw_models, kind, tmp_path):
    pair = "The dog does not see the cat.", "Der Köter sieht die Mieze nicht."
    translator = cautious(raw_models[kind], kind, tmp_path, pair)
    exact, near = translator.translate_detailed([pair[0], "The dog does see the cat."])
    assert (exact.text, exact.review, near.score < exact.score) == (pair[1], (), True)
    assert (near.match, "nicht" in near.text) == (None, False)


def test_a_half_repaired_match_is_marked(raw_models, tmp_path):
    pair = "The dog does not see 7 cats.", "Der Köter sieht 7 Miezen nicht."
    translator = cautious(raw_models["levenshtein"], "levenshtein", tmp_path, pair)
    (near,) = translator.translate_detailed(["The dog does see 8 cats."])
    assert (near.text, Review.UNEDITED in near.review) == (pair[1].replace("7", "8"), True)


def test_the_same_context_wins_then_none_then_the_newest():
    entries = [Entry("Open", "neu", date="2024"), Entry("Open", "alt", date="2010")]
    memory = Memory([*entries, Entry("Open", "offen", "state")])
    assert [memory.exact("Open", own).target for own in ("state", "verb", "")] == [
        "offen",
        "neu",
        "neu",
    ]


def test_a_fresh_translation_can_beat_a_bad_match(raw_models, tmp_path):
    pair = "The dog finds 7 cats.", "Xyz 7 xyz."
    kept = cautious(raw_models["levenshtein"], "levenshtein", tmp_path, pair)
    both = kept.with_options(replace(kept.generator.options, also_afresh=True))
    found = [own.translate(["The dog sees 8 cats."])[0] for own in (kept, both)]
    assert (found[0], "hund" in found[1]) == ("Xyz 8 xyz.", True)


def test_a_text_without_words_matches_only_itself():
    memory = Memory([("\n", "\n"), ("<p>", "<q>")])
    assert [memory.exact(text) for text in ("\n", "", "<br>")] == [Entry("\n", "\n"), None, None]
