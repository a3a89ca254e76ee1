"""Sources that a tidy corpus lacks."""

import random
from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from fairseq_natlev.distillation import altering
from fairseq_natlev.distillation.altering import NewWords, restyled, with_new_words


def test_a_new_word_has_the_form_of_the_old_and_is_used_once(monkeypatch):
    monkeypatch.setattr(altering, "_COMMON_WORDS", 1)
    lines = ["with walking with Martin with talking with starts"] * 3 + ["with Marta"]
    words = NewWords(lines, ["stalking", "Zeitung", "ring", "walking"])
    chance = random.Random(0)
    found = [with_new_words("It is walking with Martin", words, chance).split() for _ in range(30)]
    assert Counter(line[2] for line in found) == {"walking": 29, "stalking": 1}
    assert Counter(line[4] for line in found) == {"Martin": 29, "Marta": 1}
    assert {(line[0], line[3]) for line in found} == {("It", "with")}


def test_a_style_keeps_the_meaning_and_drops_a_stop_on_both_sides():
    chance = random.Random(0)
    found = {restyled("I do not know.", "Je ne sais pas.", chance) for _ in range(300)}
    assert {source for source, target in found if target.endswith(".")} == {
        "I do not know.",
        "I don't know.",
    }
    assert {source for source, target in found if target == "Je ne sais pas"} == {
        "I do not know",
        "I don't know",
        "I Do Not Know",
        "I Don't Know",
    }


@given(st.text(min_size=1), st.text(min_size=1), st.integers(0, 99))
def test_any_text_can_be_restyled(source, target, seed):
    assert restyled(source, target, random.Random(seed))[1] in (target, target[:-1])
