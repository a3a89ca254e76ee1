"""The stages that tune a recipe's models and test them, and the report's rows."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

from ..corpus.prepare import find_texts
from ..distillation.distill import DistillSettings
from ..distillation.teachers import TeacherOptions
from ..export.tuning import Grid
from .jobs import Jobs, finetuned_name, finetuning_stage
from .latency import measure_latency
from .scoring import Load, Scoring
from .settings import STOCK_MODELS, renamed, unseeded
from .stages import Stage, refuse_twins
from .training import LAST

_BEAM = 4
_OTHER_OUTPUTS = ("risk", "latency")


class ScoringStages:
    def __init__(self, jobs: Jobs, scoring: Scoring) -> None:
        self.jobs = jobs
        self.recipe = jobs.recipe
        self.work = jobs.work
        self.scoring = scoring
        self.rows: dict[str, Load] = {}
        self.tuned: list[str] = []

    def latency(self, after: Sequence[Stage]) -> Stage:
        run = functools.partial(measure_latency, self.scoring, self.rows)
        names = [stage.name for stage in after]
        return Stage("latency", run, [*self.rows], names, self.scoring.latency_path)

    def stages(self, trainings: Sequence[Stage]) -> Iterator[Stage]:
        """The first row is what the students are compared with."""
        recipe = self.recipe
        jobs = self.jobs
        if recipe.edits:
            yield self._test(
                "drafts", {"drafts": self.scoring.drafts}, ["prepare"], self._ter_key or None
            )
        elif recipe.teacher.post_edit:
            yield self._test("student", {"student": self.scoring.student}, ["prepare"])
        elif jobs.teacher_path:
            settings = jobs.teacher_settings()
            identity = settings.options.identity() | {"engine": recipe.teacher.engine}
            rows = self._autoregressive_rows("teacher", settings)
            if recipe.report.latency and jobs.teacher_is_a_checkpoint:  # the papers' rival
                rows["teacher-fairseq"] = functools.partial(
                    self.scoring.autoregressive, settings, engine="fairseq", precision="auto"
                )
                identity["rows"] = [*rows]
            yield self._test("teacher", rows, ["prepare", "teacher"], [identity, jobs.teacher_key])
        for name in recipe.trained:
            if jobs.kind(name) == "autoregressive":
                path = self.work.checkpoints(name) / LAST
                settings = DistillSettings(path, self.work.distilled, TeacherOptions(beam=1))
                yield self._test(name, self._autoregressive_rows(name, settings), [name])
                continue
            if jobs.kind(name) == "stock_levenshtein":
                yield from self._stock_scores(name)
                continue
            yield self._tune(name, trainings)
            if recipe.edits and recipe.corpus.memory_drafts:
                row = renamed(name, "without-memory")
                models = self._models(name)
                test = functools.partial(self.scoring.tuned, models[0], models[0], memory=None)
                yield self._test(row, {row: test}, [f"tune-{name}"])
            yield self._test(name, self._student_rows(name), [f"tune-{name}"])
        ours = [name for name in recipe.trained if jobs.kind(name) not in STOCK_MODELS]
        if not recipe.edits and (recipe.report.tests or any(map(jobs.is_pretrained, ours))):
            yield self._risk(ours)
        for name in ours if jobs.teacher_is_a_checkpoint else ():
            for samples in recipe.tuning.npd_samples if unseeded(name) == "fertility" else ():
                model = self._models(name)[-1]
                stage = renamed(name, f"npd{samples}")
                npd = name, model, jobs.teacher_path, samples
                test = functools.partial(self.scoring.npd, *npd)
                yield self._test(stage, {f"{name}-npd{samples}": test}, [f"tune-{name}"])

    @property
    def _ter_key(self) -> list[str]:
        is_cased = self.recipe.corpus.draft and self.recipe.tuning.ter_case_sensitive
        return ["case-sensitive TER"] if is_cased else []

    def _models(self, name: str) -> list[str]:
        """A section's model, and perhaps the fine-tuned one."""
        return [
            self.recipe.model_name(name),
            *[finetuned_name(name)] * self.jobs.is_finetuned(name),
        ]

    def _stock_scores(self, name: str) -> Iterator[Stage]:
        path = self.work.checkpoints(name) / LAST
        choose = functools.partial(self.scoring.choose_for_stock, name, path)
        load = functools.partial(self.scoring.stock, name, path)
        penalties = self.recipe.tuning.eos_penalties
        self.tuned.append(name)
        yield Stage(f"tune-{name}", choose, penalties, [name], self.scoring.choices_path(name))
        yield self._test(name, {name: load}, [f"tune-{name}"])

    def _student_rows(self, name: str) -> dict[str, Load]:
        rows = dict[str, Load]()
        models = self._models(name)
        for model in models:
            row = renamed(model, "edited") if self.recipe.edits else model
            if not self.jobs.edits_in_one_pass(name):  # the papers have nothing like it
                rows[f"{row}-alone"] = functools.partial(self.scoring.alone, name, model)
            rows[row] = functools.partial(self.scoring.tuned, models[0], model)
            if self.jobs.is_pretrained(name) and not self.recipe.edits:
                rows[f"{row}-verified"] = functools.partial(self.scoring.verified, model)
        return rows

    def _autoregressive_rows(self, name: str, settings: DistillSettings) -> dict[str, Load]:
        """With the beam of the settings, and then with the other of greedy and beam search."""
        beam = settings.options.beam
        other = {f"{name}-greedy": 1} if beam > 1 else {f"{name}-beam{_BEAM}": _BEAM}
        load = functools.partial(self.scoring.autoregressive, settings)
        return {row: functools.partial(load, beam=b) for row, b in ({name: beam} | other).items()}

    def _risk(self, names: list[str]) -> Stage:
        """Each student on every test set, with and without its teacher verifying."""
        corpus = self.recipe.corpus
        tests = {"test": self.scoring.files["test"]}
        for prefix in self.recipe.report.tests:
            name = str(prefix) if prefix.name in tests else prefix.name
            tests[name] = find_texts(str(prefix), [corpus.source, corpus.target], False)
        run = functools.partial(self.scoring.test_risk, names, tests)
        after = [f"tune-{name}" for name in names]
        return Stage("test-risk", run, [*tests.items()], after, self.scoring.risk_path)

    def _tune(self, name: str, trainings: Sequence[Stage]) -> Stage:
        recipe = self.recipe
        tuning = self.recipe.tuning
        model = self.recipe.model_name(name)
        grid: Grid = {"eos_penalty": tuning.eos_penalties}
        if self.jobs.kind(name) == "levenshtein":
            if recipe.edits or self.jobs.has_fertility_pass(name):
                grid["keep_bias"] = tuning.keep_biases
            else:
                grid["first_length_scale"] = tuning.first_length_scales
        grid = {option: values for option, values in grid.items() if values}
        after = [
            self.recipe.stage_name(name),
            *[finetuning_stage(name)] * self.jobs.is_finetuned(name),
        ]
        self.tuned.append(model)
        key = [grid, self.scoring.fixed_options(name), *filter(None, [tuning.store_alone])]
        key += self._ter_key
        run = functools.partial(
            self.scoring.choose, name, self._models(name), grid, self.jobs.shipped(name)
        )
        # Tuning moves the model, which a training that starts from it may still have to read.
        readers = [stage.name for stage in trainings if self.recipe.stage_name(name) in stage.after]
        output = self.scoring.choices_path(model)
        return Stage(f"tune-{name}", run, key, after, output, not_before=readers)

    def _test(self, name: str, rows: dict[str, Load], after: list[str], key: Any = None) -> Stage:
        def run() -> None:
            for row, load in rows.items():
                if system := load():
                    self.scoring.test(row, system)

        refuse_twins("results", [*_OTHER_OUTPUTS, *self.rows, *rows])
        self.rows |= rows
        main = next(row for row in rows if not row.endswith("-alone"))
        output = self.work.output / f"{main}.json"
        return Stage(f"test-{name}", run, [key, self.scoring.files["test"]], after, output)
