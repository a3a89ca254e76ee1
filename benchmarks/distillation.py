"""`natlev distill`'s engines at beam 4, without their start-up."""

import functools
from typing import Any

import torch

from fairseq_natlev.corpus.engines import Search, make_engine
from fairseq_natlev.teacher import Teacher

from .systems import Bench
from .timing import Job, interleaved

SENTENCES = 1000


def measure(bench: Bench, repeats: int) -> list[dict[str, Any]]:
    """With torch's current number of threads."""
    sources = bench.folder.read("train")[0].block(0, SENTENCES).sentences()
    teacher = Teacher.load(bench.stock / "teacher.pt", bench.folder)
    jobs: dict[str, Job] = {}
    for name in ("fairseq float32", "ctranslate2 float32", "ctranslate2 int8"):
        engine, precision = name.split()
        search = Search(engine=engine, precision=precision)
        translate = make_engine(teacher, bench.folder, bench.device, search)
        translate(sources[:16])  # warm-up
        jobs[name] = functools.partial(translate, sources)
    times = interleaved(jobs, repeats)
    return [
        {
            "engine": name,
            "threads": torch.get_num_threads(),
            "ms_per_sentence": round(1e3 * time / SENTENCES, 2),
            "speed_up": round(times["fairseq float32"] / time, 2),
        }
        for name, time in times.items()
    ]
