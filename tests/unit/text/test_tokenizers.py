"""SentencePiece, Moses and BPE behind one interface."""

from hypothesis import given
from hypothesis import strategies as st

from fairseq_natlev.formats.model_folder import ModelFolder
from fairseq_natlev.text.bpe import TextPipeline
from fairseq_natlev.text.reader import clean


@given(st.text(st.characters(exclude_characters="\0\u2581", codec="utf-8")).map(clean))
def test_learned_pieces_spell_any_text(raw_models, line):
    folder = ModelFolder(raw_models["fertility"])
    ids = folder.vocabularies[1].encode(folder.pipelines[1].encode(line))
    assert folder.as_text(ids) == line


def test_moses_follows_the_dictionary_and_regional_codes():
    line = 'A well-known "dog" isn\'t.'
    escaped = TextPipeline("en", "moses", None, symbols=["&quot;", "@-@"])
    assert escaped.encode(line) == "A well @-@ known &quot; dog &quot; isn &apos;t .".split()
    assert escaped.decode(escaped.encode(line)) == line
    assert '"' in TextPipeline("en", "moses", None).encode(line)
    french = TextPipeline("fr-CA", "moses", None)
    assert french.decode(french.encode("l'ami n'est pas")) == "l'ami n'est pas"


def test_typed_text_keeps_its_spacing_and_case():
    moses = TextPipeline("de", "moses", None, lowercase=True)
    draft = "Sie zahlt 10 € (netto) heute."
    tokens = [*moses.encode(draft)[:-2], "und", "5", "%", "um", "10", ":", "30", "."]
    assert (
        moses.decode(tokens, ["5 %", "10:30"], draft) == "Sie zahlt 10 € (netto) und 5 % um 10:30."
    )
