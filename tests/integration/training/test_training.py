import json
import math
import os
import shutil

import pytest
import torch
from commands import (
    assert_fairseq_refused,
    generate,
    lines_of,
    natlev,
    prepare,
    train,
    write,
)
from sacrebleu import corpus_bleu

from fairseq_natlev.formats.data_folder import DataFolder
from fairseq_natlev.tasks import checkpoints
from fairseq_natlev.tasks.scorer import TransformerScorer

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def last_log(result, tag):
    lines = [
        line.split(f"| {tag} | ")[1] for line in result.log.split("\n") if f"| {tag} | {{" in line
    ]
    return {
        name.removeprefix(f"{tag}_"): float(value) for name, value in json.loads(lines[-1]).items()
    }


def overfit(english, german, kind, updates, folder):
    for split in ("train", "valid", "test"):
        write(folder / f"{split}.en", english)
        write(folder / f"{split}.de", german)
    prepare(folder, folder / "data", "--bpe", "none")
    natlev("align", folder / "data")
    schedule = ("--lr-scheduler", "polynomial_decay", "--total-num-update", updates, "--lr", 0.01)
    train(
        folder / "data",
        kind,
        folder,
        updates,
        *schedule,
        "--optimizer",
        "muon",
        "--max-tokens",
        2000,
    )
    return generate(folder / "data", kind, folder / "checkpoint_last.pt").best


def test_overfits_32_real_pairs(real_data, tmp_path):
    english, german = (
        lines_of(real_data / f"multi30k/tok/train.{side}")[:32] for side in ("en", "de")
    )
    assert overfit(english, german, "levenshtein", 200, tmp_path) == german


def test_overfits_32_toy_pairs(sources, references, tmp_path, kind):
    if kind == "levenshtein" and os.environ.get("NATLEV_DATA"):
        pytest.skip("it overfits real pairs, which is harder")
    assert overfit(sources[:32], references[:32], kind, 150, tmp_path) == references[:32]


def test_eval_bleu_is_real_bleu_and_picks_the_best(data, checkpoint, references, tmp_path, kind):
    bleu = (
        "--eval-bleu",
        "--eval-bleu-remove-bpe",
        "--eval-tokenized-bleu",
        "--valid-subset",
        "test",
    )
    best = ("--best-checkpoint-metric", "bleu", "--maximize-best-checkpoint-metric")
    drafts = ["--draft-lang", "mt"] if kind == "levenshtein" else ["--collapse-repeats"]
    start = ("--finetune-from-model", checkpoint(kind), "--max-tokens-valid", 100)
    result = train(
        data, kind, tmp_path, 3, *bleu, *best, *drafts, *start, "--save-interval-updates", 1
    )
    decoded = generate(data, kind, tmp_path / "checkpoint_best.pt", *drafts).best
    expected = corpus_bleu(decoded, [references], tokenize="none", force=True).score
    assert last_log(result, "test")["best_bleu"] == pytest.approx(expected, abs=0.01)
    assert expected > 30
    heads = {
        "levenshtein": ["deletion", "placeholder", "token"],
        "fertility": ["fertility", "token"],
    }
    log = last_log(result, "train")
    assert all(
        log[f"{head}_loss"] > 0 and 40 < log[f"{head}_accuracy"] <= 100 for head in heads[kind]
    )


def test_eval_bleu_with_only_empty_hypotheses(data, tmp_path):
    nothing = (
        "--eval-bleu",
        "--eval-bleu-args",
        '{"max_len_b": 0}',
        "--best-checkpoint-metric",
        "bleu",
    )
    assert last_log(train(data, "levenshtein", tmp_path, 1, *nothing), "valid")["bleu"] == 0
    assert (tmp_path / "checkpoint_best.pt").exists()


@pytest.mark.parametrize(
    ("kind", "flags"),
    [
        ("levenshtein", "--no-share-discriminator --no-share-maskpredictor --early-exit 1,1"),
        ("levenshtein", "--no-share-embeddings --post-norm --source-bos --decoder-learned-pos"),
        ("levenshtein", "--decoder-embed-dim 36 --attention-dropout 0.1 --activation-dropout 0.1"),
        ("fertility", "--uniform-copy --no-share-embeddings"),
        ("fertility", "--no-positional-attention --no-diagonal-mask --source-bos"),
        ("fertility", "--copy-encoder-states --glancing-ratio 0.5 --sentence-avg"),
    ],
)
def test_switches_learn_and_survive_export(data, corpus, tmp_path, kind, flags):
    first = last_log(train(data, kind, tmp_path / "first", 1, *flags.split()), "valid")
    last = last_log(train(data, kind, tmp_path, 60, *flags.split()), "valid")
    assert last["token_loss"] < first["token_loss"] - 1.5
    destination = ("--destdir", tmp_path / "m", "--no-tune")
    natlev("export", data, "--path", tmp_path / "checkpoint_last.pt", *destination)
    exported = natlev("translate", tmp_path / "m", "--input", corpus / "test.en").lines
    assert exported == generate(data, kind, tmp_path / "checkpoint_last.pt").best


