"""A recipe's stages, in their order."""

import functools
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from ..corpus.align import align
from ..corpus.distill import DistillSettings, distill, open_teacher
from ..corpus.prepare import PrepareSettings, prepare
from ..errors import NatlevError
from ..option_flags import parse_decoding
from ..runtime.memory import Memory
from ..shipping.export import export
from ..shipping.tuning import Grid
from ..store.atomic import new_file
from ..store.folder import Folder
from ..teachers.search import Search
from ..text.reader import clean, read_parallel
from .jobs import Jobs, split_flags
from .scoring import Scoring
from .settings import Recipe, Student
from .stages import Stage
from .training import Job, as_flags


class Pipeline:
    """`files` maps train, valid and test to their source, target and perhaps draft files."""

    def __init__(self, recipe: Recipe, files: Mapping[str, Sequence[Path]], work: Path) -> None:
        self.recipe, self.files, self.work = recipe, files, work
        teacher = recipe.teacher
        self.has_teacher = bool(recipe.trains_a_teacher or teacher.path or teacher.translations)
        self.distills = self.has_teacher and teacher.distill
        self.data, self.models = work / "data", work / "models"
        self.jobs = Jobs(recipe, work, work / "distilled" if self.distills else self.data)
        self.scoring = Scoring(work, files, recipe.corpus.encoding or None)
        self.rows: list[str] = []
        # What a stage that uses the teacher depends on, beside the stage "teacher".
        self._teacher = None if recipe.trains_a_teacher else Path(teacher.path or "none")

    def stages(self) -> list[Stage]:
        """Checks every setting, and runs nothing."""
        self.rows = []
        own = self._editor() if self.recipe.edits else self._students()
        return [*self._data(), *own]

    # Data

    def _data(self) -> Iterator[Stage]:
        settings = self._prepare_settings()
        settings.check()
        key: Any = [asdict(self.recipe.corpus), self.files["train"], self.files["valid"]]
        yield Stage("prepare", lambda: prepare(settings), key, [], self.data / "natlev.json")
        if self.recipe.trains_a_teacher:
            job = self.jobs.teacher()
            yield self._training("teacher", job, job.run, ["prepare"], Path(self.jobs.teacher_path))
        if self.distills:
            search = replace(self._search(), engine="auto").identity()  # the engines agree
            key = [search, self._teacher, self.recipe.teacher.translations]
            yield Stage(
                "distill",
                self._distill,
                key,
                ["prepare", "teacher"],
                self.jobs.data / "natlev.json",
            )

    def _prepare_settings(self) -> PrepareSettings:
        corpus = self.recipe.corpus
        given = bool(corpus.sentencepiece_model or corpus.bpe_codes or corpus.vocabulary_from)
        prefixes = {
            f"{split}pref": str(paths[0]).rpartition(f".{corpus.source}")[0]
            for split, paths in self.files.items()
            if split != "test" or paths != self.files["valid"]
        }
        return PrepareSettings(
            corpus.source,
            corpus.target,
            self.data,
            **prefixes,  # type: ignore[arg-type]
            bpe_merges=None if given else corpus.bpe_merges or None,
            sentencepiece_size=None if given or corpus.bpe_merges else corpus.sentencepiece_size,
            bpe_codes=corpus.bpe_codes,
            sentencepiece_model=corpus.sentencepiece_model,
            vocabulary_from=corpus.vocabulary_from or None,
            srcdict=corpus.dictionary,
            tokenizer=corpus.tokenizer or None,
            lowercase=corpus.lowercase,
            draft_lang=corpus.draft or None,
            memory_drafts=corpus.memory_drafts,
            encoding=corpus.encoding or None,
            overwrite=True,
        )

    def _search(self) -> Search:
        own = self.recipe.teacher
        if own.translations:
            return Search()
        texts: dict[str, Any] = {
            name: getattr(own, name) or None for name in ("prompt", "source_code", "target_code")
        }
        return Search(own.engine, own.beam, **texts)

    def _distill_settings(self) -> DistillSettings:
        translations = self.recipe.teacher.translations
        path = None if translations else Path(self.jobs.teacher_path)
        return DistillSettings(
            path, self.jobs.data, self._search(), overwrite=True, translations=translations
        )

    def _distill(self) -> None:
        settings, shards = self._distill_settings(), torch.cuda.device_count()
        if shards < 2 or settings.translations:
            distill(Folder(self.data), settings)
            return
        search = {
            name: value for name, value in settings.search.identity().items() if name != "precision"
        }
        given = {"path": settings.path, "destdir": settings.destdir, "overwrite": True, **search}
        command = [
            sys.executable,
            "-m",
            "fairseq_natlev.cli",
            "distill",
            str(self.data),
            *as_flags(given),
        ]
        processes = [
            subprocess.Popen(
                command + as_flags({"num_shards": shards, "shard_id": n, "device": f"cuda:{n}"})
            )
            for n in range(shards)
        ]
        if any([process.wait() for process in processes]):  # noqa: C419 - all are waited for
            raise NatlevError("a shard of the distillation failed")

    # Training

    def _training(self, name: str, job: Job, run: Any, after: list[str], output: Path) -> Stage:
        job.check()
        training = self.recipe.training
        key = [job.flags, job.updates, training.tokens_per_update, training.average]
        key += [self._teacher] * ("teacher" in job.files) + [self.recipe.levenshtein.checkpoint] * (
            job.name in ("levenshtein", "editor")
        )
        return Stage(name, run, key, after, output, job.discard)

    def _student(
        self, name: str, job: Job, after: list[str], average: int | None = None, **options: Any
    ) -> Stage:
        def run() -> None:
            job.run()
            paths = job.last_checkpoints(average or self.recipe.training.average)
            export(Folder(job.data), paths, self.models / job.name, overwrite=True, options=options)

        earlier = ["prepare", "teacher", *["distill"] * self.distills, *after]
        return self._training(name, job, run, earlier, self.jobs.model_file(job.name))

    def _students(self) -> Iterator[Stage]:
        recipe, jobs = self.recipe, self.jobs
        fertility_models = ["fertility"]
        if recipe.fertility.updates:
            threads, output = torch.get_num_threads(), jobs.data / "fertilities"
            run = lambda: align(Folder(jobs.data), threads)  # noqa: E731
            yield Stage("align", run, None, ["prepare", *["distill"] * self.distills], output)
            yield self._student("fertility", jobs.fertility(), ["align"])
            if recipe.fertility.finetune_updates and jobs.teacher_is_a_checkpoint:
                yield self._student("finetune", jobs.finetuned(), ["fertility"], average=1)
                fertility_models.append("finetuned")
        if recipe.ctc.updates:
            yield self._student("ctc", jobs.ctc(), ["fertility"])
        if recipe.shallow.updates:
            after = [recipe.one_pass]
            yield self._student("shallow", jobs.shallow(), after, shortlist=True, int8=True)
        if recipe.levenshtein.updates:
            after = [recipe.one_pass] * (recipe.levenshtein.start == "fertility")
            yield self._student("levenshtein", jobs.levenshtein(), after)

        if jobs.teacher_path:
            key = [self._search().identity(), self._teacher]
            yield self._test("teacher", "teacher", self._test_teacher, ["prepare", "teacher"], key)
        if recipe.levenshtein.updates:
            starts_empty = recipe.levenshtein.start != "fertility"
            grid = self._grid("first_length_scale" if starts_empty else "keep_bias")
            yield from self._tune_and_test(
                "levenshtein", ["levenshtein"], ["levenshtein"], grid, recipe.levenshtein
            )
        if recipe.fertility.updates:
            after = ["fertility", "finetune"][: len(fertility_models)]
            yield from self._tune_and_test(
                "fertility", fertility_models, after, self._grid(), recipe.fertility
            )
        if recipe.ctc.updates:
            yield from self._tune_and_test("ctc", ["ctc"], ["ctc"], self._grid(), recipe.ctc)
        if recipe.fertility.updates and recipe.levenshtein.updates:
            yield from self._drafted()
        if recipe.shallow.updates:
            yield from self._tune_and_test(
                "shallow", ["shallow"], ["shallow"], self._grid(), recipe.shallow
            )
        if recipe.fertility.updates and jobs.teacher_is_a_checkpoint:
            for samples in recipe.tuning.npd_samples:
                npd = {
                    "fertility_decoding": "npd",
                    "npd_samples": samples,
                    "teacher": jobs.teacher_path,
                }
                run = functools.partial(
                    self._test_chosen, f"fertility-npd{samples}", "fertility", **npd
                )
                yield self._test(
                    f"npd{samples}", f"fertility-npd{samples}", run, ["tune-fertility"]
                )

    def _editor(self) -> Iterator[Stage]:
        recipe, model, output = self.recipe, self.models / "editor", self.scoring.output
        memory = {"memory": str(self.work / "memory.tsv")} if recipe.corpus.memory_drafts else {}
        yield self._student("train", self.jobs.levenshtein(), [])
        grid, options = self._grid("keep_bias"), _decoding(recipe.levenshtein)

        def tune() -> None:
            if memory:
                self._write_memory(Path(memory["memory"]))
            self.scoring.choose("editor", [model], grid, options, **memory)

        def edit() -> None:
            sources, _, *drafts = self.scoring.texts()
            if memory:
                index = Memory.read(memory["memory"], (recipe.corpus.source, recipe.corpus.target))
                drafts = [[match.target if (match := index.nearest(s, 0)) else "" for s in sources]]
                self.scoring.test_model("without-memory", model)
            self.scoring.test("drafts", lambda part: (drafts[0][part], None), timed=False)
            self.scoring.test_model("edited", model, **memory)

        self.rows += ["drafts", *["without-memory"] * bool(memory), "edited"]
        yield Stage("tune", tune, [grid, options], ["train"], output / "editor.choices")
        yield Stage("edit", edit, self.files["test"], ["tune"], output / "edited.json")

    def _write_memory(self, path: Path) -> None:
        with new_file(path, overwrite=True) as stream:
            for pair in read_parallel(self.files["train"], self.scoring.encoding):
                print(*(clean(line or "") for line in pair), sep="\t", file=stream)

    # Scores

    def _grid(self, *more: str) -> Grid:
        tuning = self.recipe.tuning
        lists = {"first_length_scale": tuning.first_length_scales, "keep_bias": tuning.keep_biases}
        grid = {"eos_penalty": tuning.eos_penalties} | {name: lists[name] for name in more}
        return {name: values for name, values in grid.items() if values}

    def _test(self, name: str, row: str, run: Any, after: list[str], key: Any = None) -> Stage:
        self.rows.append(row)
        output = self.scoring.output / f"{row}.json"
        return Stage(f"test-{name}", run, [key, self.files["test"]], after, output)

    def _tune_and_test(
        self, name: str, models: list[str], after: list[str], grid: Grid, own: Student
    ) -> Iterator[Stage]:
        options, paths = _decoding(own), [self.models / model for model in models]
        run = functools.partial(self.scoring.choose, name, paths, grid, options)
        yield Stage(
            f"tune-{name}", run, [grid, options], after, self.scoring.output / f"{name}.choices"
        )
        yield self._test(
            name, name, functools.partial(self._test_chosen, name, name), [f"tune-{name}"]
        )

    def _test_chosen(self, row: str, name: str, **keywords: Any) -> None:
        self.scoring.test_model(row, self.models / self.scoring.chosen(name), **keywords)

    def _drafted(self) -> Iterator[Stage]:
        row, model, grid = "levenshtein-drafted", self.work / "drafted", self._grid("keep_bias")

        def tune() -> None:
            editor, drafter = (
                self.models / "levenshtein",
                self.models / self.scoring.chosen(self.recipe.one_pass),
            )
            export(
                Folder(editor), [editor / "model.pt"], model, overwrite=True, draft_model=drafter
            )
            self.scoring.choose(row, [model], grid, {})

        after = ["levenshtein", f"tune-{self.recipe.one_pass}"]
        yield Stage("tune-drafted", tune, grid, after, self.scoring.output / f"{row}.choices")
        yield self._test(
            "drafted", row, lambda: self.scoring.test_model(row, model), ["tune-drafted"]
        )
        self.rows.insert(self.rows.index("fertility"), self.rows.pop())

    def _test_teacher(self) -> None:
        data, sources = Folder(self.data), self.scoring.texts()[0]
        teacher = open_teacher(data, self._distill_settings())

        def translate(part: slice) -> tuple[list[str], None]:
            ids = [data.vocabularies[0].encode(data.pipelines[0].encode(s)) for s in sources[part]]
            outputs = teacher.translate(ids, 0)
            return [
                "" if isinstance(found, str) else data.as_text(found) for found in outputs
            ], None

        self.scoring.test("teacher", translate)


def _decoding(own: Student) -> dict[str, Any]:
    return parse_decoding(split_flags(own.decoding))
