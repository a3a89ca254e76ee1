"""Parsing a line into text and protected parts, and a text into its layout."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairseq_natlev.localization.dialects import numbered
from fairseq_natlev.localization.spans import find_spans
from fairseq_natlev.localization.splitting import split_clauses, split_layout, split_sentences
from fairseq_natlev.text.bpe import TextPipeline
from fairseq_natlev.text.languages import base_language
from fairseq_natlev.text.metrics import bleu_tokenizer

WHOLE = r"""%<count>d|%<price>.2f|%,d|%(user.name)s|$1|% d|%USERNAME%|%#@files@|%L1|%10
|%I64d|%<PRIu64>
|:name|$t(user)|%1$*2$d|-3|< 5|10⁶|+33 1 23 45 67 89|<h2 class="title">|<a title="A > B">
|<code>git push</code>|<i translate="no">Green House</i>|:func:`open`|``print()``|`make install`
|--dry-run|/etc/hosts|config.yaml|MAX_SIZE|getUserName|C:\Users\new|&nbsp;|\r\n|<file>"""


@pytest.mark.parametrize("span", WHOLE.replace("\n", "").split("|"))
def test_one_part(span):
    assert [part.text for part in find_spans(f"See {span} now.")] == [span]


@pytest.mark.parametrize(
    ("line", "parts"),
    [
        ("20% off, 20 % de plus", "20|20"),
        ("a<b and c>d", ""),
        ("5 * 3 * 2", "5|3|2"),
        ("and/or, e.g. this - or that; well-known", ""),
        ("`%s' and `%s'", "%s|%s"),
        ("5%d or 0x%x", "5|%d|0|%x"),
        ("It is **very** *so*.", "**|**|*|*"),
        ("A [short report](https://a.org/b).", "[|](https://a.org/b)"),
        ("See :ref:`the guide <a-b>`.", ":ref:`| <a-b>`"),
    ],
)
def test_prose_stays_prose(line, parts):
    assert "|".join(part.text for part in find_spans(line)) == parts


def test_arguments_get_their_numbers():
    assert numbered(["%s", "%.*f", "%d"]) == ["%1$s", "%3$.*2$f", "%4$d"]
    assert numbered(["{}", "{:d}"]) == ["{0}", "{1:d}"]


PIECES = [*WHOLE.split("|"), *"<>`*_[](){}%$&#-\"'.\n\t\xa0", "<p>", "</p>", "dog", " ", " ", " "]


@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join), st.booleans())
def test_parsing_loses_nothing(text, has_markup):
    parts = find_spans(text)
    assert all(part.text == text[part.start : part.end] != "" for part in parts)
    assert all(a.end <= b.start for a, b in itertools.pairwise(parts))
    blocks, glue = split_layout(text, has_markup)
    assert "".join(map("".join, zip(glue, [*blocks, ""], strict=True))) == text


def test_where_sentences_and_clauses_end():
    assert split_sentences("Merci à M. Durand. Il vote.", "fra") == [
        "Merci à M. Durand.",
        "Il vote.",
    ]
    assert split_sentences("Er sagte: “Es ist kalt.”", "de") == ["Er sagte: “Es ist kalt.”"]
    found = split_clauses("one two three, four `a b c d` five", lambda text: len(text) < 16)
    assert found == ["one two three,", "four", "`a b c d` five"]


def test_a_code_of_three_letters_is_its_language():
    assert [*map(base_language, ("fra", "ger", "src"))] == ["fr", "de", "src"]
    assert TextPipeline("fra", "moses", None).tokenize("l'ami") == ["l'", "ami"]
    found = [bleu_tokenizer(code, raw=True) for code in ("ko", "zho", "jpn")]
    assert found == ["ko-mecab", "zh", "ja-mecab"]
