"""Data that does not fit is refused by name."""

import random

import pytest
import torch
from commands import assert_refused, lines_of, natlev, prepare, train, write
from hypothesis import given
from hypothesis import strategies as st

from fairseq_natlev import NatlevError
from fairseq_natlev.convert import marian
from fairseq_natlev.convert.pretrained import load_pretrained
from fairseq_natlev.corpus.prepare import PrepareSettings
from fairseq_natlev.corpus.prepare import prepare as prepare_here
from fairseq_natlev.distillation import mixing
from fairseq_natlev.distillation.given import GivenTranslations
from fairseq_natlev.distillation.splicing import spliced
from fairseq_natlev.formats.data_folder import DataFolder


def in_a_shells_order(lines):
    """As `cat out.*` joins the parts out.1 to out.15."""
    parts = {str(1 + start // 100): lines[start : start + 100] for start in range(0, 1500, 100)}
    return [line for name in sorted(parts) for line in parts[name]]


@pytest.mark.parametrize(
    ("side", "change", "cause"),
    [
        ("de", in_a_shells_order, "lines 101 to 200 .* out of order"),
        ("de", lambda lines: [*lines[1:], lines[0]], "out of order"),
        ("en", list, "the sources themselves"),
    ],
)
def test_translations_of_other_lines_are_refused(data, corpus, tmp_path, side, change, cause):
    path = write(tmp_path / "given", change(lines_of(corpus / f"train.{side}")))
    with pytest.raises(NatlevError, match=cause):
        GivenTranslations(path, DataFolder(data), None).check_fit()


def test_distill_takes_rough_translations_and_refuses_shuffled_ones(data, corpus, tmp_path):
    command = ("distill", data, "--destdir", tmp_path / "out", "--translations")
    lines = lines_of(corpus / "train.mt")
    shuffled = write(tmp_path / "shuffled", random.Random(0).sample(lines, len(lines)))
    assert_refused(natlev(*command, shuffled, check=False), "out of order", "--min-bleu 0")
    natlev(*command, corpus / "train.mt")
    assert list(DataFolder(tmp_path / "out").texts("train", "de")) == lines


def test_an_ensemble_as_a_teacher_is_refused(data, teacher, tmp_path):
    command = ("distill", data, "--path", f"{teacher}:{teacher}", "--destdir", tmp_path / "out")
    assert_refused(natlev(*command, check=False), "ensemble")


def test_a_stock_levt_with_a_reordered_dictionary_is_refused(real_data, tmp_path):
    stock = real_data / "stock"
    entries = lines_of(stock / "dict.txt")
    reordered = write(tmp_path / "dict.txt", entries[:20] + sorted(entries[20:]))
    for name in ("train.en", "train.de", "valid.en", "valid.de"):
        write(tmp_path / name, lines_of(real_data / f"multi30k/tok/valid{name[-3:]}")[:40])
    prepare(tmp_path, tmp_path / "data", "--bpe-codes", stock / "codes", "--srcdict", reordered)
    command = ("export", tmp_path / "data", "--path", stock / "levenshtein.pt")
    result = natlev(*command, "--destdir", tmp_path / "m", check=False)
    assert_refused(result, "another dictionary", one_line=False)


def pretrained_start(original, text, folder, *flags):
    prepare(text, folder / "data", "--vocabulary-from", original)
    start = ("--teacher", original, "--teacher-init", "all", "--uniform-copy", *flags)
    return train(folder / "data", "fertility", folder, 1, *start, check=False)


def test_a_marian_model_with_an_output_table_of_its_own_is_refused(hub_model):
    model = load_pretrained("AutoModelForSeq2SeqLM", hub_model("Marian"))
    model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight + 1)
    with pytest.raises(NatlevError, match="lm_head differs"):
        marian.weights(model, torch.arange(10))


def test_amp_is_refused_for_t5(hub_model, text, tmp_path):
    result = pretrained_start(hub_model("T5"), text, tmp_path, "--amp")
    assert_refused(result, "--amp", "--bf16-autocast", one_line=False)


@pytest.fixture
def mix(text, tmp_path):
    prefixes = {"trainpref": str(text / "train"), "validpref": str(text / "valid")}
    settings = PrepareSettings("en", "de", tmp_path / "data", **prefixes, bpe_merges=50)
    prepare_here(settings)

    def mix(*extra, splices=0):
        sources = [text / "train.en", *extra]
        mixing.prepare_mixed(settings, sources, None, 0, splices, tmp_path / "work/mixed")
        return list(DataFolder(tmp_path / "work/mixed").texts("train", "en"))

    (tmp_path / "work").mkdir()
    return mix


@pytest.mark.parametrize(
    ("name", "lines", "cause"),
    [
        ("empty.en", ["", " "], "holds no text"),
        ("fr.po", ['msgid "a dog"', 'msgstr "un chien"'], "a catalogue or a table"),
        ("pairs.en", ["a dog\tun chien"], "a catalogue or a table"),
    ],
)
def test_extra_sources_that_are_none_are_refused(mix, tmp_path, name, lines, cause):
    with pytest.raises(NatlevError, match=f"{name}: .*{cause}"):
        mix(write(tmp_path / name, lines))


def test_an_overlong_extra_source_is_counted(mix, tmp_path, capsys):
    assert "the dog" in mix(write(tmp_path / "more.en", ["a " * 600_000, "the dog"]))
    assert "more.en: dropped 1 overlong lines" in capsys.readouterr().err


def test_the_mixed_sources_lie_in_the_work_folder(mix, tmp_path, monkeypatch):
    seen = []

    def prepare(settings):
        seen.extend((tmp_path / "work").iterdir())
        prepare_here(settings)

    monkeypatch.setattr(mixing, "prepare", prepare)
    assert len(mix(splices=2)) == 300
    assert [path.name for path in seen] == ["mixed.sources.en"]
    assert [path.name for path in (tmp_path / "work").iterdir()] == ["mixed"]


LINES = st.lists(st.lists(st.sampled_from("abcd"), min_size=5, max_size=9), min_size=6, max_size=9)


@given(LINES)
def test_a_splice_is_new_and_joins_a_start_to_an_end_at_a_shared_word(sentences):
    lines = [" ".join(words) for words in sentences]
    try:
        found = list(spliced(lines, 3))
    except NatlevError:
        assert len(set(lines)) < len(lines)
        return
    assert len({*found} - {*lines}) == 3
    for line in found:
        cuts = range(2, len(line), 2)
        starts = {cut for cut in cuts if any(own.startswith(line[: cut + 1]) for own in lines)}
        assert any(own.endswith(line[cut:]) for cut in starts for own in lines)
