"""Muon, the timed schedule, and stock's LevT."""

import json
import re

import pytest
import torch
from commands import assert_fairseq_refused, run, train, training_flags

from fairseq_natlev.tasks.checkpoints import load_state

STOCK = "--task translation_lev --arch levenshtein_transformer --criterion nat_loss".split()


def logged(result, name):
    lines = re.findall(r"\| train_inner \| (.*)", result.log)
    return [float(json.loads(line)[name]) for line in lines]


def test_a_timed_schedule_needs_its_time(data, tmp_path):
    result = train(data, "fertility", tmp_path, 1, "--lr-scheduler", "timed_decay", check=False)
    assert_fairseq_refused(result, "--stop-time-hours")


def test_fine_tuning_has_its_whole_time(data, checkpoint, tmp_path):
    state = load_state(checkpoint("fertility"))
    state["extra_state"]["previous_training_time"] = 7200.0
    torch.save(state, tmp_path / "start.pt")
    flags = ["--finetune-from-model", tmp_path / "start.pt", "--log-interval", 1]
    flags += ["--lr-scheduler", "timed_decay", "--stop-time-hours", 1, "--warmup-updates", 0]
    rates = logged(train(data, "fertility", tmp_path / "out", 2, *flags), "lr")
    assert rates == pytest.approx([0.006, 0.006], rel=0.1)


def test_stocks_levt_learns_with_our_oracle_and_muon(data, tmp_path):
    flags = training_flags(data, "teacher", tmp_path, 30, *STOCK, "--optimizer", "muon")
    result = run("fairseq-train", *flags, "--warmup-updates", 2, "--log-interval", 10)
    for head in ("mask_ins", "word_ins"):
        losses = logged(result, head)
        assert losses[-1] < losses[0] - 0.5
    groups = load_state(tmp_path / "checkpoint_last.pt")["last_optimizer_state"]["param_groups"]
    # Two layers each of four projections, or of eight, and two feed-forward matrices.
    assert [len(group["params"]) for group in groups if group["matrices"]] == [2 * 6 + 2 * 10]
