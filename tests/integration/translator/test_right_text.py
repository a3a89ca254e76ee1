"""A rule may mark the model's words, but rewrites only what it knows to be wrong."""

from pathlib import Path
from types import SimpleNamespace

import pytest
from commands import natlev, write

from fairseq_natlev.localization.finishing import Finisher
from fairseq_natlev.localization.masking import Masker
from fairseq_natlev.localization.output import even_links
from fairseq_natlev.localization.segments import Segment
from fairseq_natlev.options import DecodingOptions
from fairseq_natlev.results import Translation
from fairseq_natlev.text.pieces import PieceTokenizer
from fairseq_natlev.text.reader import read_texts


def finished(language, source, text):
    """What becomes of `text`, as a model's translation of `source`."""
    plain = SimpleNamespace(lowercase=False)
    folder = SimpleNamespace(languages=("en", language), pipelines=(plain, plain))
    folder.manifest = SimpleNamespace(tuned=None, decoding={})
    finisher = Finisher(folder, DecodingOptions(protect=True), SimpleNamespace(kind=""))
    segment = Segment(source, Masker({}).mask(source))
    found = Translation(source, text, 0, 1, True)
    return finisher.finish(segment, found, lambda: even_links(text, segment.source.text))


@pytest.mark.parametrize("name", ["europarl/test", "europarl/valid", "messages/test"])
def test_real_references_pass_unchanged(real_data, name):
    paths = [next(real_data.glob(f"{name}.{language}*")) for language in ("en", "fr")]
    pairs = zip(*read_texts(paths), strict=True)
    changed = [source for source, text in pairs if finished("fr", source, text).text != text]
    # That reference has 10 for 4.
    assert changed == ["4 years, 11 months ago"] * name.startswith("messages")


def test_curly_marks_that_a_vocabulary_lacks_are_read_as_plain_ones(t5_small):

    pieces = PieceTokenizer(Path(t5_small, "spiece.model").read_bytes(), symbols=["a"])
    pieces.lacks = lambda character: not character.isascii()
    typed = "It\u2019s \u201cit\u201d \u2013 yes"
    assert (pieces.readable(typed), pieces.unreadable(typed)) == ('It\'s "it" - yes', "")


def test_markdown_with_code_is_refused(raw_models, tmp_path):
    page = write(tmp_path / "page.md", ["# The dog", "", "```", "print(dog)", "```"])
    result = natlev("translate", raw_models["fertility"], "--input", page, check=False)
    assert (result.code, result.out, "line 3" in result.err) == (1, "", True)
