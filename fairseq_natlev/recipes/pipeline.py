"""A recipe's stages, in their order."""

import functools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import msgspec
import torch

from ..corpus.align import align
from ..corpus.prepare import PrepareSettings, find_texts, prepare
from ..distillation.distill import DistillSettings, distill
from ..distillation.mixing import prepare_mixed
from ..distillation.teachers import TeacherOptions
from ..export.model import ExportSettings, export
from ..export.tuning import Grid
from ..formats import fertilities
from ..formats.data_folder import DataFolder
from ..formats.manifests import MANIFEST
from ..formats.model_folder import MODEL_FILE
from ..messages import NatlevError
from ..processes import start_python
from .jobs import START, Jobs, finetuned_name
from .latency import measure_latency
from .scoring import Load, Scoring
from .settings import STOCK_MODELS, Recipe, as_arguments, unseeded
from .stages import Stage
from .stock import write_start
from .training import Job
from .work import Work

# They count in the key of `prepare` only where they are set, so that older keys still hold.
_LATER_CORPUS_KEYS = ("target_text", "max_pairs", "separate_bpe")
_LAST = "checkpoint_last.pt"
_BEAM = 4
# A GPU's batch has a thousand sources of like lengths, all from one chunk.
_GPU_CHUNK = 20_000
_OTHER_OUTPUTS = ("risk", "latency")
_NOT_FOR_PREPARE = ("name", "url", "url_splits", "extra_sources", "splices", "new_words", "restyle")


