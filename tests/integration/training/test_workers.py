"""Two gloo workers on 127.0.0.1, under fairseq's own trainer."""

import itertools
import math
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from commands import BIN, lines_of, natlev, prepare, run, spawn, training_flags, write

CRITERIONS = ["levenshtein", "fertility", "fertility_finetune"]
# Loads the plugin, and saves every worker's weights where the test can compare them.
WITNESS = Path(__file__).with_name("witness")


@pytest.fixture(scope="module")
def six_pairs(built, corpus, data):
    """The drafts in `same` leave nothing to insert, except in the longest pair."""

    def make(folder):
        for split, side in itertools.product(("train", "valid"), ("en", "de")):
            write(folder / f"{split}.{side}", lines_of(corpus / f"train.{side}")[:6])
            drafts = lines_of(corpus / "train.de")[:6]
            write(
                folder / f"{split}.same", ["" if d == max(drafts, key=len) else d for d in drafts]
            )
        subwords = ("--srcdict", data / "dict.en.txt", "--bpe-codes", data / "codes")
        prepare(folder, folder / "data", *subwords, "--draft-lang", "same")
        natlev("align", folder / "data")

    return built("six-pairs", make) / "data"


@pytest.fixture(params=CRITERIONS)
def command(request, six_pairs, teacher):
    """command(save_dir, updates, *flags) gives fairseq-train's arguments for each criterion."""
    kind = request.param.split("_")[0]
    fixed = [
        "--criterion",
        f"natlev_{request.param}",
        "--user-dir",
        WITNESS,
        "--required-batch-size-multiple",
        1,
    ]
    fixed += ["--teacher", teacher] * (kind != request.param)
    fixed += ["--glancing-ratio", 0.5] if request.param == "fertility" else []
    return lambda folder, updates, *flags: training_flags(
        six_pairs, kind, folder, updates, *fixed, *flags
    )


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def train_on(workers, arguments):
    address = f"tcp://127.0.0.1:{free_port()}"
    group = ["--distributed-world-size", workers, "--distributed-init-method", address] * (
        workers > 1
    )
    with ThreadPoolExecutor() as pool:
        ranks = [
            pool.submit(
                run,
                "fairseq-train",
                *arguments,
                *group,
                "--distributed-no-spawn",
                "--distributed-rank",
                r,
            )
            for r in range(workers)
        ]
        [rank.result() for rank in ranks]


def weights(folder, rank=0):
    return torch.cat([w.flatten() for w in torch.load(folder / f"rank{rank}.pt").values()])


@pytest.mark.parametrize("backend", ["pytorch_ddp", "legacy_ddp"])
def test_weights_stay_equal_with_a_dummy_batch_or_nothing_to_insert(command, tmp_path, backend):
    # Three batches an epoch: in every second update one worker gets a dummy.
    arguments = command(tmp_path, 6, "--ddp-backend", backend, "--batch-size", 2, "--eval-bleu")
    if "natlev_levenshtein" in arguments:
        arguments += "--draft-lang same --rollin-beta 1 --rollin-own 0 --draft-dropout 0".split()
        arguments += "--no-share-discriminator --no-share-maskpredictor --early-exit 1,1".split()
    train_on(2, arguments)
    assert torch.equal(weights(tmp_path, 0), weights(tmp_path, 1))
    assert weights(tmp_path).isfinite().all()


def test_workers_accumulation_and_one_batch_give_one_gradient(command, tmp_path):
    def gradient(name, workers, *flags):
        train_on(workers, command(tmp_path / name, 1, "--disable-validation", *flags))
        moments = torch.load(tmp_path / name / "checkpoint_last.pt")["last_optimizer_state"][
            "state"
        ]
        return torch.cat([moment["exp_avg"].flatten() for moment in moments.values()]) / (1 - 0.9)

    whole = gradient("whole", 1, "--batch-size", 6)
    assert whole.abs().max() > 1e-2
    for found in (
        gradient("accumulated", 1, "--batch-size", 3, "--update-freq", 2),
        gradient("pytorch", 2, "--batch-size", 3),
        gradient("legacy", 2, "--batch-size", 3, "--ddp-backend", "legacy_ddp"),
    ):
        assert torch.allclose(found, whole, atol=1e-5)


