"""Quality and decoding time, text to text, for every system side by side."""

import functools
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from sacrebleu import corpus_bleu

from fairseq_natlev import Translator
from fairseq_natlev.formats.model_folder import ModelFolder
from fairseq_natlev.formats.tables import Tables
from fairseq_natlev.recipes.timing import spread, take_turns
from fairseq_natlev.tasks.scorer import TransformerScorer
from fairseq_natlev.text.metrics import Metrics, word_set
from fairseq_natlev.text.reader import read_texts

from . import systems
from .systems import System

Rows = list[dict[str, Any]]
CPU = torch.device("cpu")
# Timed at each batch size, spread evenly over the test set's lengths.
SENTENCES = {1: 50, 128: 128}
# Each of our rows, and its place in a recipe's work folder.
MODELS = {
    "Fast recipe": "models/shallow",
    "One pass": "models/ctc",
    "One pass without CTC": "models/fertility",
    "LevT": "models/levenshtein",
}
_LAYOUTS = {
    "europarl": ("europarl/teacher.pt", "europarl/{}.en.gz", "europarl/{}.fr.gz"),
    "multi30k": ("stock/teacher.pt", "multi30k/tok/{}.en", "multi30k/tok/{}.de"),
}
CORPORA = tuple(_LAYOUTS)
_LENGTH_PENALTIES = (1, 1.5, 2, 3)


@dataclass
class Corpus:
    teacher: Path
    sources: list[str]
    references: list[str]
    training_targets: Path
    work: Path
    valid: Sequence[list[str]]

    @classmethod
    def open(cls, data: Path, name: str, work: Path) -> "Corpus":
        teacher, *sides = _LAYOUTS[name]
        test, valid = (
            read_texts([data / side.format(split) for side in sides]) for split in ("test", "valid")
        )
        return cls(data / teacher, test[0], test[1], data / sides[1].format("train"), work, valid)

    @functools.cached_property
    def folder(self) -> ModelFolder:
        return ModelFolder(self.work / MODELS["One pass"])

    @functools.cached_property
    def metrics(self) -> Metrics:
        raw = self.folder.pipelines[1].reads_raw_text
        known = word_set(read_texts([self.training_targets])[0], raw)
        return Metrics(
            self.sources, self.references, self.folder.target_lang, raw, known.__contains__
        )

    def load(self, row: str, **options: Any) -> Translator:
        return Translator.load(self.work / MODELS[row], device="cpu", threads=1, **options)


def best_length_penalty(
    with_penalty: Callable[[float], System], valid: Sequence[list[str]]
) -> float:
    """Our models are tuned on valid, so a baseline's beam search is too."""

    def bleu(penalty: float) -> float:
        return float(corpus_bleu(with_penalty(penalty)(valid[0], 32), [valid[1]], force=True).score)

    return max(_LENGTH_PENALTIES, key=bleu)


def _baseline(corpus: Corpus, path: Path, shortlist: Tables | None) -> dict[str, System]:
    model = TransformerScorer.load(path, corpus.folder)

    def load(precision: str, beam: int, penalty: float = 1) -> System:
        settings = precision, beam, CPU, shortlist
        return systems.in_ctranslate2(model, corpus.folder, *settings, length_penalty=penalty)

    found = {}
    penalty = best_length_penalty(functools.partial(load, "float32", 4), corpus.valid)
    for precision in ("int8", "float32"):
        found[f"{precision}, greedy"] = load(precision, 1)
        found[f"{precision}, beam 4"] = load(precision, 4)
    if penalty != 1:
        found[f"float32, beam 4, length penalty {penalty}"] = load("float32", 4, penalty)
    return found


def all_systems(corpus: Corpus) -> dict[str, System]:
    baselines = {"Teacher": _baseline(corpus, corpus.teacher, None)}
    if (path := corpus.work / "checkpoints/autoregressive/checkpoint_last.pt").exists():
        shortlist = ModelFolder(corpus.work / MODELS["Fast recipe"]).tables
        baselines["One-layer student"] = _baseline(corpus, path, shortlist)
    found = {
        f"{baseline}, CTranslate2 {name}": system
        for baseline, own in baselines.items()
        for name, system in own.items()
    }
    for row, place in MODELS.items():
        if (corpus.work / place).exists():
            found[f"{row}, int8"] = systems.ours(corpus.load(row, int8=True))
            if row != "Fast recipe":
                found[f"{row}, float32"] = systems.ours(corpus.load(row, int8=False))
    return found


def times(
    found: Mapping[str, System], lines: Sequence[str], batch_size: int, repeats: int
) -> dict[str, list[float]]:
    """Each system's milliseconds a sentence in every round. At batch 1 a call gets one line."""

    def run(system: System, part: Sequence[str]) -> None:
        for start in range(0, len(part), batch_size):
            system(part[start : start + batch_size], batch_size)

    for system in found.values():
        run(system, lines[:3])  # warm-up
    jobs = {name: functools.partial(run, system, lines) for name, system in found.items()}
    rounds = take_turns(jobs, repeats)
    return {name: [1e3 * taken[name] / len(lines) for taken in rounds] for name in found}


def timed_rows(
    found: Mapping[str, System],
    sources: Sequence[str],
    repeats: int,
    counts: Mapping[int, int] = SENTENCES,
) -> Rows:
    rows: Rows = [{"system": name} for name in found]
    for batch_size, count in counts.items():
        taken = times(found, spread(sources, count), batch_size, repeats)
        for row in rows:
            row[f"ms_at_{batch_size}"] = round(statistics.median(taken[row["system"]]), 2)
    return rows


def measure(corpus: Corpus, repeats: int) -> Rows:
    """The scores are for the whole test set, from the very functions that are timed."""
    found = all_systems(corpus)
    rows = timed_rows(found, corpus.sources, repeats)
    for row in rows:
        lines = found[row["system"]](corpus.sources, 32)
        row |= corpus.metrics(lines) | {"first_lines": lines[:10]}
    return rows


def stock_duel(corpus: Corpus, stock: Path, converted: Path, repeats: int) -> Rows:
    """Stock LevT's checkpoint in fairseq, and the same weights after `natlev export`."""
    found = {
        "Stock LevT in fairseq": systems.stock_levenshtein(stock, corpus.folder),
        "Its weights in our code": systems.ours(
            Translator.load(converted, device="cpu", threads=1)
        ),
    }
    return timed_rows(found, corpus.sources, repeats)
