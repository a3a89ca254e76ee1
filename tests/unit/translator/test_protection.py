"""Protected spans, sentences on a line, and whole words."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.protection import editor, translator, words  # noqa: F401

from fairseq_natlev import NatlevError, Review, Translator
from fairseq_natlev.localization.checking import has_the_parts
from fairseq_natlev.localization.markup import with_plain_entities
from fairseq_natlev.localization.spans import find_spans
from fairseq_natlev.localization.splitting import split_sentences
from fairseq_natlev.text.rare_letters import with_names_as_typed
from fairseq_natlev.text.reader import clean

SPANS = [
    *"2048 299.50 12/03/2026 A4-0123/99 https://example.org/a_(b)?id=7 team@example.org".split(),
    *"%1$s %(count)d {name} ${HOME} $PATH &lt; <br/> \U0001f469\u200d\U0001f4bb".split(),
    "{n, plural, one {# file} other {# files}}",
    '<img src="a b.png">',
]
VISIBLE = [*SPANS, *"%s %d {} $1 -12 10⁶ --dry-run /etc/hosts `ls` MAX_SIZE $count".split()]
PAIRS = ["<b>{}</b>", '<a href="/x?a>b">{}</a>', "**{}**", "[{}](https://a.org)", "<li>{}</li>"]
phrases = st.recursive(
    st.one_of(words, words, st.sampled_from(VISIBLE)),
    lambda inner: st.one_of(
        st.lists(inner, min_size=2, max_size=4).map(" ".join),
        st.builds(
            lambda pair, word, rest: pair.format(f"{word} {rest} cat"),
            st.sampled_from(PAIRS),
            words,
            inner,
        ),
    ),
    max_leaves=8,
)
NOISE = [
    *SPANS,
    *'<b> </b> %s { } % $ < > . , - ( ) " * ` _ & 3 7 100 a dog 語'.split(),
    " ",
    " ",
    " ",
]


@settings(max_examples=150)
@given(phrases)
def test_a_result_has_the_sources_parts_in_a_safe_order(translator, line):
    (text,) = translator.translate([line])
    wanted, found = (
        [
            re.sub(r"(?<=%)\d\$(?=[sd])|(?<={)\d(?=})", "", p.text)
            for p in find_spans(own)
            if p.kind != "number"
        ]
        for own in (line, text)
    )
    assert sorted(found) == sorted(wanted)
    assert re.findall(r"</?\w+", text) == re.findall(r"</?\w+", line)
    assert re.findall(r"%[sd]", text) in ([], re.findall(r"%[sd]", line))
    assert all(text.count(number) == line.count(number) for number in ("-12", "10⁶"))


@settings(max_examples=150)
@given(st.lists(st.sampled_from(NOISE), max_size=12).map("".join).map(clean))
def test_any_line_keeps_its_parts(translator, line):
    assert has_the_parts(translator.translate([line])[0], find_spans(line))


def test_the_check_finds_a_retyped_a_moved_and_a_swapped_part():
    parts = find_spans("<b>%s</b> has %d of `ls`")
    good = ["`ls`: <b>%s</b> hat %d", "%2$d `ls` von <b>%1$s</b>"]
    bad = [
        "<b>%2$s</b> hat %1$d",
        "</b>%s<b> hat %d `ls`",
        "%d <b>%s</b> `ls`",
        "%2$d <b>%s</b> `ls`",
    ]
    assert [has_the_parts(text, parts) for text in good + bad] == [True] * 2 + [False] * 4


@pytest.mark.parametrize(
    ("source", "written", "result", "review"),
    [
        ("Pay 2.5 now.", "Zahl 2,5 jetzt.", "Zahl 2,5 jetzt.", None),
        ("Pay 1,250 now.", "Zahl 1,250 jetzt.", "Zahl 1.250 jetzt.", None),
        ("Pay 1.250 now.", "Zahl 1.250 jetzt.", "Zahl 1,250 jetzt.", None),
        ("Pay 2048 now.", "Zahl 10098 jetzt.", "Zahl 2048 jetzt.", Review.GUESSED),
        ("It was -3% then.", "Es waren 3 % da.", "Es waren -3 % da.", None),
        ("It was -3% then.", "Es waren 3 da.", "Es waren -3 da.", Review.UNIT),
        ("From -5 to 5.", "Auf 5 von 17.", "Auf 5 von -5.", None),
        ("It is < 5 or 10⁶.", "Es ist 5 oder 10.", "Es ist < 5 oder 10⁶.", None),
        ("It is $500 million.", "500 Millionen Euro.", "500 Millionen $.", Review.UNIT),
        ("It is $500 million.", "500 Millionen Dollar.", "500 Millionen Dollar.", None),
        ("It is -£50.", "Es sind 50.", "Es sind -50.", Review.UNIT),
        ("At 3 pm.", "Um 15 Uhr.", "Um 15 Uhr.", None),
        ("The %d %s dogs.", "Die 18 17 Hunde.", "Die %2$s %1$d Hunde.", Review.NUMBERED),
        ("%s sees %s.", "18 wird von 17 gesehen.", "%2$s wird von %1$s gesehen.", Review.NUMBERED),
        ("See $count pages.", "Sieh 17Seiten.", "Sieh $count Seiten.", None),
        ("See %d pages.", "Sieh 17 % Seiten.", "Sieh %d Seiten.", None),
        ("_Open the door", "Die Tür offen", "Die Tür _offen", None),
        ("garden", ".", "garden", Review.UNTRANSLATED),
        ("See 12 dogs.", "Sieh zwölf Hunde.", "Sieh zwölf Hunde.", Review.NUMBER),
        ("See 12 dogs.", "Sieh 12 12 Hunde.", "Sieh 12 Hunde.", None),
        ("From 12 to 15.", "Von 12 bis 12.", "Von 12 bis 15.", Review.GUESSED),
        ("See 12 dogs.", "Sieh 12 Hunde 7.", "Sieh 12 Hunde 7.", Review.NUMBER),
        ("On 12/03/2026.", "Am 3.12.2026.", "Am 3.12.2026.", Review.NUMBER),
        ("Open <file> now.", "Öffne <Datei>.", "Öffne <Datei>.", Review.PARTS_DIFFER),
    ],
)
def test_what_becomes_of_the_models_text(raw_models, monkeypatch, source, written, result, review):
    translator = Translator.load(raw_models["fertility"])
    monkeypatch.setattr(translator.plain.codec, "decode", lambda *_: written)
    (found,) = translator.translate_detailed([source])
    assert found.text == result
    assert set(found.review) - {Review.LOW_SCORE} == set(filter(None, [review]))


def test_layout_and_lines_without_words_come_out_as_typed(translator):
    one, two = translator.translate(["The dog sees the cat.", "The king can hear the mice now."])
    shapes = [" {}\n\n\t{}  ", "<li>{}</li><li>{}</li>", "# {}\r\n- {}", r"{}\n{}", "{}    {}"]
    given = [
        shape.format("The dog sees the cat.", "The king can hear the mice now.") for shape in shapes
    ]
    assert translator.translate(given) == [shape.format(one, two) for shape in shapes]
    wordless = ["***", "|", "→", "42", "https://example.org", "%s: %d"]
    assert translator.translate(wordless) == wordless


def test_only_the_model_edits_a_users_draft(raw_models):
    editor = Translator.load(raw_models["levenshtein"], keep_bias=999)
    sources = ["It is 10 miles.", "We meet at 3 pm.", "The <b>dog</b> sees %s."]
    drafts = ["Es sind 16\xa0km.", "Um 15 h.", "Der <i>Hund</i> sieht."]
    results = editor.translate_detailed(sources, drafts)
    assert [result.text for result in results] == drafts
    assert [Review.PARTS_DIFFER in result.review for result in results] == [False, False, True]


def test_what_the_model_keeps_of_a_draft_stays_as_typed(raw_models, monkeypatch):
    editor = Translator.load(raw_models["levenshtein"])
    monkeypatch.setattr(
        editor.plain.codec,
        "decode",
        lambda item, _: item.sentence.draft.replace("sind", "waren nur"),
    )
    (found,) = editor.translate(["It is 10 miles to %s."], ["Es sind <b>16 km</b> bis %s."])
    assert found == "Es waren nur <b>16 km</b> bis %s."


def test_a_long_sentence_is_translated_in_parts(translator):
    clause = "the dog sees the old cat"
    (found,) = translator.translate_detailed([", ".join([clause] * 200) + "."])
    assert (found.too_long, Review.IN_PARTS in found.review) == (False, True)
    assert len(found.text.split()) > 200


@pytest.mark.parametrize("backend", ["onnx", "torch"])
def test_each_span_comes_out_once(raw_models, kind, backend):
    translator = Translator.load(raw_models[kind], backend=backend)
    lines = [f"The dog sees {span} the old cat." for span in SPANS]
    assert [
        text.count(span) for span, text in zip(SPANS, translator.translate(lines), strict=True)
    ] == [1] * len(SPANS)
    (found,) = translator.translate(["<p>The <i>dog</i> sees the <b>cat</b> at 128 at 128.</p>"])
    assert re.findall("<[^>]+>", found) == "<p> <i> </i> <b> </b> </p>".split()
    assert re.findall(r"\d+", found) == ["128", "128"]
    plain = Translator.load(raw_models[kind], backend=backend, protect=False).translate(lines)
    assert sum(span in text for span, text in zip(SPANS, plain, strict=True)) < 3


def test_a_line_of_spans_is_refused_without_a_pass(raw_models):
    translator = Translator.load(raw_models["fertility"])
    translator.generator.backend.encode = None
    lines = [f"The dog {part * 10_000} sees." for part in ("<b>x", "%s a", "`a` b ", "( 1 a")]
    assert all(result.too_long for result in translator.translate_detailed(lines))


def test_sentences_are_translated_apart_and_joined(raw_models, kind):
    parts = ["The dog sees the cat.", "The king can hear the mice now."]
    translator = Translator.load(raw_models[kind])
    joined = " ".join(translator.translate(parts))
    assert translator.translate([" ".join(parts), ""]) == [joined, ""]
    assert Translator.load(raw_models[kind], split_sentences=False).translate(
        [" ".join(parts)]
    ) != [joined]
    line = 'Mr. Li paid 2.5 <a title="Yes. No">here</a>. He left.'
    assert split_sentences(line, "en-GB") == [line[:-9], "He left."]
    assert split_sentences("你好。我很好。", "zh") == ["你好。", "我很好。"]


@pytest.mark.parametrize(
    ("source", "written", "mended"),
    [
        ("González Álvarez report", "Rapport González ëlvarez", "Rapport González Álvarez"),
        ("Mr Álvarez.", "M. \ufffdlvarez.", "M. Álvarez."),
        ("Mr Wałęsa's", "de M. Wasa, oui", "de M. Wałęsa, oui"),
        ("Mr Álvarez", "M. Salvarez", "M. Salvarez"),  # more than the rare letter differs
        ("Mr Mélo", "M. Mèlo", "M. Mèlo"),  # the model knows both letters, so it chose
        ("Wałęsa and Wasa", "Wasa", "Wasa"),
    ],
)
def test_a_name_gets_its_rare_letters_back(source, written, mended):
    assert with_names_as_typed(written, source, known="áéèë") == mended


@pytest.mark.parametrize(("protect", "name"), [(True, "Álvarez"), (False, "Ülvarez")])
def test_protection_mends_a_miscopied_name(raw_models, monkeypatch, protect, name):
    translator = Translator.load(raw_models["fertility"], protect=protect)
    monkeypatch.setattr(translator.plain.codec, "decode", lambda *_: "Herr Ülvarez schläft.")
    assert translator.translate(["Mr Álvarez sleeps."]) == [f"Herr {name} schläft."]


@pytest.mark.parametrize("line", ["The dog [3] sleeps.", "The dog sleeps.[28][29]"])
def test_a_footnote_stays_as_typed(translator, line):
    assert re.search(r"\[.*\]", line)[0] in translator.translate([line])[0]


def test_the_model_reads_the_sign_or_the_letter_of_an_entity():
    line = "<p>Tea &amp; caf&eacute; &lt;3 `a &amp; b`</p>"
    read = "<p>Tea & café &lt;3 `a &amp; b`</p>"
    assert with_plain_entities(line, find_spans(line)) == (read, {"&": "&amp;"})


@pytest.mark.parametrize("value", [None, b"The dog.", 7])
def test_what_is_not_text_is_refused(translator, value):
    with pytest.raises(NatlevError, match="text"):
        translator.translate([value])
