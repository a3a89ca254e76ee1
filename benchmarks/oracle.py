"""The oracle beside rapidfuzz, which gets ready lists and returns only its edit operations."""

import functools
import json
from typing import Any

import torch
from rapidfuzz.distance import Indel

from fairseq_natlev.edits import oracle_actions
from fairseq_natlev.recipes.timing import interleaved

SHAPES = ((256, 32), (64, 128), (16, 512))
VOCABULARY = 32_000
# Different batches in turn, or the branch predictor would learn one by heart.
BATCHES = 20


def _pair(rows: int, length: int) -> torch.Tensor:
    """[2, rows, length]: references with 30% of their tokens replaced, and the references."""
    pair = torch.randint(4, VOCABULARY, (2, rows, length))
    pair[0] = torch.where(torch.rand(rows, length) < 0.3, pair[0], pair[1])
    pair[..., 0] = 0
    pair[..., -1] = 2
    return pair


def _ours(batches: list[tuple[torch.Tensor, ...]]) -> None:
    for hypothesis, reference in batches:
        oracle_actions(hypothesis, reference)


def _rapidfuzz(batches: list[Any]) -> None:
    for hypotheses, references in batches:
        list(map(Indel.editops, hypotheses, references))


def measure(device: torch.device) -> list[dict[str, Any]]:
    torch.manual_seed(0)
    rows = []
    for shape in SHAPES:
        pairs = [_pair(*shape) for _ in range(BATCHES)]
        jobs = {
            "ours": functools.partial(_ours, [pair.to(device).unbind() for pair in pairs]),
            "rapidfuzz": functools.partial(_rapidfuzz, [pair.tolist() for pair in pairs]),
        }
        times = interleaved(jobs, 31)
        microseconds = {
            f"{name}_us": round(1e6 * time / BATCHES, 1) for name, time in times.items()
        }
        ratio = round(times["rapidfuzz"] / times["ours"], 2)
        rows.append({"shape": "{}x{}".format(*shape), **microseconds, "speed_up": ratio})
    return rows


if __name__ == "__main__":
    print(json.dumps(measure(torch.device("cpu")), indent=1))
