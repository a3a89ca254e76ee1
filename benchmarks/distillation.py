"""`natlev distill`'s engines for a checkpoint, without their start-up."""

import functools

from fairseq_natlev.distillation.checkpoint import CheckpointTeacher
from fairseq_natlev.distillation.teachers import Source, TeacherOptions
from fairseq_natlev.formats.data_folder import DataFolder
from fairseq_natlev.recipes.timing import Job, interleaved

from .decoding import CPU, Corpus, Rows


def measure(corpus: Corpus, repeats: int, sentences: int = 200) -> Rows:
    """At beam 4."""
    data = DataFolder(corpus.work / "data")
    jobs = dict[str, Job]()
    sources = [Source(0, line, data.as_ids(line, 0)) for line in corpus.sources[:sentences]]
    for name in ("fairseq float32", "ctranslate2 float32", "ctranslate2 int8"):
        engine, precision = name.split()
        teacher = CheckpointTeacher(
            corpus.teacher, data, CPU, TeacherOptions(engine, precision=precision)
        )
        teacher.translate(sources[:16])  # warm-up
        jobs[name] = functools.partial(teacher.translate, sources)
    times = interleaved(jobs, repeats)
    return [
        {"system": name, "ms": round(1e3 * time / len(sources), 2)} for name, time in times.items()
    ]
