import gzip
import random
import shutil

import numpy as np
import pytest
from commands import (
    assert_fairseq_refused,
    assert_refused,
    contents,
    lines_of,
    natlev,
    prepare,
    train,
    write,
)
from hypothesis import given
from hypothesis import strategies as st

from fairseq_natlev.corpus.align import format_links, parse_links


@pytest.fixture
def copy(data, tmp_path):
    return shutil.copytree(data, tmp_path / "data")


def test_finds_a_planted_alignment(tmp_path):
    rng = random.Random(0)
    sentences = [rng.sample(range(40), 6) for _ in range(400)]
    order = [1, 0, 2, 2, 5, 4]  # a swap, a word that becomes two and one that becomes none
    write(tmp_path / "train.en", [" ".join(f"e{word}" for word in s) for s in sentences])
    write(tmp_path / "train.de", [" ".join(f"d{s[i]}" for i in order) for s in sentences])
    prepare(tmp_path, tmp_path / "data", "--bpe", "none")
    natlev("align", tmp_path / "data", "--write-links", tmp_path / "links")
    assert lines_of(tmp_path / "links") == [format_links(order)] * 400
    stored = np.fromfile(tmp_path / "data/fertilities/train.fertility.bin", "<u2")
    assert stored.tolist() == [1, 1, 2, 0, 1, 1] * 400


def test_threads_and_our_own_links_give_the_same_bytes(copy, tmp_path):
    results = []
    for threads in (1, 7):
        natlev("align", copy, "--threads", threads, "--write-links", tmp_path / f"links{threads}")
        results.append((contents(copy), (tmp_path / f"links{threads}").read_bytes()))
    assert results[0] == results[1]
    messy = tmp_path / "links.gz"
    messy.write_bytes(gzip.compress(b"\xef\xbb\xbf" + results[0][1].replace(b"\n", b" \r\n")))
    natlev("align", copy, "--links", messy)
    name = "fertilities/train.fertility.bin"
    assert contents(copy)[name] == results[0][0][name]
    assert_refused(natlev("align", copy, check=False), "other links", "--overwrite")
    assert_refused(natlev("align", copy, "--write-links", messy, check=False), "exists")


def test_agrees_with_fast_align(real_data, tmp_path):
    stock = real_data / "stock"
    prepare(real_data / "multi30k/tok", tmp_path / "data", "--bpe-codes", stock / "codes")
    natlev("align", tmp_path / "data", "--write-links", tmp_path / "links")
    theirs = gzip.decompress((stock / "train.links.gz").read_bytes()).decode().splitlines()
    pairs = zip(lines_of(tmp_path / "links"), theirs, strict=True)
    shared = sum(len(set(a.split()) & set(b.split())) for a, b in pairs)
    assert shared / sum(len(line.split()) for line in theirs) >= 0.97


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (["0-0"] * 1499, "has 1499 lines for 1500"),
        (["0-0"] * 1501, "has 1501 lines for 1500"),
        (["0-0", "0-99"] * 750, "line 2: link 0-99 is outside"),
        (["0-0", "0:1"] * 750, "line 2: '0:1' is not a link"),
    ],
)
def test_links_for_other_data_change_nothing(copy, tmp_path, lines, cause):
    before = contents(copy)
    result = natlev("align", copy, "--links", write(tmp_path / "links", lines), check=False)
    assert_refused(result, cause, "natlev align")
    assert contents(copy) == before


@pytest.mark.parametrize("fault", ["missing", "other tokens", "wrong sums"])
def test_training_refuses_fertilities_that_do_not_fit(copy, tmp_path, fault):
    if fault == "missing":
        shutil.rmtree(copy / "fertilities")
    else:
        path = copy / (
            "train.en-de.de.bin" if "tokens" in fault else "fertilities/train.fertility.bin"
        )
        content = path.read_bytes()
        path.write_bytes(bytes([content[0] + 1]) + content[1:])
    assert_fairseq_refused(train(copy, "fertility", tmp_path, 1, check=False), "run `natlev align")
    natlev("align", copy)
    train(copy, "fertility", tmp_path, 1)


def test_cut_data_is_refused(copy):
    (copy / "train.en-de.en.bin").write_bytes(b"\4\0")
    assert_refused(natlev("align", copy, check=False), "train.en-de.en.bin", "cut short")


def test_outside_links_are_completed():
    assert parse_links("3-1 0-4 2-4", 4, 6) == [3, 3, 3, 2, 2, 2]
    assert parse_links("", 2, 4) == [0, 0, 1, 1]


@given(
    st.lists(st.sampled_from([*"0123- ?x²", " 1-2 ", "9" * 30])).map("".join),
    st.integers(1, 4),
    st.integers(0, 4),
)
def test_any_line_gives_one_link_a_token_or_a_cause(line, sources, targets):
    try:
        links = parse_links(line, sources, targets)
    except ValueError as error:
        assert "link" in str(error)
    else:
        assert len(links) == targets
        assert all(0 <= source < sources for source in links)
        assert parse_links(format_links(links), sources, targets) == links
