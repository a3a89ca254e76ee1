"""The stages that train a recipe's models, and those that align their text."""

import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from ..corpus.align import align
from ..export.model import ExportSettings, export
from ..formats import fertilities
from ..formats.data_folder import DataFolder
from ..formats.model_folder import MODEL_FILE
from .jobs import START, Jobs, finetuning_stage
from .settings import STOCK_MODELS
from .stages import Stage
from .stock import write_start
from .training import LAST, Job

_INPUTS = ("prepare", "teacher", "distill")


class TrainingStages:
    def __init__(self, jobs: Jobs) -> None:
        self.jobs = jobs
        self.recipe = jobs.recipe
        self.work = jobs.work

    def teacher(self) -> Stage:
        job = self.jobs.teacher()
        return self._training("teacher", job, job.run, ["prepare"], Path(self.jobs.teacher_path))

    def students(self) -> Iterator[Stage]:
        recipe = self.recipe
        jobs = self.jobs
        aligned = set[str]()
        for name, student in recipe.trained.items():
            if jobs.kind(name) in STOCK_MODELS:
                yield self._stock_student(name)
                continue
            after = [*filter(None, [recipe.origin(name)])]
            if jobs.needs_fertilities(name):
                aligning = self._align(name)
                after.append(aligning.name)
                if aligning.name not in aligned:
                    aligned.add(aligning.name)
                    yield aligning
            average = 1 if student.finetune else recipe.training.average
            yield self._student(recipe.stage_name(name), name, jobs.student(name), after, average)
            if jobs.is_finetuned(name):
                yield self._student(finetuning_stage(name), name, jobs.finetuned(name), [name], 1)

    def _align(self, section: str) -> Stage:
        data = self.jobs.data(section)
        is_distilled = data == self.work.distilled
        name = "align-real" if self.recipe.distills and not is_distilled else "align"
        after = ["prepare", "distill"] if is_distilled else ["prepare"]
        run = functools.partial(_align, data)
        command = ["natlev", "align", str(data)]
        return Stage(name, run, None, after, data / fertilities.FOLDER, command=command)

    def _student(self, name: str, section: str, job: Job, after: list[str], average: int) -> Stage:
        def run() -> None:
            job.run()
            settings = ExportSettings(tune=False, overwrite=True, like=self.jobs.shipped(section))
            checkpoints = job.last_checkpoints(average)
            export(DataFolder(job.data), checkpoints, self.work.untuned(job.name), settings)

        output = self.work.model(job.name) / MODEL_FILE
        return self._training(name, job, run, [*_INPUTS, *after], output)

    def _stock_student(self, name: str) -> Stage:
        job = self.jobs.stock_student(name)

        def run() -> None:
            if start := job.files.get("finetune_from_model"):
                write_start(self.jobs.teacher_path, job.parsed(finetune_from_model=None), start)
            job.run()

        stage = self._training(name, job, run, _INPUTS, job.folder / LAST)
        if self.jobs.teacher_is_a_checkpoint and not job.files:
            stage.settings.append("from scratch")
        return stage

    def _training(
        self, name: str, job: Job, run: Callable[[], Any], after: Sequence[str], output: Path
    ) -> Stage:
        training = self.recipe.training
        # The work folder's own files are covered by the stages that made them.
        paths = map(Path, job.files.values())
        given = [path for path in paths if not path.is_relative_to(self.work.path)]
        length = job.updates, job.epochs, training.tokens_per_update
        key = [job.flags, *length, training.average, given, *filter(None, [job.minutes])]
        reads = self._unusual_inputs(job, given)
        key += [{"reads": reads}] if reads else []
        key += sorted(job.plugin.rglob("*.py")) if job.plugin else []
        return Stage(name, run, key, after, output, job)

    def _unusual_inputs(self, job: Job, given: Sequence[Path]) -> list[str | Path]:
        """Of the data and the teacher that a job reads, those that no earlier stage's key names."""
        teacher = Path(self.jobs.teacher_path)
        usual = [*given, self.work.checkpoints("teacher") / "checkpoint_best.pt"]
        usual += [self.work.distilled, teacher] if self.recipe.distills else [self.work.data]
        inputs = [job.data] if job.name != "teacher" else []
        if "teacher" in job.files or job.files.get("finetune_from_model") == job.folder / START:
            inputs.append(teacher)
        unusual = (path for path in inputs if path not in usual)
        return [path.name if path.is_relative_to(self.work.path) else path for path in unusual]


def _align(data: Path) -> None:
    align(DataFolder(data), torch.get_num_threads())
