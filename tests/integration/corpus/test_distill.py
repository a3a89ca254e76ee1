import json
import shutil
import subprocess
import time

import pytest
import torch
from commands import BIN, assert_refused, contents, generate, lines_of, natlev, prepare, write

from fairseq_natlev.distillation import distill as distilling
from fairseq_natlev.distillation.checkpoint import CheckpointTeacher
from fairseq_natlev.distillation.teachers import Dropped, Source, TeacherOptions
from fairseq_natlev.formats.data_folder import DataFolder
from fairseq_natlev.formats.destinations import workplace
from fairseq_natlev.formats.manifests import SplitFacts
from fairseq_natlev.tasks.scorer import TransformerScorer


@pytest.fixture(scope="module")
def small(built, corpus, data):
    def make(folder):
        for path in corpus.iterdir():
            write(folder / "text" / path.name, lines_of(path)[:120])
        subwords = ("--srcdict", data / "dict.en.txt", "--bpe-codes", data / "codes")
        prepare(folder / "text", folder / "data", *subwords, "--draft-lang", "mt")

    return built("small", make) / "data"


@pytest.fixture(scope="module")
def command(small, teacher):
    return [
        "distill",
        small,
        "--path",
        teacher,
        "--chunk-size",
        10,
        "--engine",
        "fairseq",
        "--device",
        "cpu",
        "--destdir",
    ]


@pytest.fixture(scope="module")
def distilled(built, command):
    return built("distilled", lambda folder: natlev(*command, folder))


def targets(path):
    folder = DataFolder(path)
    sentences = folder.read("train")[1].block(0, 999).sentences()
    return [
        folder.pipelines[1].decode(folder.vocabularies[1].symbols[i] for i in s) for s in sentences
    ]


def test_only_the_training_targets_change(small, distilled, teacher):
    before = contents(small)
    after = contents(distilled)
    changed = {name for name in before if before[name] != after[name]}
    assert changed <= {"natlev.json", "train.en-de.de.bin", "train.en-de.de.idx"}
    assert (
        targets(distilled)
        == generate(small, None, teacher, "--gen-subset", "train", "--beam", 4).best
    )
    scoring = (
        "--gen-subset",
        "valid",
        "--beam",
        4,
        "--scoring",
        "sacrebleu",
        "--sacrebleu-tokenizer",
        "none",
    )
    bleu = json.loads(after["natlev.json"])["distilled"]["valid_bleu"]
    assert f"= {bleu['score']:.2f} " in generate(small, None, teacher, *scoring).lines[-1]
    assert "tok:none" in bleu["signature"]


def test_shards_make_the_same_folder(command, distilled, tmp_path):
    for shard in (2, 0, 1):
        assert not (tmp_path / "out").exists()
        natlev(*command, tmp_path / "out", "--num-shards", 3, "--shard-id", shard)
    assert contents(tmp_path / "out") == contents(distilled)
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_resumes_after_a_kill(command, distilled, tmp_path):
    destination = tmp_path / "out"
    # One of two shards, so that the run cannot finish before the kill lands.
    process = subprocess.Popen(
        [BIN / "natlev", *map(str, command), destination, "--num-shards", "2"]
    )
    while process.poll() is None and not any(workplace(destination, "chunks").glob("train*.json")):
        time.sleep(0.005)
    process.kill()
    process.wait()
    assert not destination.exists()
    assert_refused(natlev(*command, destination, "--beam", 1, check=False), "unfinished run")
    assert "resuming" in natlev(*command, destination).err
    assert contents(destination) == contents(distilled)
    assert_refused(natlev(*command, destination, check=False), "--overwrite")


def test_ctranslate2_gives_the_same_targets(command, distilled, tmp_path):
    pytest.importorskip("ctranslate2")
    natlev(*command, tmp_path / "out", "--engine", "ctranslate2")
    assert (
        sum(a == b for a, b in zip(targets(tmp_path / "out"), targets(distilled), strict=True))
        >= 117
    )


@pytest.mark.parametrize(("beam", "lenpen"), [(1, 1.0), (4, 1.0), (3, 2.0)])
def test_our_search_gives_fairseqs_text(small, teacher, beam, lenpen):
    folder = DataFolder(small)
    sources = [Source(0, "", ids) for ids in folder.read("train")[0].block(0, 60).sentences()]
    ours, theirs = (
        CheckpointTeacher(teacher, folder, torch.device("cpu"), TeacherOptions(name, beam, lenpen))
        for name in ("natlev", "fairseq")
    )
    expected = theirs.translate(sources)
    assert len({len(output) for output in expected}) > 3
    assert ours.translate(sources) == expected
    assert [ours.translate([source])[0] for source in sources[:5]] == expected[:5]


def test_our_search_drops_a_text_that_never_ends(small, teacher):
    ours = CheckpointTeacher(
        teacher, DataFolder(small), torch.device("cpu"), TeacherOptions("natlev")
    )
    ours.scorer.network.word_logits = lambda states: torch.arange(20.0).repeat(len(states), 1)
    assert ours.translate([Source(0, "", [5, 6]), Source(1, "", [7])]) == [Dropped.LOOPING] * 2


def test_ctranslate2_leaves_torch_its_threads(small, teacher):
    pytest.importorskip("ctranslate2")
    folder = DataFolder(small)
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        CheckpointTeacher(teacher, folder, torch.device("cpu"), TeacherOptions("ctranslate2"))
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(before)


def test_empty_and_looping_outputs_are_dropped_with_their_drafts(
    small, teacher, tmp_path, monkeypatch
):
    def answers(_, sources):
        return [[], [5, 6] * 4, Dropped.LOOPING, *([9, 9, 8] for _ in sources[3:])]

    monkeypatch.setattr(CheckpointTeacher, "translate", answers)
    settings = distilling.DistillSettings(teacher, tmp_path / "out", TeacherOptions("fairseq"))
    distilling.distill(DataFolder(small), settings)
    before = DataFolder(small)
    after = DataFolder(tmp_path / "out")
    assert after.manifest.splits["train"] == SplitFacts(117, {"empty": 1, "looping": 2})
    for old, new in zip(*(f.read("train", "en", "mt") for f in (before, after)), strict=True):
        assert new.block(0, 999).sentences() == old.block(3, 999).sentences()


@pytest.mark.parametrize("change", ["size", "order"])
def test_a_teacher_with_another_dictionary(small, teacher, tmp_path, change):
    folder = shutil.copytree(small, tmp_path / "data")
    for path in folder.glob("dict.*"):
        write(path, lines_of(path)[::-1] if change == "order" else [*lines_of(path), "more 1"])
    result = natlev(
        "distill", folder, "--path", teacher, "--destdir", tmp_path / "out", check=False
    )
    assert_refused(result, teacher, "dictionary")


def test_another_dictionary_is_noticed_without_the_original(real_data, tmp_path):
    stock = real_data / "stock"
    dictionary = write(tmp_path / "dict", sorted(lines_of(stock / "dict.txt")))
    text = ("-s", "en", "-t", "de", "--validpref", real_data / "multi30k/tok/valid")
    natlev(
        "prepare",
        *text,
        "--srcdict",
        dictionary,
        "--bpe-codes",
        stock / "codes",
        "--destdir",
        tmp_path / "data",
    )
    with pytest.raises(ValueError, match="another dictionary"):
        TransformerScorer.load(stock / "teacher.pt", DataFolder(tmp_path / "data"))
