"""fairseq's commands ask a checkpoint what it knows, and refuse what they would pass over."""

import json
import re
import shutil

import pytest
import torch
from commands import (
    ROOT,
    assert_fairseq_refused,
    assert_refused,
    generate,
    lines_of,
    natlev,
    prepare,
    run,
    spawn,
    train,
    write,
)

from fairseq_natlev import NatlevError, Translator

FROZEN = ROOT / "tests/frozen"
DATA = FROZEN / "v3/data"


def validated(data, kind, path, *flags):
    common = ("--user-dir", "fairseq_natlev", "--task", f"natlev_{kind}", "--max-tokens", 500)
    flags = (*common, "--num-workers", 0, "--log-format", "json", "--cpu", *flags)
    return last_validation(run("fairseq-validate", data, "--path", path, *flags))


def last_validation(result):
    return json.loads(re.findall(r'\{.*"valid_loss".*\}', result.log)[-1])


def test_validate_gives_trainings_figures_from_a_checkpoint_and_an_export(
    data, checkpoint, kind, tmp_path
):
    flags = ("--eval-bleu", "--start-from", checkpoint(kind), "--label-smoothing", 0.3)
    trained = last_validation(train(data, kind, tmp_path, 1, *flags))
    last = tmp_path / "checkpoint_last.pt"
    natlev("export", data, "--path", last, "--no-tune", "--destdir", tmp_path / "m")
    for path in (last, tmp_path / "m/model.pt"):
        found = validated(data, kind, path, "--eval-bleu")
        assert float(found["valid_loss"]) == pytest.approx(float(trained["valid_loss"]), abs=2e-3)
        assert found["valid_bleu"] == trained["valid_bleu"]


def test_validate_opens_an_older_export(kind):
    assert float(validated(DATA, kind, FROZEN / f"v3/{kind}-model/model.pt")["valid_loss"]) > 0


def test_a_copy_of_an_exports_checkpoint_exports(tmp_path):
    copy = shutil.copy(FROZEN / "v3/levenshtein-model/model.pt", tmp_path / "copy.pt")
    natlev("export", DATA, "--path", copy, "--no-tune", "--destdir", tmp_path / "m")
    found = Translator.load(tmp_path / "m").translate(lines_of(FROZEN / "v3/input.en"))
    assert found == lines_of(FROZEN / "v3/levenshtein.expected.de")


def test_hydra_names_the_cause_of_an_error_in_one_line(tmp_path):
    settings = """# @package _group_
common: {user_dir: fairseq_natlev, cpu: true}
task: {_name: natlev_levenshtein, data: nowhere}
model: {_name: natlev_levenshtein_tiny}
criterion: {_name: natlev_levenshtein}
dataset: {max_tokens: 200}
distributed_training: {distributed_world_size: 1}"""
    write(tmp_path / "own.yaml", [settings])
    command = ("fairseq-hydra-train", "--config-dir", tmp_path, "--config-name", "own")
    result = spawn(*command, cwd=tmp_path, check=False)
    assert "natlev: error: nowhere: no such folder\n" in result.err
    assert (result.code, "Traceback" in result.err) == (1, False)


@pytest.mark.parametrize("key", ["iter_decode_max_iter", "no_such_key"])
def test_a_model_override_that_decoding_would_not_read_is_refused(key):
    flags = ("--model-overrides", f'{{"{key}": 0}}')
    result = generate(DATA, "levenshtein", FROZEN / "v3/levenshtein.pt", *flags, check=False)
    assert_fairseq_refused(result, "--model-overrides", key)


def test_the_other_direction_is_refused(data, checkpoint, exported):
    for path in (checkpoint("levenshtein"), exported("levenshtein") / "model.pt"):
        result = generate(data, "levenshtein", path, "-s", "de", "-t", "en", check=False)
        assert_fairseq_refused(result, "en-de", "de-en")


