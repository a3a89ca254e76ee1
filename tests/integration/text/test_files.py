"""Files as people save them, and files that are not what a flag asks for."""

import gzip
import os
import shutil
import sys
import threading

from commands import (
    assert_fairseq_refused,
    assert_refused,
    contents,
    lines_of,
    natlev,
    prepare,
    spawn,
    text_of,
    train,
    write,
)

from fairseq_natlev import Translator


def test_a_dictionary_that_fairseq_trains_with_also_exports(data, tmp_path):
    copy = shutil.copytree(data, tmp_path / "da:ta")
    first, second, *rest = lines_of(data / "dict.en.txt")
    lines = [f"\ufeff{first}", f"{second.split()[0]} -2", *rest, "<unk> 0 #fairseq:overwrite"]
    for path in copy.glob("dict.*"):
        write(path, lines)
    train(copy, "fertility", tmp_path / "a:b", 1, "--disable-validation")
    natlev(
        "export", copy, "--path", tmp_path / "a:b/checkpoint_last.pt", "--destdir", tmp_path / "c:d"
    )
    symbols = Translator.load(str(tmp_path / "c:d")).folder.vocabularies[1].symbols
    assert (symbols[4], symbols[-1], len(symbols)) == (first.split()[0], "<unk>", len(lines) + 4)


def test_word_links_are_spread_over_subwords(tmp_path):
    write(tmp_path / "train.en", ["ab c"] * 4)
    write(tmp_path / "train.de", ["x yzw"] * 4)
    prepare(tmp_path, tmp_path / "data", "--bpe-codes", write(tmp_path / "codes", ["q r</w> 1"]))
    links = write(tmp_path / "links", ["1-0 0-1"] * 4 + [""])
    result = natlev("align", tmp_path / "data", "--links", links, "--write-links", tmp_path / "out")
    assert "links words" in result.err
    assert lines_of(tmp_path / "out") == ["2-0 0-1 0-2 1-3"] * 4
    assert contents(tmp_path / "data")["fertilities/train.fertility.bin"][:6] == b"\2\0\1\0\1\0"


def test_warnings_for_a_glossary_as_terms_and_a_draft_without_a_source(raw_models, tmp_path):
    model = raw_models["levenshtein"]
    terms = write(tmp_path / "terms", ["dog\thund", "cat\tkatze"])
    assert "--glossary" in natlev("translate", model, "--terms", terms, stdin="A cat.\nA dog.").err
    assert_refused(
        natlev("translate", model, "--terms", terms, stdin="A.", check=False), "--glossary"
    )
    result = natlev("translate", model, "--drafts", terms, stdin="A cat.\n\n")
    assert "line 2: the source is empty" in result.err
    assert "--glossary" not in result.err


def test_two_fifos_from_one_writer(raw_models, tmp_path):
    names = (tmp_path / "input", tmp_path / "drafts")
    lines = ["", " " * 40_000] * 3
    for name in names:
        os.mkfifo(name)

    def feed():
        with names[1].open("w") as second, names[0].open("w") as first:
            for line in lines:
                print(line, file=second, flush=True)
                print(line, file=first, flush=True)

    threading.Thread(target=feed, daemon=True).start()
    result = natlev(
        "translate", raw_models["levenshtein"], "--input", names[0], "--drafts", names[1]
    )
    assert result.out == text_of([""] * 6)


def test_an_open_quote_in_a_large_csv_is_one_line(raw_models, tmp_path):
    terms = write(tmp_path / "terms.csv", ["dog,Hund", '"cat,Katze', *["mouse,Maus"] * 20_000])
    result = natlev("translate", raw_models["fertility"], "--glossary", terms, check=False)
    assert_refused(result, "terms.csv", "2", "quote")


def test_a_tmx_full_of_other_elements_needs_little_memory(raw_models, tmp_path):
    unit = '<tu><tuv xml:lang="en"><seg>A.</seg></tuv><tuv xml:lang="de"><seg>B.</seg></tuv></tu>'
    content = "<tmx><body>" + '<x a="1"/>' * 1_500_000 + f"{unit}</body></tmx>"
    (tmp_path / "memory.tmx.gz").write_bytes(gzip.compress(content.encode(), 1))
    command = (
        "natlev",
        "translate",
        raw_models["levenshtein"],
        "--memory",
        tmp_path / "memory.tmx.gz",
    )
    measured = """import os, sys
child = os.spawnvp(os.P_NOWAIT, "natlev", sys.argv[1:])
print(os.wait4(child, 0)[2].ru_maxrss)"""
    text, kilobytes = spawn(sys.executable, "-c", measured, *command, input="A.\n").lines
    assert text == "B."
    assert int(kilobytes) < 300_000


def test_raw_datasets_ask_for_their_languages(data, corpus, tmp_path):
    for path in [*data.glob("dict.*"), *corpus.glob("train.*")]:
        shutil.copy(path, tmp_path / path.name.replace("train.", "train.en-de."))
    result = train(
        tmp_path, "levenshtein", tmp_path / "out", 1, "--dataset-impl", "raw", check=False
    )
    assert_fairseq_refused(result, "-s", "-t")
