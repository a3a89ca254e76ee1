"""A rule may mark the model's words, but rewrites only what it knows to be wrong."""

import re
from types import SimpleNamespace

import pytest
from commands import write
from hypothesis import given
from hypothesis import strategies as st

from fairseq_natlev import Review, Translator
from fairseq_natlev.localization.finishing import Finisher
from fairseq_natlev.localization.glossary import Glossary, apply_terms
from fairseq_natlev.localization.masking import Masker
from fairseq_natlev.localization.memory import Memory
from fairseq_natlev.localization.output import Output, even_links
from fairseq_natlev.localization.segments import Segment
from fairseq_natlev.localization.splitting import split_sentences
from fairseq_natlev.options import DecodingOptions
from fairseq_natlev.results import Translation
from fairseq_natlev.text.pieces import PieceTokenizer, learn_model


def finished(language, source, text):
    """What becomes of `text`, as a model's translation of `source`."""
    plain = SimpleNamespace(lowercase=False)
    folder = SimpleNamespace(languages=("en", language), pipelines=(plain, plain))
    folder.manifest = SimpleNamespace(tuned=None, decoding={})
    finisher = Finisher(folder, DecodingOptions(protect=True), SimpleNamespace(kind=""))
    segment = Segment(source, Masker({}).mask(source))
    found = Translation(source, text, 0, 1, True)
    return finisher.finish(segment, found, lambda: even_links(text, segment.source.text))


@pytest.mark.parametrize(
    ("language", "source", "text", "is_confirmed"),
    [
        ("ru", "A lamp costs $35.", "Лампа стоит 35 долларов.", True),
        ("ru", "It fell by 7%.", "Упало на 7 процентов.", True),
        ("pl", "A lamp costs $35.", "Lampa kosztuje 35 dolarów.", True),
        ("cs", "A lamp costs $35.", "Lampa stojí 35 dolarů.", True),
        ("zh", "A lamp costs $35.", "灯要35美元。", True),
        ("tr", "We got it for $35.", "Onu 35 dolara verdi.", False),
        ("fr", "A book costs $35.", "Un livre coûte 35 balles.", False),
        ("fr", "It is $35 a copy.", "C'est $35 le livre.", False),
        ("fr", "From €5 to €7 million.", "De 5 à 7 millions d'euros.", True),
        ("fr", "Take 200 mcg.", "Prenez 200 microgrammes.", True),
        ("fr", "We open at 4 pm.", "Nous ouvrons à 16 h.", True),
        ("fr", "It is $-40.", "Il est de -40 dollars.", True),
    ],
)
def test_a_right_amount_stays(language, source, text, is_confirmed):
    found = finished(language, source, text)
    assert (found.text, found.review) == (text, () if is_confirmed else (Review.UNIT,))


@pytest.mark.parametrize(
    ("source", "text", "result"),
    [
        ("Add 8 g.", "Ajoutez 8 %.", None),
        ("Take 200 mcg.", "Prenez 200 g.", None),
        ("We open at 4 pm.", "Nous ouvrons à 4 h.", None),
        ("It is 20¢.", "Il coûte 20 euros.", None),
        ("It is 6‰.", "Il est de 6 %.", None),
        ("Take .25 mg.", "Prenez 25 mg.", None),
        ("It is $-40.", "Il est de 40.", "Il est de -40."),
        ("It is $9 million.", "Il y a $9 millions d'euros.", "Il y a $9 millions."),
        ("Tea is $13, milk €4.", "Thé 13 euros, lait 4 dollars.", "Thé 13 $, lait 4 €."),
    ],
)
def test_a_wrong_amount_is_marked(source, text, result):
    found = finished("fr", source, text)
    assert found.text == (result or text)
    assert {Review.UNIT, Review.PARTS_DIFFER} & set(found.review)


PARTS = "%s %d %(n)s {name} 12 2048 -7 3.5 A4-0123 --force /etc/hosts https://a.org/x".split()
NOUNS = st.sampled_from(["chien", "l'école", "très", "vingt", "livre", "et puis"])


@given(st.lists(st.tuples(st.sampled_from(PARTS), NOUNS), min_size=1, max_size=5), st.booleans())
def test_a_right_translation_passes_unchanged(pairs, is_bold):
    shape = "<b>{}</b>" if is_bold else "{}"
    source = shape.format("See " + " ".join(f"{part} dog" for part, _ in pairs))
    text = shape.format("Voir " + " ".join(f"{noun} {part} ici" for part, noun in pairs))
    assert finished("fr", source, text).text == text


def repaired(old, target, new):
    memory = Memory([(old, target)])
    return memory.repaired(memory.nearest(new, 0.1), new)


FORMATS = st.lists(st.sampled_from(["%s", "%d", "%f"]), min_size=1, max_size=3)


