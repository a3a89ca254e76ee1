"""Protected spans, sentences on a line, and whole words."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fairseq_natlev import Translator
from fairseq_natlev.localization.masking import Masked, mask
from fairseq_natlev.localization.names import with_names_as_typed
from fairseq_natlev.localization.output import Links
from fairseq_natlev.text.reader import clean
from fairseq_natlev.text.sentences import split_sentences
from fairseq_natlev.translator.segments import Segment

SPANS = [
    *"2048 1,299.50 12/03/2026 A4-0123/99 https://example.org/a_(b)?id=7 team@example.org".split(),
    *"%1$s %(count)d {name} ${HOME} $PATH &amp; <br/> \U0001f469\u200d\U0001f4bb".split(),
    "{n, plural, one {# file} other {# files}}",
    '<img src="a b.png">',
]
PARTS = [*SPANS, *'<b> </b> %s { } % $ < > . , - ( ) " 3 7 100 a dog 語'.split(), " ", " ", " "]
texts = st.one_of(st.lists(st.sampled_from(PARTS), max_size=12).map("".join), st.text()).map(clean)


def diagonal(output, source):
    """Links of a model that copies: character to character."""
    offsets = [[(n, n + 1) for n in range(len(text))] for text in (output, source)]
    return lambda: Links(np.eye(len(output), len(source), dtype=np.float32), *offsets)


@settings(max_examples=600)
@given(texts, st.sampled_from([{}, {"%s": "format"}]))
def test_protecting_and_restoring_is_the_identity(text, familiar):
    masked = mask(text, familiar)
    assert (
        Segment(masked, Masked("x"), []).finish(
            masked.text, diagonal(masked.text, masked.text), False
        )
        == text
    )


@pytest.mark.parametrize(
    ("source", "written", "restored"),
    [
        ("pay 2.5 now", "paie 2,5 donc", "paie 2,5 donc"),
        ("pay 2048 now", "pay 10098 8 now", "pay 2048 now"),
        ("pay 2048 now", "pay now", "pay now 2048"),
        ("pay {sum} now", "pay 3 now", "pay {sum} now"),
    ],
)
def test_what_becomes_of_the_models_own_numbers(source, written, restored):
    masked = mask(source, {})
    links = diagonal(written, masked.text)()
    links.weights[4:-4] = np.eye(len(masked.text))[4]
    found = Segment(masked, Masked(""), []).finish(written, lambda: links, False)
    assert sorted(found.split()) == sorted(restored.split())


@pytest.mark.parametrize("backend", ["onnx", "torch"])
def test_each_span_comes_out_once(raw_models, kind, backend):
    translator = Translator.load(raw_models[kind], backend=backend)
    lines = [f"The dog sees {span} the old cat." for span in SPANS]
    assert [
        text.count(span) for span, text in zip(SPANS, translator.translate(lines), strict=True)
    ] == [1] * len(SPANS)
    (found,) = translator.translate(["<p>The <i>dog</i> sees the <b>cat</b> at 12 at 12.</p>"])
    assert re.findall("<[^>]+>", found) == "<p> <i> </i> <b> </b> </p>".split()
    assert re.findall(r"\d+", found) == ["12", "12"]
    plain = Translator.load(raw_models[kind], backend=backend, protect=False).translate(lines)
    assert sum(span in text for span, text in zip(SPANS, plain, strict=True)) < 3


def test_a_line_of_spans_is_refused_without_a_pass(raw_models):
    translator = Translator.load(raw_models["fertility"])
    translator.generator.backend.encode = None
    lines = [part * 10_000 for part in ("<b>x", "%s ", "{", "( 1 ")]
    assert all(result.too_long for result in translator.translate_detailed(lines))


def test_sentences_are_translated_apart_and_joined(raw_models, kind):
    parts, translator = (
        ["The dog sees the cat.", "The king can hear the mice now."],
        Translator.load(raw_models[kind]),
    )
    joined = " ".join(translator.translate(parts))
    assert translator.translate([" ".join(parts), ""]) == [joined, ""]
    assert Translator.load(raw_models[kind], split_sentences=False).translate(
        [" ".join(parts)]
    ) != [joined]
    line = 'Mr. Li paid 2.5 <a title="Yes. No">here</a>. He left.'
    assert split_sentences(line, "en-GB") == [line[:-9], "He left."]
    assert split_sentences("你好。我很好。", "zh") == ["你好。", "我很好。"]


WORDS = "hund der klugen aufwecken hühnerhund Zürich 24.000 a-b mäuse".split()


@pytest.fixture(scope="module", params=["sentencepiece", "bpe"])
def editor(request, raw_models, exported):
    model = (
        raw_models["levenshtein"] if request.param == "sentencepiece" else exported("levenshtein")
    )
    return Translator.load(model, protect=False, max_iter=0, keep_bias=0.0)


@settings(max_examples=40)
@given(st.lists(st.sampled_from(WORDS), min_size=1, max_size=7))
def test_edits_leave_no_cut_word(editor, words):
    (result,) = editor.translate_detailed(["The dog sees the old cat."], [" ".join(words)])
    text, kept = editor.folder.pipelines[1], list(words)
    for step in result.steps[1:2]:
        marks = iter(step.marks if step.action == "delete" else [0] * 999)
        verdicts = [{next(marks) for _ in text.encode(word)} for word in words]
        assert all(len(verdict) == 1 for verdict in verdicts)
        kept = [word for word, verdict in zip(words, verdicts, strict=True) if verdict == {0}]
    written = iter(re.findall(r"\w+(?:[.-]\w+)*", result.text))
    assert all(word in written for word in kept)


def test_a_shared_name_or_number_is_kept(editor):
    bold = editor.with_options(type(editor.generator.options)(keep_bias=-99, max_iter=0))
    (found,) = bold.translate(["the dog sees Zürich at 24,000 ."], ["hühner Zürich 24.000 mäuse"])
    assert {"Zürich", "24.000"} <= set(found.replace(". ", " ").rstrip(".").split())
    assert "mäuse" not in found


def test_placing_a_term_in_a_long_draft_reads_it_a_few_times(exported, references):
    translator, read = Translator.load(exported("levenshtein"), max_iter=0), []
    edit_pass = translator.generator.backend.edit_pass
    translator.generator.backend.edit_pass = lambda *a: read.extend(a[2]) or edit_pass(*a)
    (found,) = translator.translate(["the dog ."], [" ".join(references * 2)], [["Zürich"]])
    assert "Zürich" in found
    assert len(read) <= 8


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
    monkeypatch.setattr(translator._codec, "decode", lambda *_: "Herr Ülvarez schläft.")
    assert translator.translate(["Mr Álvarez sleeps."]) == [f"Herr {name} schläft."]