@pytest.mark.parametrize("size", ["", "_iwslt", "_base", "_big"])
def test_named_sizes(kind, size):
    from fairseq import models, options

    args = options.parse_args_and_arch(
        options.get_training_parser(),
        ["data", "--arch", f"natlev_{kind}{size}", "--decoder-layers", "2"],
    )
    config = models.ARCH_MODEL_REGISTRY[args.arch].config_class.rebuild(args)
    assert config.encoder_embed_dim == {"": 512, "_iwslt": 278, "_base": 512, "_big": 1024}[size]
    assert (config.encoder_layers, config.decoder_layers) == (5 if size == "_iwslt" else 6, 2)


@pytest.mark.parametrize("part", ["encoder", "all"])
def test_starting_from_the_teacher(data, teacher, tmp_path, kind, part):
    lent = shutil.copy(teacher, tmp_path / "teacher.pt")
    flags = ["--teacher", lent, "--teacher-init", part, "--lr", 1e-9]
    assert_fairseq_refused(train(data, kind, tmp_path, 1, *flags, check=False), "--post-norm")
    train(data, kind, tmp_path, 1, *flags, "--post-norm")
    lent.unlink()
    student = checkpoints.load_model(
        [tmp_path / "checkpoint_last.pt"], DataFolder(data)
    ).state_dict()
    for name, weight in (
        TransformerScorer.load(teacher, DataFolder(data)).network.state_dict().items()
    ):
        if weight.dim() == 2:
            copied = torch.allclose(student[name][: len(weight)], weight, atol=1e-6)
            assert copied == (part == "all" or not name.startswith("decoder.") or "embed" in name)
    assert len(generate(data, kind, tmp_path / "checkpoint_last.pt").best) == 40


def test_fine_tuning_raises_the_teachers_reward(data, checkpoint, teacher, tmp_path):
    flags = [
        "--criterion",
        "natlev_fertility_finetune",
        "--teacher",
        teacher,
        "--finetune-lambda",
        0.9,
    ]
    flags += ["--finetune-from-model", checkpoint("fertility"), "--lr", 0.001]
    before = last_log(train(data, "fertility", tmp_path / "a", 1, *flags), "valid")
    after = last_log(
        train(data, "fertility", tmp_path / "b", 50, *flags, "--rl-subtract-batch-mean"), "valid"
    )
    assert after["bp_loss"] < before["bp_loss"]
    assert after["rl_loss"] != 0 != after["kd_loss"]
    saved, original = (
        torch.load(p)["model"] for p in (tmp_path / "b/checkpoint_last.pt", checkpoint("fertility"))
    )
    assert saved.keys() == original.keys()


def test_capped_labels_are_counted(data, tmp_path, kind):
    limit, counter = {
        "levenshtein": ("--max-insertions", "capped_gaps"),
        "fertility": ("--max-fertility", "capped_fertilities"),
    }[kind]
    assert last_log(train(data, kind, tmp_path, 5, limit, 1), "train")[counter] > 0


def test_unusable_pairs_of_a_plain_folder_are_dropped(data, tmp_path, kind):
    result = train(data, kind, tmp_path, 1, "--max-target-positions", 10)
    overlong = (DataFolder(data).read("train")[1].block(0, 9999).lengths > 9).sum()
    assert f"dropped 0 empty and {overlong} overlong pairs" in result.log


@pytest.mark.parametrize(
    ("precision", "on_gpu"),
    [
        ("--bf16-autocast", False),
        *(
            pytest.param(flag, True, marks=needs_gpu)
            for flag in ("--fp16", "--amp", "--bf16-autocast")
        ),
    ],
)
@pytest.mark.parametrize("criterion", ["levenshtein", "fertility", "fertility_finetune"])
def test_mixed_precision_follows_full_precision(
    data, checkpoint, teacher, tmp_path, criterion, precision, on_gpu
):
    kind = criterion.split("_")[0]
    flags = [
        "--criterion",
        f"natlev_{criterion}",
        "--finetune-from-model",
        checkpoint(kind),
        "--max-tokens",
        200,
    ]
    flags += ["--teacher", teacher] * (kind != criterion) + ["--glancing-ratio", 0.5] * (
        kind == "fertility"
    )
    flags += ["--disable-validation", "--fp16-init-scale", 1, "--amp-init-scale", 1]
    full = last_log(train(data, kind, tmp_path / "a", 2, *flags), "train")
    half = last_log(train(data, kind, tmp_path / "b", 2, *flags, precision, on_gpu=on_gpu), "train")
    assert all(map(math.isfinite, half.values()))
    assert half["gnorm"] == pytest.approx(full["gnorm"], rel=0.3)
    assert half["loss"] == pytest.approx(full["loss"], rel=0.15)
    a, b = (
        torch.load(tmp_path / name / "checkpoint_last.pt")["model"]["output_table"] for name in "ab"
    )
    assert not torch.equal(a, b)