@given(FORMATS, FORMATS, st.randoms(use_true_random=False))
def test_a_repair_never_changes_an_arguments_type(old, new, random):
    target = [f"%{number}${own[1]}" for number, own in enumerate(old, 1)]
    random.shuffle(target)
    sources = (f"We moved {' and '.join(side)} to the list today." for side in (old, new))
    found = repaired(next(sources), f"Liste : {' et '.join(target)}.", next(sources))
    read = re.findall(r"%(?:(\d)\$)?(\w)", found.text)
    types = {int(number or place): kind for place, (number, kind) in enumerate(read, 1)}
    assert not found.is_safe or types == {n: own[1] for n, own in enumerate(new, 1)}
    assert found.is_safe or old != new


@pytest.mark.parametrize(
    ("old", "target", "new", "result", "is_complete"),
    [
        ("3,200", "3 200 ici", "3,2", "3,2 ici", True),
        ("3,200", "3 200 ici", "4,100", "4 100 ici", True),
        ("6", "6 ici (2,7 kg)", "9", "9 ici (2,7 kg)", False),
        ("6", "6 ici (6e)", "9", "9 ici (6e)", False),
        ("6", "6 ici, oui 6", "9", "9 ici, oui 6", False),
    ],
)
def test_a_repair_writes_whole_numbers_and_knows_when_one_stays(
    old, target, new, result, is_complete
):
    found = repaired(f"It is {old} here.", target, f"It is {new} here.")
    assert (found.text, found.is_complete) == (result, is_complete)


def test_an_exact_match_keeps_its_no_break_spaces():
    memory = Memory([("Stop now,\nplease.", "Stop\xa0;\n«\xa0merci\xa0».")])
    entry = memory.exact("Stop now, please.")
    assert memory.verbatim(entry, "Stop now, please.") == "Stop\xa0; «\xa0merci\xa0»."


def test_a_lookup_reads_only_the_entries_of_its_context():
    memory = Memory(("Open", f"Auf {n}", f"place {n}") for n in range(300))
    assert memory.exact("Open", "place 7").target == "Auf 7"
    assert max(map(len, memory._groups[0].values())) == 1


@pytest.mark.parametrize(
    ("rows", "found"),
    [(["Dog;Köter", "May;mai"], ("dog", "may")), (["dog;Köter", "May;mai"], ("dog",))],
)
def test_a_capital_counts_unless_it_is_the_files_habit(raw_models, tmp_path, rows, found):
    glossary = write(tmp_path / "terms.csv", rows)
    translator = Translator.load(raw_models["fertility"], glossary=glossary)
    assert translator.translate_detailed(["The dog may see."])[0].glossary_terms == found


@pytest.mark.parametrize(
    ("source", "text", "result"),
    [("a bbbbb", "l'Union", "Pacte Ligue"), ("(bbbbb)", "(Union)", "(Ligue)")],
)
def test_terms_stand_apart_and_take_no_neighbour(source, text, result):
    output = Output(source, text, lambda: even_links(text, source))
    apply_terms(Glossary([("a", "pacte"), ("bbbbb", "Ligue")]).find(source), output, False)
    assert output.render() == result


@pytest.mark.parametrize(
    "shape",
    [
        "<g1>{}</g1> {}",
        r"{{\i1}}{}{{\i0}}\N{}",
        r"{{\an8}}{}\N{}",
        "{{0}} {}|]1,Inf[ {}",
        "| {} | {} |",
    ],
)
def test_words_beside_a_code_are_translated_and_the_code_stays(raw_models, shape):
    translator = Translator.load(raw_models["fertility"])
    lines = ["The dog sees the cat.", "The king can hear the mice now."]
    assert translator.translate([shape.format(*lines)]) == [
        shape.format(*translator.translate(lines))
    ]


def test_what_the_model_cannot_read_comes_out_as_typed_or_is_named(raw_models):
    translator = Translator.load(raw_models["fertility"])
    for word in ("дом", "大阪", "λόγος", "%count%", "^[", "](inflect: true)"):
        line = f"The dog sees ^[the cat](inflect: true) {word * (word[0] not in '^]')} now."
        assert word in translator.translate([line])[0]
    lines = ["{n, plural, one {a dog} other {dogs}}", 'The <img alt="old dog"> sees.']
    assert all(Review.WORDS_KEPT in own.review for own in translator.translate_detailed(lines))


def test_stray_bytes_are_never_written():
    pieces = PieceTokenizer(learn_model(["a dog, a cat"] * 9, 300))
    assert pieces.join(["▁a", "<0xC3>", "▁dog", "<0xC3>", "<0xA9>"]) == "a dogé"


def test_a_japanese_quotation_is_not_cut():
    line = "母は「遅い。寝なさい。」と言った。"
    assert split_sentences(line + "私は寝た。", "ja") == [line, "私は寝た。"]
