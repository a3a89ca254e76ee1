"""A recipe's stages, in their order."""

import csv
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import msgspec
import torch

from ..bilingual.entries import Reading
from ..bilingual.reading import read_entries
from ..corpus.align import align
from ..corpus.distill import DistillSettings, distill, open_teacher
from ..corpus.mixing import prepare_mixed
from ..corpus.prepare import PrepareSettings, find_texts, prepare
from ..errors import NatlevError
from ..export.model import ExportSettings, export
from ..export.tuning import Grid
from ..formats import fertilities
from ..formats.data_folder import DataFolder
from ..formats.destinations import own_file
from ..formats.manifests import MANIFEST
from ..formats.model_folder import MODEL_FILE, ModelFolder
from ..localization.memory import Memory
from ..options import parse_decoding_flags
from ..teachers.base import Source, TeacherOptions
from ..teachers.targets import translate
from ..text.reader import clean, read_parallel
from ..utils.processes import start_python
from .flags import as_arguments, split_flags
from .jobs import Jobs, finetuned_name
from .scoring import Scoring
from .settings import Recipe
from .stages import Stage
from .training import Job
from .work import Work

# They count in the key of `prepare` only where they are set, so that older keys still hold.
_LATER_CORPUS_KEYS = ("target_text", "max_pairs")