class Pipeline:
    """`files` maps train, valid and test to their source, target and perhaps draft files."""

    def __init__(self, recipe: Recipe, files: Mapping[str, Sequence[Path]], work: Work) -> None:
        self.recipe = recipe
        self.files = files
        self.work = work
        self.jobs = Jobs(recipe, work)
        self.scoring = Scoring(work, files, recipe)
        self.rows: dict[str, Load] = {}
        """The systems that are tested. An earlier release's finished stages lack some."""
        self.tuned: list[str] = []
        # What a stage that uses the teacher depends on, beside the stage "teacher".
        self._teacher: Path | str | None = Path(recipe.teacher.path or "none")
        if recipe.trains_a_teacher:
            self._teacher = "last" if recipe.teacher.checkpoint == "last" else None

    def stages(self) -> list[Stage]:
        """It runs nothing."""
        stages = [*self._data(), *self._students()]
        scores = list(self._scores(stages))
        if self.recipe.report.latency:
            run = functools.partial(measure_latency, self.scoring, self.rows)
            after = [stage.name for stage in scores]
            scores.append(Stage("latency", run, [*self.rows], after, self.scoring.latency_path))
        stages += scores
        _refuse_twins("stages", [stage.name for stage in stages])
        _refuse_twins("models", [stage.job.name for stage in stages if stage.job])
        return stages

    # Data

    def _data(self) -> Iterator[Stage]:
        recipe = self.recipe
        settings = self._prepare_settings()
        settings.check()
        if recipe.teacher.post_edit and len(self.files["train"]) < 2:
            needed = f"train.{recipe.corpus.target}, to learn to leave a person's wording alone"
            raise NatlevError(f"teacher.post_edit needs {needed}")
        corpus = msgspec.structs.asdict(recipe.corpus)
        later = [name for name in _LATER_CORPUS_KEYS if not corpus[name]]
        corpus = {n: v for n, v in corpus.items() if n not in (*_NOT_FOR_PREPARE, *later)}
        key: Any = [corpus, self.files["train"], self.files["valid"]]
        if Path(recipe.corpus.vocabulary_from, MANIFEST).is_file():
            key.append(Path(recipe.corpus.vocabulary_from))
        if recipe.teacher.post_edit:
            key.append("post_edit")
        yield Stage("prepare", lambda: prepare(settings), key, [], self.work.data / MANIFEST)
        if recipe.trains_a_teacher:
            job = self.jobs.teacher()
            yield self._training("teacher", job, job.run, ["prepare"], Path(self.jobs.teacher_path))
        if recipe.distills:
            wanted = self._distill_settings()
            key = [wanted.options.identity(), self._teacher, recipe.teacher.translations]
            key += [*recipe.corpus.extra_sources, *filter(None, [self._new_words, wanted.restyle])]
            key += [{"splices": recipe.corpus.splices}] if recipe.corpus.splices else []
            output = self.work.distilled / MANIFEST
            yield Stage("distill", self._distill, key, ["prepare", "teacher"], output)

    @property
    def _new_words(self) -> float:
        return self.recipe.corpus.new_words if self.recipe.may_change_sources else 0

    def _prepare_settings(self) -> PrepareSettings:
        corpus = self.recipe.corpus
        learns = not self.recipe.corpus.has_given_subwords
        prefixes: dict[str, Any] = {
            f"{split}pref": str(paths[0]).rpartition(f".{corpus.source}")[0]
            for split, paths in self.files.items()
            if split != "test" or paths != self.files["valid"]
        }
        # The search gains from all the targets, also where a student trains on the first few.
        all_targets = self.files["train"][1:2] if corpus.max_pairs else []
        merges = corpus.bpe_merges if learns else 0
        return PrepareSettings(
            corpus.source,
            corpus.target,
            self.work.data,
            **prefixes,
            bpe_merges=merges or None,
            separate_bpe=corpus.separate_bpe and learns,
            sentencepiece_size=corpus.sentencepiece_size if learns and not merges else None,
            bpe_codes=corpus.bpe_codes,
            sentencepiece_model=corpus.sentencepiece_model,
            vocabulary_from=corpus.vocabulary_from or None,
            srcdict=corpus.dictionary,
            tokenizer=corpus.tokenizer or None,
            lowercase=corpus.lowercase,
            draft_lang=corpus.draft or None,
            memory_drafts=corpus.memory_drafts,
            target_text=corpus.target_text or next(iter(all_targets), None),
            max_pairs=corpus.max_pairs or None,
            # A student with max_pairs has learned the first sources, so its drafts are of the last.
            takes_last_pairs=self.recipe.teacher.post_edit,
            encoding=corpus.encoding or None,
            overwrite=True,
        )

    def _teacher_options(self) -> TeacherOptions:
        teacher = self.recipe.teacher
        names = ("prompt", "source_code", "target_code")
        texts: dict[str, Any] = {name: getattr(teacher, name) or None for name in names}
        return TeacherOptions(teacher.engine, teacher.beam, precision=teacher.precision, **texts)

    def _distill_settings(self) -> DistillSettings:
        corpus = self.recipe.corpus
        settings = self._teacher_settings()
        if self.recipe.teacher.post_edit:
            student = Path(corpus.vocabulary_from)
            return replace(settings, path=student, options=TeacherOptions(), post_edit=True)
        if given := self.recipe.teacher.translations:
            settings = replace(settings, path=None, options=TeacherOptions(), translations=given)
        return replace(settings, restyle=corpus.restyle and corpus.is_raw and not corpus.has_drafts)

    def _teacher_settings(self) -> DistillSettings:
        path = Path(self.jobs.teacher_path)
        settings = DistillSettings(path, self.work.distilled, self._teacher_options())
        return replace(settings, overwrite=True, min_bleu=self.recipe.teacher.min_bleu)

    def _distill(self) -> None:
        """Each shard on a GPU is a process, which gives its memory back before training starts."""
        settings = self._distill_settings()
        gpus = torch.cuda.device_count()
        corpus = self.recipe.corpus
        data = self.work.data
        if corpus.extra_sources or corpus.splices or self._new_words:
            (sources, *targets) = self.files["train"]
            data = self.work.mixed
            target_text = corpus.target_text or next(iter(targets), None)
            texts = [sources, *corpus.extra_sources]
            prepare_mixed(
                self._prepare_settings(), texts, target_text, self._new_words, corpus.splices, data
            )
        if not gpus or settings.translations:
            distill(DataFolder(data), settings)
            return
        on_each = self.recipe.run.side_by_side
        count = gpus * on_each
        command = shard_command(data, on_a_shared_gpu(settings, on_each), count)
        places = (as_arguments({"shard_id": n, "device": f"cuda:{n % gpus}"}) for n in range(count))
        shards = [start_python("fairseq_natlev.cli", command + place) for place in places]
        if [shard.wait() for shard in shards] != [0] * count:
            raise NatlevError("a shard of the distillation failed")

    # Training

    def _training(
        self, name: str, job: Job, run: Callable[[], Any], after: list[str], output: Path
    ) -> Stage:
        training = self.recipe.training
        # The work folder's own files are covered by the stages that made them.
        paths = map(Path, job.files.values())
        given = [path for path in paths if not path.is_relative_to(self.work.path)]
        length = job.updates, job.epochs, training.tokens_per_update
        key = [job.flags, *length, training.average, given, *filter(None, [job.minutes])]
        reads = self._unusual_inputs(job, given)
        key += [{"reads": reads}] if reads else []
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

    def _student(self, name: str, section: str, job: Job, after: list[str], average: int) -> Stage:
        def run() -> None:
            job.run()
            settings = ExportSettings(tune=False, overwrite=True, like=self._start(section))
            checkpoints = job.last_checkpoints(average)
            untuned = self.work.untuned(job.name)
            export(DataFolder(job.data), checkpoints, untuned, settings)

        model = self.work.model(job.name)
        earlier = ["prepare", "teacher", "distill", *after]
        return self._training(name, job, run, earlier, model / MODEL_FILE)

    def _stock_student(self, name: str) -> Stage:
        job = self.jobs.stock_student(name)

        def run() -> None:
            if start := job.files.get("finetune_from_model"):
                write_start(self.jobs.teacher_path, job.parsed(finetune_from_model=None), start)
            job.run()

        stage = self._training(
            name, job, run, ["prepare", "teacher", "distill"], job.folder / _LAST
        )
        if self.jobs.teacher_is_a_checkpoint and not job.files:
            stage.settings.append("from scratch")
        return stage

    def _start(self, name: str) -> Path | None:
        """The shipped model that a student goes back to."""
        if origin := self.recipe.origin(name):
            return self._start(origin)
        is_shipped = self.recipe.sections[name].start == "vocabulary_from"
        return Path(self.recipe.corpus.vocabulary_from) if is_shipped else None

    def _students(self) -> Iterator[Stage]:
        recipe = self.recipe
        jobs = self.jobs
        aligned = dict[Path, str]()
        for name, student in recipe.trained.items():
            data = jobs.data(name)
            after = [*filter(None, [recipe.origin(name)])]
            if jobs.kind(name) in STOCK_MODELS:
                yield self._stock_student(name)
                continue
            if jobs.has_fertility_pass(name) and not jobs.edits_in_one_pass(name):
                if data not in aligned:
                    is_extra = recipe.distills and student.real_targets
                    aligned[data] = "align-real" if is_extra else "align"
                    earlier = ["prepare", "distill"] if data == self.work.distilled else ["prepare"]
                    run = functools.partial(_align, data, torch.get_num_threads())
                    yield Stage(aligned[data], run, None, earlier, data / fertilities.FOLDER)
                after.append(aligned[data])
            job = jobs.student(name)
            average = 1 if student.finetune else recipe.training.average
            yield self._student(self._stage_of(name), name, job, after, average)
            if self._is_finetuned(name):
                yield self._student(_finetune_stage(name), name, jobs.finetuned(name), [name], 1)

    def _stage_of(self, name: str) -> str:
        return name.replace("levenshtein", "train") if self.recipe.edits else name

    def _is_finetuned(self, name: str) -> bool:
        updates = self.recipe.sections[name].finetune_updates
        return bool(updates) and self.jobs.teacher_is_a_checkpoint

    # Scores

    def _scores(self, earlier: Sequence[Stage]) -> Iterator[Stage]:
        """The first row is what the students are compared with."""
        recipe = self.recipe
        jobs = self.jobs
        if recipe.edits:
            yield self._test("drafts", {"drafts": self.scoring.drafts}, ["prepare"])
        elif recipe.teacher.post_edit:
            yield self._test("student", {"student": self.scoring.student}, ["prepare"])
        elif jobs.teacher_path:
            identity = self._teacher_options().identity() | {"engine": recipe.teacher.engine}
            settings = self._teacher_settings()
            rows = self._autoregressive_rows("teacher", settings)
            if recipe.report.latency and jobs.teacher_is_a_checkpoint:  # the papers' rival
                rows["teacher-fairseq"] = functools.partial(
                    self.scoring.autoregressive, settings, engine="fairseq", precision="auto"
                )
                identity["rows"] = [*rows]
            yield self._test("teacher", rows, ["prepare", "teacher"], [identity, self._teacher])
        for name in recipe.trained:
            if jobs.kind(name) == "autoregressive":
                path = self.work.checkpoints(name) / _LAST
                settings = DistillSettings(path, self.work.distilled, TeacherOptions(beam=1))
                yield self._test(name, self._autoregressive_rows(name, settings), [name])
                continue
            if jobs.kind(name) == "stock_levenshtein":
                yield from self._stock_scores(name)
                continue
            yield self._tune(name, earlier)
            if recipe.edits and recipe.corpus.memory_drafts:
                row = name.replace("levenshtein", "without-memory")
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
                stage = name.replace("fertility", f"npd{samples}")
                npd = name, model, jobs.teacher_path, samples
                test = functools.partial(self.scoring.npd, *npd)
                yield self._test(stage, {f"{name}-npd{samples}": test}, [f"tune-{name}"])

    def _models(self, name: str) -> list[str]:
        """A section's model, and perhaps the fine-tuned one."""
        return [self.recipe.model_name(name), *[finetuned_name(name)] * self._is_finetuned(name)]

    def _stock_scores(self, name: str) -> Iterator[Stage]:
        path = self.work.checkpoints(name) / _LAST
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
            row = model.replace("editor", "edited") if self.recipe.edits else model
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
        tests = {"test": self.files["test"]}
        for prefix in self.recipe.report.tests:
            name = str(prefix) if prefix.name in tests else prefix.name
            tests[name] = find_texts(str(prefix), [corpus.source, corpus.target], False)
        run = functools.partial(self.scoring.test_risk, names, tests)
        after = [f"tune-{name}" for name in names]
        return Stage("test-risk", run, [*tests.items()], after, self.scoring.risk_path)

    def _tune(self, name: str, earlier: Sequence[Stage]) -> Stage:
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
        after = [self._stage_of(name), *[_finetune_stage(name)] * self._is_finetuned(name)]
        self.tuned.append(model)
        key = [grid, self.scoring.fixed_options(name), *filter(None, [tuning.store_alone])]
        run = functools.partial(
            self.scoring.choose, name, self._models(name), grid, self._start(name)
        )
        # Tuning moves the model, which a training that starts from it may still have to read.
        readers = [stage.name for stage in earlier if self._stage_of(name) in stage.after]
        output = self.scoring.choices_path(model)
        return Stage(f"tune-{name}", run, key, after, output, not_before=readers)

    def _test(self, name: str, rows: dict[str, Load], after: list[str], key: Any = None) -> Stage:
        def run() -> None:
            for row, load in rows.items():
                if system := load():
                    self.scoring.test(row, system)

        _refuse_twins("results", [*_OTHER_OUTPUTS, *self.rows, *rows])
        self.rows |= rows
        main = next(row for row in rows if not row.endswith("-alone"))
        output = self.work.output / f"{main}.json"
        return Stage(f"test-{name}", run, [key, self.files["test"]], after, output)


