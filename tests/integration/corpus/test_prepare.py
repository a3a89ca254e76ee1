import json
import resource

import pytest
from commands import assert_refused, contents, natlev, prepare, run, spawn, write
from messy import LINES, REFUSED, SAME

from fairseq_natlev.formats.data_folder import DataFolder
from fairseq_natlev.formats.destinations import workplace


def stored(path, split, side=0):
    folder = DataFolder(path)
    sentences = folder.read(split)[side].block(0, 9999).sentences()
    symbols = folder.vocabularies[side].symbols
    return [folder.pipelines[side].decode(symbols[i] for i in ids) for ids in sentences]


@pytest.fixture
def text(tmp_path):
    for language in ("en", "de"):
        write(tmp_path / "text" / f"train.{language}", LINES)
    return tmp_path / "text"


def test_files_are_those_of_fairseq_preprocess(corpus, tmp_path):
    prepare(corpus, tmp_path / "ours", "--bpe", "none")
    prefixes = [part for s in ("train", "valid", "test") for part in (f"--{s}pref", corpus / s)]
    run(
        "fairseq-preprocess",
        "-s",
        "en",
        "-t",
        "de",
        *prefixes,
        "--joined-dictionary",
        "--destdir",
        tmp_path / "theirs",
    )
    ours = contents(tmp_path / "ours")
    theirs = contents(tmp_path / "theirs")
    del ours["natlev.json"], theirs["preprocess.log"]
    assert ours == theirs


def test_messy_files_give_the_clean_folder(text, tmp_path):
    results = []
    for number, content in enumerate(SAME.values()):
        (text / "train.en").write_bytes(content)
        prepare(text, tmp_path / str(number), "--bpe-merges", 20)
        results.append(contents(tmp_path / str(number)))
    assert stored(tmp_path / "0", "train") == LINES
    assert all(result == results[0] for result in results)


@pytest.mark.parametrize("encoding", REFUSED)
def test_other_encodings(text, tmp_path, encoding):
    (text / "train.en").write_bytes(REFUSED[encoding])
    assert_refused(prepare(text, tmp_path / "data", check=False), "train.en, line 1", "--encoding")
    assert [path.name for path in tmp_path.iterdir()] == ["text"]
    prepare(text, tmp_path / "data", "--encoding", f"en={encoding}")
    assert stored(tmp_path / "data", "train", 0) == stored(tmp_path / "data", "train", 1) == LINES


@pytest.mark.parametrize("short", ["de", "mt"])
def test_unequal_line_counts(text, tmp_path, short):
    write(text / "train.mt", LINES)
    write(text / f"train.{short}", LINES[:2])
    result = prepare(text, tmp_path / "data", "--draft-lang", "mt", check=False)
    assert_refused(result, "train.en has 3", f"train.{short} has 2")


def test_only_training_drops_pairs(text, tmp_path):
    english = ["a", "", "c", "d " * 9, "e"]
    german = ["A", "B", " ", "D", "E"]
    for split in ("train", "valid"):
        write(text / f"{split}.en", english + ["f" * 200_000] * (split == "train"))
        write(text / f"{split}.de", german + ["F"] * (split == "train"))
    result = prepare(text, tmp_path / "data", "--bpe", "none", "--max-length", 8)
    assert "dropped 2 empty; dropped 2 overlong" in result.err
    assert [stored(tmp_path / "data", "train", side) for side in (0, 1)] == [["a", "e"], ["A", "E"]]
    assert len(stored(tmp_path / "data", "valid")) == 5
    record = json.loads((tmp_path / "data/natlev.json").read_text())
    assert record["splits"]["train"]["dropped"] == {"empty": 2, "overlong": 2}


@pytest.mark.parametrize("bpe", [("--bpe", "none"), ("--bpe-merges", 50)])
def test_control_words_stay_text(text, tmp_path, bpe):
    lines = ["<s> a </s> <pad> b@@ <unk> ||| @@"] * 3
    write(text / "train.en", lines)
    prepare(text, tmp_path / "data", *bpe)
    assert stored(tmp_path / "data", "train") == lines
    assert DataFolder(tmp_path / "data").read("train")[0].block(0, 3).tokens.min() > 3


def test_a_teachers_dictionary_and_codes_are_reused(text, data, tmp_path):
    dictionary = ("--srcdict", data / "dict.en.txt")
    assert_refused(prepare(text, tmp_path / "data", *dictionary, check=False), "--bpe-codes")
    cut = write(tmp_path / "cut", ["a b 2", "c"])
    assert_refused(prepare(text, tmp_path / "data", "--bpe-codes", cut, check=False), "cut, line 2")
    prepare(text, tmp_path / "data", *dictionary, "--bpe-codes", data / "codes")
    for name in ("codes", "dict.en.txt", "dict.de.txt"):
        assert (tmp_path / "data" / name).read_bytes() == (data / name).read_bytes()


def test_other_work_is_never_overwritten(text):
    before = contents(text)
    assert_refused(prepare(text, text, check=False), "--overwrite")
    assert contents(text) == before
    write(text / "valid.en-de.en.idx", ["from an earlier result"])
    prepare(text, text, "--overwrite")
    assert before.items() <= contents(text).items()
    assert not (text / "valid.en-de.en.idx").exists()


def test_a_full_disk_or_a_kill_leaves_nothing_and_the_rerun_works(corpus, tmp_path):
    command = [
        "prepare",
        "-s",
        "en",
        "-t",
        "de",
        "--trainpref",
        corpus / "train",
        "--destdir",
        tmp_path / "data",
    ]
    result = spawn(
        "natlev",
        *command,
        check=False,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000)),
    )
    assert_refused(result, tmp_path / "data", "File too large")
    assert not any(tmp_path.iterdir())
    write(workplace(tmp_path / "data", "partial") / "test.en-de.en.bin", ["left by a kill"])
    natlev(*command)
    assert [path.name for path in tmp_path.iterdir()] == ["data"]
    assert DataFolder(tmp_path / "data").splits() == ["train"]


def test_missing_and_empty_files(text, tmp_path):
    (text / "train.de").unlink()
    assert_refused(prepare(text, tmp_path / "data", check=False), "train.de", "no such file")
    write(text / "train.de", [""] * 3)
    assert_refused(prepare(text, tmp_path / "data", check=False), "no usable sentence pair")
