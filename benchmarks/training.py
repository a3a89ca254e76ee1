"""A LevT training step beside stock fairseq's, which is given our oracle."""

import functools
from types import SimpleNamespace
from typing import Any

import torch
from fairseq.criterions.nat_loss import LabelSmoothedDualImitationCriterion
from fairseq.data import data_utils
from fairseq.models.nat import levenshtein_transformer
from fairseq.optim.adam import Adam
from torch import Tensor

from fairseq_natlev.criterions import LevenshteinCriterion
from fairseq_natlev.criterions.config import LevenshteinCriterionConfig
from fairseq_natlev.edits import oracle_actions
from fairseq_natlev.edits.operations import delete_tokens
from fairseq_natlev.edits.randomness import SentenceRandom
from fairseq_natlev.formats.data_folder import DataFolder
from fairseq_natlev.models import LevenshteinModel
from fairseq_natlev.models.config import LevenshteinConfig
from fairseq_natlev.models.levenshtein import random_share
from fairseq_natlev.modules.config import SIZES
from fairseq_natlev.modules.network import Vocabularies
from fairseq_natlev.symbols import BOS, EOS, PAD

from .systems import as_batch, dictionary_of, untrained_stock
from .timing import Job, interleaved

STOCK_ROLLIN: dict[str, Any] = {
    "rollin_alpha": 0.0,
    "rollin_beta": 0.0,
    "rollin_own": 0.0,
    "rollin_argmax": True,
}


def give_stock_our_oracle() -> None:
    def insertion_labels(state: Tensor, target: Tensor, pad: int, unk: int) -> tuple[Tensor, ...]:
        actions = oracle_actions(state, target, pad)
        return actions.inserted, target.masked_fill(actions.inserted, unk), actions.placeholders

    levenshtein_transformer._get_ins_targets = insertion_labels
    levenshtein_transformer._get_del_targets = lambda *pair: oracle_actions(*pair).delete.long()


def _median_batch(folder: DataFolder, max_tokens: int) -> tuple[list[list[int]], list[list[int]]]:
    """The middle one of the batches that fairseq's sorting by length makes."""
    sides = (side.block(0, 30_000).sentences() for side in folder.read("train"))
    pairs = sorted(zip(*sides, strict=True), key=lambda pair: tuple(map(len, pair)))
    batch: list[tuple[list[int], list[int]]] = []
    for pair in pairs[len(pairs) // 2 :]:
        if (len(batch) + 1) * (2 + max(len(s) for p in [*batch, pair] for s in p)) > max_tokens:
            break
        batch.append(pair)
    return [source for source, _ in batch], [target for _, target in batch]


def _step(model: Any, criterion: Any, optimizer: Any, sample: dict[str, Any]) -> None:
    optimizer.zero_grad()
    device = sample["target"].device.type
    with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
        loss = criterion(model, sample)[0]
    loss.backward()
    optimizer.step()


def _peak_megabytes(job: Job, model: Any, device: torch.device) -> float:
    """The most that tensors take at once in a step, beyond the weights and Adam's moments."""
    model.zero_grad()
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        job()
        return (torch.cuda.max_memory_allocated() - before) / 1e6
    with torch.profiler.profile(profile_memory=True) as profile:
        job()
    events = (e for e in profile.profiler.kineto_results.events() if e.name() == "[memory]")
    sizes = torch.tensor([event.nbytes() for event in sorted(events, key=lambda e: e.start_ns())])
    return int(sizes.cumsum(0).max()) / 1e6


def measure(
    folder: DataFolder, size: str, device: torch.device, repeats: int, max_tokens: int = 2000
) -> list[dict[str, Any]]:
    """With random weights. Their own states are as long as they may be, which costs us more."""
    give_stock_our_oracle()
    sources, targets = _median_batch(folder, max_tokens)
    ids = torch.arange(len(sources), device=device)
    random = SentenceRandom.for_update(ids, seed=1, update=0)
    framed = [torch.tensor([BOS, *target, EOS]) for target in targets]
    target = data_utils.collate_tokens(framed, PAD).to(device)
    dropped = delete_tokens(target, random_share(target, random))
    sample = {"id": ids, "ntokens": int((target != PAD).sum()), "nsentences": len(ids)}
    sample |= as_batch(sources, [BOS], device)

    dictionary = dictionary_of(folder)
    task = SimpleNamespace(
        target_dictionary=dictionary,
        tgt_dict=dictionary,
        cfg=SimpleNamespace(bf16_autocast=False),
        random_for=lambda *_: random,
    )
    sides = {
        "Stock": (
            untrained_stock("levenshtein_transformer", size, folder),
            LabelSmoothedDualImitationCriterion(task, 0.1),
            {"target": target, "prev_target": dropped[:, : int((dropped != PAD).sum(1).max())]},
        )
    }
    for name, settings in (("Ours, stock's roll-in", STOCK_ROLLIN), ("Ours, default roll-in", {})):
        config = LevenshteinConfig(**SIZES[size] | settings)
        sides[name] = (
            LevenshteinModel(config, Vocabularies(len(dictionary), len(dictionary), joint=True)),
            LevenshteinCriterion(LevenshteinCriterionConfig(sentence_avg=False), task),
            {"target": target[:, 1:]},
        )
    jobs: dict[str, Job] = {}
    for name, (model, criterion, extra) in sides.items():
        optimizer = Adam(model.to(device).train().parameters(), lr=1e-6)
        jobs[name] = functools.partial(_step, model, criterion, optimizer, sample | extra)
        jobs[name]()  # warm-up
    times = interleaved(jobs, repeats)
    return [
        {
            "system": name,
            "size": size,
            "seconds": round(times[name], 3),
            "speed_up": round(times["Stock"] / times[name], 2),
            "peak_mb": round(_peak_megabytes(job, sides[name][0], device)),
        }
        for name, job in jobs.items()
    ]