class Pipeline:
    """`files` maps train, valid and test to their source, target and perhaps draft files."""

    def __init__(self, recipe: Recipe, files: Mapping[str, Sequence[Path]], work: Work) -> None:
        self.recipe, self.files, self.work = recipe, files, work
        self.jobs, self.scoring = Jobs(recipe, work), Scoring(work, files, recipe.corpus)
        self.rows: list[str] = []
        """The systems that are tested."""
        self.tuned: list[str] = []
        # What a stage that uses the teacher depends on, beside the stage "teacher".
        self._teacher = None if recipe.trains_a_teacher else Path(recipe.teacher.path or "none")

    def stages(self) -> list[Stage]:
        """Checks every setting, and runs nothing."""
        scores = self._editor_scores() if self.recipe.edits else self._scores()
        return [*self._data(), *self._students(), *scores]

    # Data

    def _data(self) -> Iterator[Stage]:
        recipe, settings = self.recipe, self._prepare_settings()
        settings.check()
        corpus = msgspec.structs.asdict(recipe.corpus)
        corpus = {
            n: v
            for n, v in corpus.items()
            if not n.startswith(("url", "extra_sources", "new_words", "restyle"))
            and (v or n not in _LATER_CORPUS_KEYS)
        }
        key: Any = [corpus, self.files["train"], self.files["valid"]]
        if Path(recipe.corpus.vocabulary_from, MANIFEST).is_file():
            key.append(Path(recipe.corpus.vocabulary_from))
        yield Stage("prepare", lambda: prepare(settings), key, [], self.work.data / MANIFEST)
        if recipe.trains_a_teacher:
            job = self.jobs.teacher()
            yield self._training("teacher", job, job.run, ["prepare"], Path(self.jobs.teacher_path))
        if recipe.distills:
            search = self._distill_settings().options.identity()
            key = [search, self._teacher, recipe.teacher.translations, *recipe.corpus.extra_sources]
            key += filter(None, [recipe.new_words, self._distill_settings().restyle])
            yield Stage(
                "distill",
                self._distill,
                key,
                ["prepare", "teacher"],
                self.work.distilled / MANIFEST,
            )

    def _prepare_settings(self) -> PrepareSettings:
        corpus, learns = self.recipe.corpus, not self.recipe.corpus.has_given_subwords
        prefixes: dict[str, Any] = {
            f"{split}pref": str(paths[0]).rpartition(f".{corpus.source}")[0]
            for split, paths in self.files.items()
            if split != "test" or paths != self.files["valid"]
        }
        # The search gains from all the targets, also where a student trains on the first few.
        all_targets = self.files["train"][1:2] if corpus.max_pairs else []
        return PrepareSettings(
            corpus.source,
            corpus.target,
            self.work.data,
            **prefixes,
            bpe_merges=corpus.bpe_merges if learns and corpus.bpe_merges else None,
            sentencepiece_size=corpus.sentencepiece_size
            if learns and not corpus.bpe_merges
            else None,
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
            encoding=corpus.encoding or None,
            overwrite=True,
        )

    def _teacher_options(self) -> TeacherOptions:
        own = self.recipe.teacher
        texts: dict[str, Any] = {
            n: getattr(own, n) or None for n in ("prompt", "source_code", "target_code")
        }
        return TeacherOptions(own.engine, own.beam, precision=own.precision, **texts)

    def _distill_settings(self) -> DistillSettings:
        corpus, settings = self.recipe.corpus, self._teacher_settings()
        if given := self.recipe.teacher.translations:
            settings = replace(settings, path=None, options=TeacherOptions(), translations=given)
        is_raw = (not corpus.bpe_merges and not corpus.bpe_codes) or bool(corpus.tokenizer)
        has_drafts = corpus.draft or corpus.memory_drafts
        return replace(settings, restyle=corpus.restyle and is_raw and not has_drafts)

    def _teacher_settings(self) -> DistillSettings:
        path = Path(self.jobs.teacher_path)
        settings = DistillSettings(path, self.work.distilled, self._teacher_options())
        return replace(settings, overwrite=True, min_bleu=self.recipe.teacher.min_bleu)

    def _distill(self) -> None:
        """Each GPU gets a process, which gives its memory back before training starts."""
        settings, gpus = self._distill_settings(), torch.cuda.device_count()
        corpus, data = self.recipe.corpus, self.work.data
        if corpus.extra_sources or self.recipe.new_words:
            (sources, *targets), data = self.files["train"], self.work.mixed
            target_text = corpus.target_text or next(iter(targets), None)
            texts = [sources, *corpus.extra_sources]
            prepare_mixed(self._prepare_settings(), texts, target_text, self.recipe.new_words, data)
        if not gpus or settings.translations:
            distill(DataFolder(data), settings)
            return
        command = shard_command(data, settings, gpus)
        shards = [
            start_python(
                "fairseq_natlev.cli", command + as_arguments({"shard_id": n, "device": f"cuda:{n}"})
            )
            for n in range(gpus)
        ]
        if [shard.wait() for shard in shards] != [0] * gpus:
            raise NatlevError("a shard of the distillation failed")

    # Training

    def _training(
        self, name: str, job: Job, run: Callable[[], Any], after: list[str], output: Path
    ) -> Stage:
        # This finds a misspelt flag before any stage has run.
        job.parsed(start_from=None, finetune_from_model=None)
        training = self.recipe.training
        # The work folder's own files are covered by the stages that made them.
        given = [
            Path(path)
            for path in job.files.values()
            if not Path(path).is_relative_to(self.work.path)
        ]
        key = [
            job.flags,
            job.updates,
            job.epochs,
            training.tokens_per_update,
            training.average,
            given,
        ]
        return Stage(name, run, key, after, output, job)

    def _student(self, name: str, section: str, job: Job, after: list[str], average: int) -> Stage:
        def run() -> None:
            job.run()
            settings = ExportSettings(tune=False, overwrite=True, like=self._start(section))
            checkpoints, untuned = job.last_checkpoints(average), self.work.untuned(job.name)
            export(DataFolder(job.data), checkpoints, untuned, settings)

        model, earlier = self.work.model(job.name), ["prepare", "teacher", "distill", *after]
        return self._training(name, job, run, earlier, model / MODEL_FILE)

    def _start(self, name: str) -> Path | None:
        """The shipped model that a student goes back to."""
        if origin := self.recipe.origin(name):
            return self._start(origin)
        is_shipped = self.recipe.sections[name].start == "vocabulary_from"
        return Path(self.recipe.corpus.vocabulary_from) if is_shipped else None

    def _students(self) -> Iterator[Stage]:
        recipe, jobs, aligned = self.recipe, self.jobs, dict[Path, str]()
        for name, own in recipe.trained.items():
            data, after = jobs.data(name), [*filter(None, [recipe.origin(name)])]
            if jobs.has_fertility_pass(name):
                if data not in aligned:
                    is_extra = recipe.distills and own.real_targets
                    aligned[data] = "align-real" if is_extra else "align"
                    earlier = ["prepare", "distill"] if data == self.work.distilled else ["prepare"]
                    run = functools.partial(_align, data)
                    yield Stage(aligned[data], run, None, earlier, data / fertilities.FOLDER)
                after.append(aligned[data])
            stage = "train" if recipe.edits else name
            yield self._student(stage, name, jobs.student(name), after, recipe.training.average)
            if self._is_finetuned(name):
                yield self._student(
                    _finetune_stage(name), name, jobs.finetuned(name), [name], average=1
                )

    def _is_finetuned(self, name: str) -> bool:
        return (
            bool(self.recipe.sections[name].finetune_updates) and self.jobs.teacher_is_a_checkpoint
        )

    # Scores

    def _scores(self) -> Iterator[Stage]:
        recipe, trained = self.recipe, self.recipe.trained
        if self.jobs.teacher_path:
            key = [
                self._teacher_options().identity() | {"engine": recipe.teacher.engine},
                self._teacher,
            ]
            yield self._test("teacher", "teacher", self._test_teacher, ["prepare", "teacher"], key)
        for name in trained:
            yield from self._tune_and_test(name)
        if recipe.report.tests or any(map(self.jobs.is_pretrained, trained)):
            yield self._risk()
        if "levenshtein" in trained and recipe.best_fertility_model in trained:
            yield from self._drafted()
        if "fertility" in trained and self.jobs.teacher_is_a_checkpoint:
            for samples in recipe.tuning.npd_samples:
                row = f"fertility-npd{samples}"
                npd = {
                    "fertility_decoding": "npd",
                    "npd_samples": samples,
                    "teacher": self.jobs.teacher_path,
                }
                run = functools.partial(self._test_chosen, row, "fertility", **npd)
                yield self._test(f"npd{samples}", row, run, ["tune-fertility"])

    def _risk(self) -> Stage:
        """Each student on every test set, with and without its teacher verifying."""
        corpus, names = self.recipe.corpus, list(self.recipe.trained)
        tests = {"test": self.files["test"]}
        for prefix in self.recipe.report.tests:
            tests[str(prefix) if prefix.name in tests else prefix.name] = find_texts(
                str(prefix), [corpus.source, corpus.target], False
            )

        def run() -> None:
            self.scoring.test_risk({name: self._chosen_model(name) for name in names}, tests)

        return Stage(
            "test-risk", run, [*tests.items()], [f"tune-{n}" for n in names], self.scoring.risk_path
        )

    def _editor_scores(self) -> Iterator[Stage]:
        corpus, model, scoring = self.recipe.corpus, self.work.model("editor"), self.scoring
        memory = {"memory": str(self.work.path / "memory.tsv")} if corpus.memory_drafts else {}
        grid, options = self._grid("keep_bias"), self._decoding("levenshtein")

        def tune() -> None:
            if memory:
                with own_file(Path(memory["memory"])) as stream:
                    table = csv.writer(stream, delimiter="\t", lineterminator="\n")
                    table.writerow(["source", "target"])
                    for pair in read_parallel(self.files["train"], scoring.encoding):
                        table.writerow(clean(line or "") for line in pair)
            scoring.choose("editor", [model], grid, options, self._start("levenshtein"), **memory)

        def edit() -> None:
            sources, _, *drafts = scoring.texts
            if memory:
                languages = corpus.source, corpus.target
                index = Memory(read_entries(Reading(Path(memory["memory"]), languages)))
                drafts = [[match.target if (match := index.nearest(s, 0)) else "" for s in sources]]
                scoring.test_model("without-memory", model)
            scoring.test("drafts", lambda part: (drafts[0][part], None), timed=False)
            scoring.test_model("edited", model, **memory)

        self.rows += ["drafts", "without-memory", "edited"] if memory else ["drafts", "edited"]
        self.tuned.append("editor")
        yield Stage("tune", tune, [grid, options], ["train"], scoring.choices_path("editor"))
        yield Stage("edit", edit, self.files["test"], ["tune"], self.work.output / "edited.json")

    def _grid(self, *more: str) -> Grid:
        tuning = self.recipe.tuning
        lists = {"first_length_scale": tuning.first_length_scales, "keep_bias": tuning.keep_biases}
        grid = {"eos_penalty": tuning.eos_penalties} | {name: lists[name] for name in more}
        return {name: values for name, values in grid.items() if values}

    def _decoding(self, name: str) -> dict[str, Any]:
        return parse_decoding_flags(split_flags(self.recipe.sections[name].decoding))

    def _test(
        self, name: str, row: str, run: Callable[[], Any], after: list[str], key: Any = None
    ) -> Stage:
        self.rows.append(row)
        return Stage(
            f"test-{name}", run, [key, self.files["test"]], after, self.work.output / f"{row}.json"
        )

    def _tune(
        self, name: str, row: str, run: Callable[[], Any], key: Any, after: list[str]
    ) -> Stage:
        self.tuned.append(row)
        return Stage(f"tune-{name}", run, key, after, self.scoring.choices_path(row))

    def _tune_and_test(self, name: str) -> Iterator[Stage]:
        grid, models, after = self._grid(), [self.work.model(name)], [name]
        if self.jobs.kind(name) == "levenshtein":
            grid = self._grid(
                "keep_bias" if self.jobs.has_fertility_pass(name) else "first_length_scale"
            )
        if self._is_finetuned(name):
            models.append(self.work.model(finetuned_name(name)))
            after.append(_finetune_stage(name))
        options = self._decoding(name)
        if self.recipe.sections[name].fast:
            options = {"int8": True, "shortlist": True} | options
        run = functools.partial(self.scoring.choose, name, models, grid, options, self._start(name))
        yield self._tune(name, name, run, [grid, options], after)
        yield self._test(
            name, name, functools.partial(self._test_chosen, name, name), [f"tune-{name}"]
        )

    def _chosen_model(self, name: str) -> Path:
        return self.work.model(self.scoring.chosen(name)["model"])

    def _test_chosen(self, row: str, name: str, **keywords: Any) -> None:
        self.scoring.test_model(row, self._chosen_model(name), **keywords)

    def _drafted(self) -> Iterator[Stage]:
        row, model, grid = "levenshtein-drafted", self.work.drafted, self._grid("keep_bias")
        drafter = self.recipe.best_fertility_model

        def tune() -> None:
            editor = ModelFolder(self.work.model("levenshtein"))
            settings = ExportSettings(overwrite=True, draft_model=self._chosen_model(drafter))
            export(editor, [editor.path / MODEL_FILE], model, settings)
            self.scoring.choose(row, [model], grid, {})

        yield self._tune("drafted", row, tune, grid, ["levenshtein", f"tune-{drafter}"])
        yield self._test(
            "drafted", row, lambda: self.scoring.test_model(row, model), ["tune-drafted"]
        )

    def _test_teacher(self) -> None:
        data = DataFolder(self.work.data)
        teacher = open_teacher(data, self._teacher_settings())

        def run(part: slice) -> tuple[list[str], None]:
            sources = [
                Source(0, text, data.as_ids(text, 0)) for text in self.scoring.texts[0][part]
            ]
            return translate(teacher, sources, data), None

        self.scoring.test("teacher", run)


def shard_command(data: Path, settings: DistillSettings, shards: int) -> list[str]:
    """The arguments of `natlev` that all the shards of a distillation share."""
    flags = {
        "path": settings.path,
        "destdir": settings.destdir,
        "num_shards": shards,
        "min_bleu": settings.min_bleu,
        "restyle": settings.restyle,
    }
    options = {name: value for name, value in asdict(settings.options).items() if value != "auto"}
    return ["distill", str(data), "--overwrite", *as_arguments(flags | options)]


def _align(data: Path) -> None:
    align(DataFolder(data), torch.get_num_threads())


def _finetune_stage(name: str) -> str:
    return "finetune" if name == "fertility" else f"finetune-{name}"
