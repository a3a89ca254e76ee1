import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.bpe import (
    MERGES,
    PARTS,
    both,  # noqa: F401
)

from fairseq_natlev import NatlevError
from fairseq_natlev.symbols import CONTROL_SYMBOLS
from fairseq_natlev.text.bpe import Segmenter, TextPipeline, read_merges

words = st.lists(st.sampled_from(PARTS), min_size=1, max_size=4).map("".join)


@pytest.fixture(scope="module")
def codes(tmp_path_factory):
    path = tmp_path_factory.mktemp("bpe") / "codes"

    def read(text):
        path.write_bytes(text.encode())
        return read_merges(path)

    return read


@given(words)
def test_the_back_ends_agree(both, word):
    assert both[0].split(word) == both[1].split(word)


@pytest.mark.parametrize("segmenter", [None, Segmenter(MERGES)], ids=["words", "subwords"])
@given(st.lists(words))
def test_control_words_stay_text(segmenter, sentence):
    pipeline = TextPipeline("en", None, segmenter)
    line = " ".join(sentence)
    tokens = pipeline.encode(line)
    assert not set(tokens) & set(CONTROL_SYMBOLS)
    assert pipeline.decode(tokens) == line


@pytest.mark.parametrize(
    "text",
    [
        "a b 9\nab c</w> 8\n",
        "\ufeffa b 9\r\n\r\nab c</w> 8\r\na b 7",
        "#version: 0.2\na b\nab c</w>\n\n",
    ],
)
def test_harmless_faults_in_codes_are_mended(codes, text):
    assert codes(text) == [("a", "b"), ("ab", "c</w>")]


@pytest.mark.parametrize("text", ["a b 9\nc", "a b 9\nc d", "a b 9\nc d e", "a b\nb </w>"])
def test_cut_or_old_codes_are_refused(codes, text):
    with pytest.raises(NatlevError, match="line 2"):
        codes(text)


@given(st.lists(st.sampled_from([*"ab9 \t\n\r\f#²ü\xa0\0", "</w>", "a b 5\n"])).map("".join))
def test_any_codes_work_or_are_refused(codes, text):
    try:
        segmenter = Segmenter(codes(text))
    except NatlevError as error:
        assert "codes" in str(error)
    else:
        assert "".join(segmenter.split("abü19")) == "abü19"


def test_moses_round_trip_keeps_typed_words():
    pipeline = TextPipeline("en", "moses", None)
    line = 'She said "C++ & co." at 5 km/h, twice.'
    assert "," in pipeline.encode(line)
    assert pipeline.decode(pipeline.encode("It's late, (very) late.")) == "It's late, (very) late."
    assert "C++" in pipeline.decode(pipeline.encode(line), ["C++"])