def test_all_of_stocks_flags_are_named_at_once(tmp_path):
    flags = ("--noise", "full_mask", "--length-loss-factor", 0.1, "--bf16")
    result = train(DATA, "fertility", tmp_path, 1, *flags, check=False)
    scale = "--fertility-weight, times the mean number of tokens"
    assert_fairseq_refused(result, "--noise", scale, "--bf16-autocast")


def test_a_models_own_length_limit_holds(tmp_path):
    for name in ("train.en", "train.de", "valid.en", "valid.de", "test.en", "test.de"):
        write(tmp_path / name, ["a b " * 520])
    prepare(tmp_path, tmp_path / "data", "--bpe", "none", "--max-length", 1100)
    limits = ("--max-source-positions", 1100, "--max-target-positions", 1100, "--max-tokens", 1100)
    train(tmp_path / "data", "levenshtein", tmp_path, 1, *limits, "--disable-validation")
    flags = ("--iter-decode-max-iter", 0, "--iter-decode-eos-penalty", 99)
    assert generate(tmp_path / "data", "levenshtein", tmp_path / "checkpoint_last.pt", *flags).best[
        0
    ]


def test_patience_goes_on_after_a_resume(tmp_path):
    flags = ("--lr", 0, "--stop-min-lr", -1, "--lr-scheduler", "fixed", "--patience", 2)
    flags += ("--validate-interval", 1, "--save-interval", 1, "--max-tokens", 9000)
    train(DATA, "levenshtein", tmp_path, 0, *flags, "--max-epoch", 2)
    log = train(DATA, "levenshtein", tmp_path, 0, *flags, "--max-epoch", 9).log
    assert re.findall(r"end of epoch (\d+)", log) == ["3"]


def test_a_model_that_never_started_from_nothing_needs_drafts(data, sources, tmp_path):
    train(data, "levenshtein", tmp_path, 1, "--draft-lang", "mt", "--draft-dropout", 0)
    last = tmp_path / "checkpoint_last.pt"
    assert_fairseq_refused(generate(data, "levenshtein", last, check=False), "--draft-dropout 0")
    natlev("export", data, "--path", last, "--no-tune", "--destdir", tmp_path / "m")
    translator = Translator.load(tmp_path / "m", keep_bias=99, eos_penalty=-99)
    assert translator.translate(sources[:1], ["der hund"]) == ["der hund"]
    with pytest.raises(NatlevError, match="--draft-dropout 0"):
        translator.translate(sources[:1])


def test_a_drafts_unknown_subword_comes_back(text, tmp_path):
    drafts = [f"{line} straßenbahn" for line in lines_of(text / "test.de")]
    write(text / "test.mt", drafts)
    subwords = ("--srcdict", DATA / "dict.en.txt", "--bpe-codes", DATA / "codes")
    prepare(text, tmp_path / "data", *subwords, "--draft-lang", "mt")
    flags = ("--draft-lang", "mt", "--keep-bias", 100, "--iter-decode-eos-penalty", -100)
    found = generate(tmp_path / "data", "levenshtein", FROZEN / "v3/levenshtein.pt", *flags)
    assert found.best == drafts


def test_an_average_is_the_plain_mean_and_decodes_as_a_checkpoint(tmp_path):
    first = FROZEN / "v3/levenshtein.pt"
    state = torch.load(first)
    name = "deletion_head.weight"
    expected = 2 * state["model"][name]
    state["model"][name] *= 3
    torch.save(state, tmp_path / "second.pt")
    natlev("average", first, tmp_path / "second.pt", "--output", tmp_path / "mean.pt")
    assert torch.allclose(torch.load(tmp_path / "mean.pt")["model"][name], expected)
    found = generate(DATA, "levenshtein", tmp_path / "mean.pt")
    assert "settings stored" not in found.log
    assert found.best[0] == lines_of(FROZEN / "v3/levenshtein.expected.de")[0]
    command = ("average", first, FROZEN / "v3/fertility.pt", "--output", tmp_path / "other.pt")
    assert_refused(natlev(*command, check=False), "cannot be averaged", one_line=False)
