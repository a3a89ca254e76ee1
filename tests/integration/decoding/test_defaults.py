"""The best text with no flags: from an export, and from fairseq's own commands."""

import itertools
import json
import re
import shutil

import pytest
import torch
from commands import (
    OPTIMISER,
    assert_fairseq_refused,
    assert_refused,
    generate,
    interactive,
    natlev,
    run,
    train,
    write,
)
from sacrebleu import corpus_bleu

from fairseq_natlev import Translator
from fairseq_natlev.tasks.checkpoints import load_state
from fairseq_natlev.text.reader import read_texts


def stored(model):
    return json.loads((model / "natlev.json").read_text())["decoding"]


@pytest.fixture(scope="module")
def ctc(built, data, checkpoint):
    flags = ("--start-from", checkpoint("fertility"), "--spare-slots", 1, "--copy-encoder-states")
    return (
        built("briefly ctc", lambda folder: train(data, "fertility", folder, 40, *flags))
        / "checkpoint_last.pt"
    )


@pytest.fixture(scope="module")
def tuned(built, data, ctc):
    return built("tuned", lambda folder: natlev("export", data, "--path", ctc, "--destdir", folder))


def test_an_export_is_tuned_and_keeps_given_flags(tuned, data, ctc, tmp_path):
    assert stored(tuned)["search"]
    assert stored(tuned).keys() > {"search"}
    natlev("export", data, "--path", ctc, "--eos-penalty", -2, "--destdir", tmp_path / "given")
    assert stored(tmp_path / "given")["eos_penalty"] == -2
    natlev("export", tuned, "--path", tuned / "model.pt", "--destdir", tmp_path / "again")
    assert stored(tmp_path / "again") == stored(tuned)


def test_fairseq_follows_an_exports_settings_unless_a_flag_differs(tuned, data, ctc, sources):
    expected = Translator.load(tuned).translate(sources)
    result = generate(data, "fertility", tuned / "model.pt")
    assert result.best == expected == interactive(tuned, "fertility", sources).best
    assert re.search("settings stored in .*: using .*--search", result.log)
    plain = ("--no-search", "--iter-decode-eos-penalty", 0)
    result = generate(data, "fertility", tuned / "model.pt", *plain)
    assert result.best == generate(data, "fertility", ctc, *plain).best != expected
    assert re.search("overridden by flags: .*search", result.log)


def test_the_search_on_a_checkpoint_takes_cached_tables_from_its_data(
    data, checkpoint, exported, sources, kind, tmp_path
):
    data = shutil.copytree(data, tmp_path / "data", ignore=shutil.ignore_patterns(".*"))
    expected = Translator.load(exported(kind), search=True, search_weight=2).translate(sources)
    assert expected != Translator.load(exported(kind)).translate(sources)
    before = set(data.rglob("*"))
    seen = []
    for _ in range(2):
        assert (
            generate(data, kind, checkpoint(kind), "--search", "--search-weight", 2).best
            == expected
        )
        seen.append({path: path.stat().st_mtime_ns for path in set(data.rglob("*")) - before})
    assert seen[0] == seen[1] != {}


def test_validation_has_the_search(data, checkpoint, exported, sources, references, tmp_path):
    flags = ("--finetune-from-model", checkpoint("fertility"), "--lr", 1e-9, "--eval-bleu")
    flags += ("--eval-tokenized-bleu", "--valid-subset", "test", "--search", "--search-weight", 2)
    log = train(data, "fertility", tmp_path, 1, *flags).log

    def bleu(**options):
        lines = Translator.load(exported("fertility"), **options).translate(sources)
        return round(corpus_bleu(lines, [references], tokenize="none", force=True).score, 2)

    logged = float(re.findall(r'"test_bleu": "(.*?)"', log)[-1])
    assert logged == bleu(search=True, search_weight=2) != bleu()


def test_a_bare_ctc_checkpoint_writes_the_right_length(real_data, tmp_path):
    model = real_data / "released/one-pass"
    for split, side in itertools.product(("valid", "test"), ("en", "fr")):
        (lines,) = read_texts([real_data / f"europarl/{split}.{side}.gz"])
        write(tmp_path / f"{split}.{side}", lines[:128])
    text = ("--validpref", tmp_path / "valid", "--testpref", tmp_path / "test")
    natlev(
        "prepare",
        "-s",
        "en",
        "-t",
        "fr",
        *text,
        "--vocabulary-from",
        model,
        "--destdir",
        tmp_path / "d",
    )
    bare = shutil.copy(model / "model.pt", tmp_path)

    def length(*flags):
        found = generate(
            tmp_path / "d", "fertility", bare, "--remove-bpe", "sentencepiece", *flags
        ).best
        return len(" ".join(found).split()) / len((tmp_path / "test.fr").read_text().split())

    assert length("--iter-decode-eos-penalty", 0) < 0.95 < length() < 1.05


@pytest.mark.parametrize("flag", ["--finetune-from-model", "--start-from"])
def test_a_checkpoints_settings_travel_with_its_weights(data, ctc, tmp_path, flag):
    name = "natlev_fertility"
    flags = ("--user-dir", "fairseq_natlev", "--task", name, "--arch", name, "--criterion", name)
    brief = ("--lr", 1e-9, "--max-update", 1, "--save-dir", tmp_path, "--max-fertility", 49)
    changed = ("--spare-slots", 0.5) if flag == "--start-from" else ()
    log = run("fairseq-train", data, *flags, *OPTIMISER, *brief, flag, ctc, *changed).log
    path = tmp_path / "checkpoint_last.pt"
    if changed:
        assert "flags change --spare-slots 0.5 (it has 1.0)" in log
        assert load_state(path)["cfg"].model.copy_encoder_states
    else:
        assert generate(data, "fertility", path).best == generate(data, "fertility", ctc).best


def test_int8_takes_the_cpu_beside_a_gpu(raw_models, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr("fairseq_natlev.translator.loading._sees_a_gpu", lambda: True)
    assert all(Translator.load(raw_models["fertility"], int8=True).translate(["The dog."]))


@pytest.mark.parametrize(
    ("kind", "flags", "needed"),
    [
        ("fertility", ["--search-weight", 1], "--search"),
        ("fertility", ["--seed", 3], "npd"),
        ("levenshtein", ["--memory-threshold", 0.9], "--memory"),
        ("levenshtein", ["--edit-subwords"], "draft model"),
        ("levenshtein", ["--from-nothing"], "--fertility-start"),
    ],
)
def test_an_option_that_would_do_nothing_is_refused(exported, kind, flags, needed):
    assert_refused(natlev("translate", exported(kind), *flags, check=False), flags[0], needed)


def test_a_pair_longer_than_a_batch_is_skipped_and_valid_gets_room(data, tmp_path, kind):
    result = train(data, kind, tmp_path, 2, "--max-tokens", 9, "--required-batch-size-multiple", 1)
    assert re.search(r"[1-9]\d* .*--max-tokens", result.log)
    assert '"valid_loss"' in result.log


@pytest.mark.parametrize(
    ("flags", "advice"),
    [(["--noise", "random_delete"], "roll-in"), (["--pred-length-offset"], "--uniform-copy")],
)
def test_a_stock_flag_is_refused_with_its_replacement(data, tmp_path, flags, advice):
    assert_fairseq_refused(
        train(data, "levenshtein", tmp_path, 1, *flags, check=False), flags[0], advice
    )
