"""Each of a recipe's settings changes a stage's key, or is refused."""

import json
import re

import torch
from commands import lines_of, natlev, prepare, unpack_run

from fairseq_natlev.recipes.jobs import Jobs
from fairseq_natlev.recipes.reading import read_recipe
from fairseq_natlev.recipes.work import Work


def test_eight_gpus_lose_no_pair_to_a_small_update(text, tmp_path, monkeypatch):
    prepare(text, tmp_path / "work/data", "--bpe-merges", 5)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 8)
    changes = ["teacher.distill=false", "training.tokens_per_update=80"]
    for workers in (0, 8):
        recipe = read_recipe("toy", [*changes, f"training.workers={workers}"])
        job = Jobs(recipe, Work(tmp_path / "work")).student("levenshtein")
        flags = dict(zip(job.arguments(), job.arguments()[1:], strict=False))
        assert flags["--distributed-world-size"] == str(workers or 1)
        assert int(flags["--max-tokens"]) >= min(80, job._longest_pair()) > 10


def test_a_finished_run_trains_again_on_real_targets(tmp_path):
    unpack_run("v3", tmp_path)
    command = ("run", "recipe.toml", "--corpus", "corpus", "--workdir", "work", "--set")
    found = natlev(*command, "levenshtein.real_targets=true", cwd=tmp_path)
    assert "levenshtein" in re.findall(r"== ([\w-]+) \[", found.out)
    assert "teacher: done before" in found.out
    assert "work/data" in "".join(lines_of(tmp_path / "work/logs/levenshtein.log"))
    results = json.loads((tmp_path / "work/results.json").read_text())
    engines = {row["system"]: row.get("engine") for row in results["rows"]}
    assert "CPU" in engines["levenshtein"]
