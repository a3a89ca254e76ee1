"""Decoding time and BLEU, for every system side by side."""

import functools
import statistics
import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from sacrebleu.metrics import BLEU
from torch import Tensor, nn

from fairseq_natlev.models.base import Sentences
from fairseq_natlev.modules import TableProjection

from .replay import record, replay
from .systems import Bench, Ours, System
from .timing import Job, interleaved, matmul_gflops, take_turns

Rows = list[dict[str, Any]]
NPD_INT8 = "Fertility, NPD 10, int8"
# Sentences timed at batch 1 and at batch 128, spread evenly over the test set's lengths.
SENTENCES = {"tiny": {1: 50, 128: 256}, "base": {1: 4, 128: 128}}
# NPD's passes are bounded, and this many sentences already fill them.
FEWER = {
    ("tiny", "Fertility, NPD 100"): 25,
    ("base", "Fertility, NPD 10"): 32,
    ("base", NPD_INT8): 32,
    ("base", "Fertility, NPD 100"): 4,
}
# Batch size, sentences, the rival and our rows.
DUELS = (
    (1, 20, "Stock LevT", ["LevT, stock weights"]),
    (128, 256, "Stock LevT", ["LevT, stock weights"]),
    (1, 20, "Teacher, fairseq, beam 4", ["Fertility, argmax", "Fertility, NPD 10", NPD_INT8]),
    (1, 50, "Teacher, CTranslate2 float32, greedy", ["Fertility, argmax"]),
    (1, 50, "Teacher, CTranslate2 int8, greedy", ["Fertility, argmax, int8"]),
)
DUEL_ROUNDS = 11
# Each job's operations, which are the same for any number of threads.
_counted: dict[tuple[str, int, str], int] = {}


def _systems(bench: Bench, ours: Mapping[str, Ours], lengths: dict[Any, int]) -> list[System]:
    return [
        *bench.stock_systems(),
        *bench.ctranslate2_systems(lengths),
        *(bench.our_system(name, row) for name, row in ours.items()),
    ]


def _sorted_test_set(bench: Bench) -> tuple[list[list[int]], list[int]]:
    sources = bench.folder.read("test")[0].block(0, sys.maxsize).sentences()
    return sources, sorted(range(len(sources)), key=lambda row: len(sources[row]))


def _spread(sources: Sentences, order: list[int], count: int) -> Sentences:
    return [sources[order[(2 * i + 1) * len(order) // (2 * count)]] for i in range(count)]


def _in_batches(sentences: Sentences, size: int) -> list[Sentences]:
    return [sentences[start : start + size] for start in range(0, len(sentences), size)]


def _translate_all(system: System, batches: list[Sentences]) -> list[list[int]]:
    return [output for batch in batches for output in system.translate(batch)]


def quality(bench: Bench, ours: Mapping[str, Ours], references: list[str]) -> dict[str, Any]:
    """BLEU on the whole test set, from the very functions that are timed."""
    sources, order = _sorted_test_set(bench)
    batches, metric = (
        _in_batches([sources[row] for row in order], 128),
        BLEU(tokenize="none", force=True),
    )
    outputs = {system.name: _translate_all(system, batches) for system in _systems(bench, ours, {})}
    scores = {}
    for name, sentences in outputs.items():
        text = [
            bench.folder.pipelines[1].decode(bench.vocabulary.symbols[i] for i in s)
            for s in sentences
        ]
        scores[name] = round(
            metric.corpus_score(text, [[references[row] for row in order]]).score, 2
        )
    same = zip(outputs["Stock LevT"], outputs["LevT, stock weights"], strict=True)
    agreement = sum(theirs == ours for theirs, ours in same) / len(sources)
    return {"bleu": scores, "signature": str(metric.get_signature()), "same_as_stock": agreement}


def measure(bench: Bench, ours: Mapping[str, Ours], size: str, repeats: int) -> Rows:
    """At both batch sizes, with torch's current number of threads."""
    sources, order = _sorted_test_set(bench)
    lengths: dict[tuple[int, ...], int] = {}
    small = _systems(bench, ours, lengths)
    large = _systems(replace(bench, at_base=True), ours, lengths) if size == "base" else None
    rows = []
    for batch_size, most in SENTENCES[size].items():
        jobs: dict[str, Job] = {}
        counts = {}
        for index, system in enumerate(small):
            count = min(most, FEWER.get((size, system.name), most))
            sample = _spread(sources, order, count)
            batches, counts[system.name] = _in_batches(sample, batch_size), count
            if large is None:
                jobs[system.name] = functools.partial(_translate_all, system, batches)
                system.translate(sample[:2])  # warm-up
                continue
            tape, outputs = record(system, batches)
            if index == 0:
                flat = (output for batch in outputs for output in batch)
                lengths.update(zip(map(tuple, sample), map(len, flat), strict=True))
            jobs[system.name] = functools.partial(replay, large[index], tape, batches)
            replay(large[index], record(system, [sample[:1]])[0], [sample[:1]])  # warm-up
        peak = matmul_gflops(bench.device, bench.dtype)
        times = interleaved(jobs, repeats)
        for system in small:
            time, count = times[system.name], counts[system.name]
            row = {"size": size, "batch": batch_size, "threads": torch.get_num_threads()}
            row |= {"system": system.name, "ms_per_sentence": round(1e3 * time / count, 3)}
            if system.is_ours:
                key = (size, batch_size, system.name)
                _counted[key] = _counted.get(key) or _flops(jobs[system.name])
                row["matmul_share"] = round(_counted[key] / time / 1e9 / peak, 3)
            rows.append(row | {"sentences": count, "matmul_gflops": round(peak, 1)})
    return rows


def duels(bench: Bench, ours: Mapping[str, Ours]) -> Rows:
    """Speed-ups at `_tiny`, from short turns of a rival and our rows alone.

    A round of all systems takes half a minute, in which a shared machine's pace can change by more
    than the margins that matter here. So this takes the median of ratios within short rounds.
    """
    sources, order = _sorted_test_set(bench)
    systems = {system.name: system for system in _systems(bench, ours, {})}
    rows = []
    for batch_size, count, rival, names in DUELS:
        batches = _in_batches(_spread(sources, order, count), batch_size)
        present = [name for name in names if name in systems and rival in systems]
        jobs = {
            name: functools.partial(_translate_all, systems[name], batches)
            for name in ([rival, *present] if present else [])
        }
        rounds = take_turns(jobs, 1 + DUEL_ROUNDS)[1:]  # the first is the warm-up
        for name in present:
            low, median, high = statistics.quantiles(r[rival] / r[name] for r in rounds)
            row = {"system": name, "rival": rival, "batch": batch_size}
            rows.append(
                row | {"speed_up": round(median, 2), "quartiles": f"{low:.2f} to {high:.2f}"}
            )
    return rows


def _flops(job: Job) -> int:
    """The operations in the linear layers, where nearly all of them are."""
    counts = []

    def count(module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if isinstance(module, nn.Linear | TableProjection):
            counts.append(2 * inputs[0].shape[-1] * output.numel())

    with nn.modules.module.register_module_forward_hook(count):
        job()
    return sum(counts)
