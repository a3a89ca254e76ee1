"""`natlev distill`'s teachers, without their start-up."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from fairseq_natlev.teachers.checkpoint import Teacher
from fairseq_natlev.teachers.engines import Search, make_engine
from fairseq_natlev.teachers.huggingface import HuggingFaceTeacher

from .decoding import CPU, Corpus, Rows, spread
from .timing import Job, interleaved


def _rows(jobs: dict[str, Job], sentences: int, repeats: int) -> Rows:
    times = interleaved(jobs, repeats)
    return [{"system": n, "ms": round(1e3 * time / sentences, 2)} for n, time in times.items()]


def measure(corpus: Corpus, repeats: int, sentences: int = 200) -> Rows:
    """A checkpoint at beam 4."""
    folder, jobs = corpus.folder, dict[str, Job]()
    lines = map(folder.pipelines[0].encode, corpus.sources[:sentences])
    sources, teacher = (
        [*map(folder.vocabularies[0].encode, lines)],
        Teacher.load(corpus.teacher, folder),
    )
    for name in ("fairseq float32", "ctranslate2 float32", "ctranslate2 int8"):
        engine, precision = name.split()
        translate = make_engine(teacher, folder, CPU, Search(engine, precision=precision))
        translate(sources[:16])  # warm-up
        jobs[name] = functools.partial(translate, sources)
    return _rows(jobs, len(sources), repeats)


def measure_hub(corpus: Corpus, repeats: int, sentences: int = 64) -> Rows:
    """t5-small, greedy, beside a plain loop over sorted batches."""
    search = Search(beam=1, precision="float32", prompt="translate English to French:")
    teacher = HuggingFaceTeacher("google-t5/t5-small", ("en", "fr"), CPU, search)
    lines = spread(corpus.sources, sentences)

    @torch.inference_mode()
    def plain(lines: Sequence[str]) -> Any:
        for start in range(0, len(lines), 32):
            texts = [search.prompted(line) for line in lines[start : start + 32]]
            inputs = teacher.tokenizer(texts, padding=True, return_tensors="pt")
            teacher.tokenizer.batch_decode(teacher.model.generate(**inputs, max_length=200))

    jobs: dict[str, Job] = {
        "t5-small, natlev": lambda: teacher(lines),
        "t5-small, plain loop": lambda: plain(lines),
    }
    return _rows(jobs, sentences, repeats)
