"""SentencePiece, Moses and BPE behind one interface."""

import json
import shutil

import pytest
import sacrebleu
from commands import assert_refused, generate, lines_of, natlev, prepare, train, write

from fairseq_natlev import Translator
from fairseq_natlev.formats.data_folder import DataFolder
from fairseq_natlev.text.metrics import Metrics


def test_chinese_gets_no_spaces_and_its_own_bleu(tmp_path):
    chinese = ["我们有2048本书\uff0c很好。", "他们喜欢学习。"] * 5
    write(tmp_path / "train.en", ["We have 2048 books, good.", "They like learning."] * 5)
    write(tmp_path / "train.de", chinese)
    assert_refused(
        prepare(tmp_path, tmp_path / "data", "--sentencepiece-size", 20, check=False), "at least"
    )
    prepare(tmp_path, tmp_path / "data", "--sentencepiece-size", 400)
    folder = DataFolder(tmp_path / "data")
    assert folder.references("train") == chinese
    assert {"2", "0", "4", "8"} <= set(folder.pipelines[1].encode(chinese[0]))
    for language, name in (("zh-CN", "tok:zh"), ("ja", "tok:ja-mecab")):
        metrics = Metrics(chinese, chinese, language, raw=True)
        assert metrics(chinese)["bleu"] == 100
        assert name in metrics.signatures()["bleu"]


def test_separate_codes_and_dictionaries_and_lower_casing(tmp_path):
    write(tmp_path / "train.en", ["AB ab"] * 3)
    write(tmp_path / "train.de", ["Ab CD"] * 3)
    codes = [
        write(tmp_path / name, [merge]) for name, merge in (("s", "a b</w> 1"), ("t", "c d</w> 1"))
    ]
    flags = ("--bpe-codes", codes[0], "--target-bpe-codes", codes[1], "--lowercase")
    prepare(tmp_path, tmp_path / "data", *flags)
    source, target = (
        {s for s, n in v.rows if n} for v in DataFolder(tmp_path / "data").vocabularies
    )
    assert (source, target) == ({"ab"}, {"a@@", "b", "cd"})
    given = ("--srcdict", tmp_path / "data/dict.en.txt", "--tgtdict", tmp_path / "data/dict.de.txt")
    prepare(tmp_path, tmp_path / "again", *flags, *given)
    assert DataFolder(tmp_path / "again").references("train") == ["ab cd"] * 3


def test_capitals_are_translated_and_unknown_characters_counted(exported, raw_models, sources):
    lower = Translator.load(exported("fertility"))
    assert lower.translate([sources[0].upper()]) == lower.translate(sources[:1])
    cased = Translator.load(raw_models["fertility"])
    line = "The old dog sees the cat at 12."
    assert cased.translate([line.upper()]) == [cased.translate([line])[0].upper()]
    assert "2 unknown characters" in natlev("translate", exported("fertility"), stdin="the ЖЖ").err


def test_valid_bleu_is_sacrebleus_on_the_raw_references(
    data, corpus, checkpoint, sources, references, tmp_path
):
    raw = [line.replace("hund", "hünd").replace("die", "diße") for line in references]
    text = shutil.copytree(corpus, tmp_path / "text")
    write(text / "valid.en", sources)
    write(text / "valid.de", raw)
    prepare(
        text, tmp_path / "data", "--srcdict", data / "dict.en.txt", "--bpe-codes", data / "codes"
    )
    start = ("--finetune-from-model", checkpoint("levenshtein"), "--eval-bleu")
    log = train(tmp_path / "data", "levenshtein", tmp_path, 1, *start).log
    logged = json.loads(
        next(line for line in log.split("\n") if '"valid_bleu"' in line).split(" | ")[-1]
    )
    decoded = generate(
        tmp_path / "data", "levenshtein", tmp_path / "checkpoint_last.pt", "--gen-subset", "valid"
    )
    assert float(logged["valid_bleu"]) == round(
        sacrebleu.corpus_bleu(decoded.best, [raw], force=True).score, 2
    )
    assert "cannot equal sacrebleu's" in decoded.log
    assert DataFolder(tmp_path / "data").references("valid") == lines_of(text / "valid.de")


@pytest.mark.parametrize("term", ["Stadt", "Ж"])
def test_a_term_that_the_stock_model_cannot_read(real_data, built, term):
    def make(folder):
        stock = real_data / "stock"
        natlev(
            "export",
            real_data / "released/levenshtein",
            "--path",
            stock / "levenshtein.pt",
            "--destdir",
            folder,
        )

    translator = Translator.load(built("stock-model", make))
    (found,) = translator.translate(["a man is walking through the city ."], terms=[[term]])
    assert term in found.split()
    assert len(found.split()) >= 6