def _refuse_twins(what: str, names: Sequence[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise NatlevError(f"two {what} would be named {name}; rename the student's section")


def on_a_shared_gpu(settings: DistillSettings, shards: int) -> DistillSettings:
    """A batch is sized for a GPU's whole memory, so its shards each get a part."""
    options = settings.options
    if shards > 1:
        options = replace(options, max_tokens=options.batch_tokens(torch.device("cuda"), shards))
    return replace(settings, options=options, chunk_size=_GPU_CHUNK)


def shard_command(data: Path, settings: DistillSettings, shards: int) -> list[str]:
    """The arguments of `natlev` that all the shards of a distillation share."""
    flags = {
        "path": settings.path,
        "destdir": settings.destdir,
        "num_shards": shards,
        "chunk_size": settings.chunk_size,
        "min_bleu": settings.min_bleu,
        "restyle": settings.restyle,
        "post_edit": settings.post_edit,
    }
    options = {name: value for name, value in asdict(settings.options).items() if value != "auto"}
    return ["distill", str(data), "--overwrite", *as_arguments(flags | options)]


def _align(data: Path, threads: int) -> None:
    align(DataFolder(data), threads)


def _finetune_stage(name: str) -> str:
    return "finetune" if name == "fertility" else f"finetune-{name}"