@pytest.mark.parametrize(("workers", "optimizer"), [(1, "adam"), (2, "muon")])
def test_resuming_gives_the_weights_of_an_unbroken_run(command, tmp_path, workers, optimizer):
    flags = ("--batch-size", 1, "--dropout", 0.1, "--eval-bleu", "--optimizer", optimizer)
    train_on(workers, command(tmp_path / "whole", 8, *flags))
    train_on(workers, command(tmp_path / "broken", 4, *flags))
    halfway = weights(tmp_path / "broken")
    train_on(workers, command(tmp_path / "broken", 8, *flags))
    assert not torch.equal(halfway, weights(tmp_path / "whole"))
    assert torch.equal(weights(tmp_path / "broken", workers - 1), weights(tmp_path / "whole"))


def test_finetune_from_model_reaches_both_workers(command, checkpoint, tmp_path):
    start = checkpoint(
        "levenshtein" if "natlev_levenshtein" in command(tmp_path, 1) else "fertility"
    )
    train_on(
        2, command(tmp_path, 1, "--batch-size", 3, "--finetune-from-model", start, "--lr", 1e-9)
    )
    original = torch.cat([weight.flatten() for weight in torch.load(start)["model"].values()])
    assert torch.allclose(weights(tmp_path, 1), original, atol=1e-6)


@pytest.mark.parametrize("victim", ["save", "copy"])
def test_a_kill_during_a_save_loses_no_earlier_checkpoint(six_pairs, tmp_path, victim):
    def arguments(updates):
        return training_flags(
            six_pairs,
            "levenshtein",
            tmp_path,
            updates,
            "--user-dir",
            WITNESS,
            "--save-interval-updates",
            1,
            "--batch-size",
            1,
            "--disable-validation",
        )

    run("fairseq-train", *arguments(1))
    before = (tmp_path / "checkpoint_last.pt").read_bytes()
    (tmp_path / f"die-in-{victim}").touch()
    assert run("fairseq-train", *arguments(2), check=False, cwd=tmp_path).code == -9
    assert (tmp_path / "checkpoint_last.pt").read_bytes() == before
    assert "Loaded checkpoint" in run("fairseq-train", *arguments(2)).log


@pytest.mark.parametrize("has_an_address", [False, True])
def test_spawned_workers_find_the_plugin_from_any_folder(six_pairs, tmp_path, has_an_address):
    flags = ["--batch-size", 3, "--distributed-world-size", 2]
    if has_an_address:
        flags += ["--distributed-init-method", f"tcp://127.0.0.1:{free_port()}"]
    arguments = training_flags(six_pairs, "levenshtein", "out", 2, *flags)
    assert (
        "training on 2 devices" in spawn("fairseq-train", *arguments, cwd=tmp_path, timeout=300).log
    )
    assert (
        torch.load(tmp_path / "out/checkpoint_last.pt")["optimizer_history"][-1]["num_updates"] == 2
    )


def test_validation_with_a_batch_that_has_no_usable_pair(six_pairs, tmp_path, kind):
    write(tmp_path / "text/valid.en", ["the dog .", ""])
    write(tmp_path / "text/valid.de", ["der hund .", ""])
    copy = shutil.copytree(six_pairs, tmp_path / "data")
    prepare(
        tmp_path / "text",
        copy,
        "--srcdict",
        copy / "dict.en.txt",
        "--bpe-codes",
        copy / "codes",
        "--overwrite",
    )
    natlev("align", copy)
    flags = ("--batch-size", 3, "--batch-size-valid", 1, "--eval-bleu")
    train_on(2, training_flags(copy, kind, tmp_path, 1, *flags))
    assert math.isfinite(torch.load(tmp_path / "checkpoint_last.pt")["extra_state"]["val_loss"])


def test_two_nodes_reach_the_weights_of_one_node_with_two_workers(six_pairs, tmp_path, kind):
    def arguments(name):
        flags = ("--user-dir", WITNESS, "--batch-size", 2, "--required-batch-size-multiple", 1)
        return training_flags(six_pairs, kind, tmp_path / name, 3, *flags, "--dropout", 0.1)

    train_on(2, arguments("one"))
    agent = ["torchrun", "--nnodes", 2, "--nproc-per-node", 1, "--master-addr", "127.0.0.1"]
    agent += ["--master-port", free_port(), "--local-addr", "127.0.0.1", "--node-rank"]
    with ThreadPoolExecutor() as pool:
        nodes = [
            pool.submit(run, *agent, node, BIN / "fairseq-train", *arguments("two"))
            for node in range(2)
        ]
        assert "training on 2 devices" in "".join(node.result().log for node in nodes)
    for rank in range(2):
        assert torch.equal(weights(tmp_path / "two", rank), weights(tmp_path / "one"))
