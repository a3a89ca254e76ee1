"""Tuning a recipe's models on valid, and scoring them on test."""

import csv
import functools
import itertools
import json
import shlex
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from ..backends.torch_loading import choose_device
from ..distillation.distill import DistillSettings, open_teacher
from ..distillation.teachers import Teacher, translate_lines
from ..export.model import first_pass_options, text_options, untuned_options
from ..export.tuning import Grid, Trials, Tuning, by_bleu, metrics_for, objective, store, tune
from ..formats.data_folder import DataFolder
from ..formats.destinations import own_file
from ..formats.model_folder import ModelFolder
from ..localization.files.entries import Reading
from ..localization.files.reading import read_entries
from ..localization.memory import Memory
from ..localization.translator import Translator
from ..options import INSERTION_PENALTIES, DecodingOptions
from ..options.flags import parse_decoding_flags
from ..results import Review
from ..text.metrics import EditScores, Metrics, ter_metric, word_set
from ..text.reader import clean, read_lines, read_parallel, read_texts
from .settings import Flags, Recipe, split_flags
from .stock import StockLevenshtein
from .timing import seconds
from .work import Work

_TIMED_ALONE = 20
BATCH = 128
_ALONE = {
    "search": False,
    "shortlist": False,
    "collapse_repeats": False,
    "protect": False,
    "split_sentences": False,
    "first_length_scale": 1,
    "keep_bias": 0,
}
"""These switch off what our decoding adds to the papers'."""

Translate = Callable[[Sequence[int]], tuple[list[str], float | None]]
"""From some test lines' numbers to their translations, and the mean number of iterations."""


class System(NamedTuple):
    """What a row of the report tests."""

    decoding: str | None
    """None for given drafts, which have no times."""
    translate: Translate
    engine: str | None = None
    """What runs it, and where."""


Load = Callable[[], System | None]
"""None for a row that turns out not to apply."""


def _on_the_device(model: str | Path, **options: Any) -> Translator:
    """Every row of a report has the same one."""
    device = choose_device(None)
    return Translator.load(model, device=device, fp16=device.type == "cuda", **options)


def _engine(name: str) -> str:
    return f"{name}, {'GPU' if choose_device(None).type == 'cuda' else 'CPU'}"


class Scoring:
    """`files` maps a split to its source, reference and perhaps draft files."""

    def __init__(self, work: Work, files: Mapping[str, Sequence[Path]], recipe: Recipe) -> None:
        self.work = work
        self.files = files
        self.encoding = recipe.corpus.encoding or None
        self.recipe = recipe
        self.risk_path = work.output / "risk.json"
        self.latency_path = work.output / "latency.json"
        self._alone_options: dict[str, dict[str, Any]] = {}

    @cached_property
    def memory(self) -> str | None:
        """An editor of matches has its training pairs as a memory, which this writes."""
        if not (self.recipe.edits and self.recipe.corpus.memory_drafts):
            return None
        with own_file(self.work.path / "memory.tsv") as stream:
            table = csv.writer(stream, delimiter="\t", lineterminator="\n")
            table.writerow(["source", "target"])
            for pair in read_parallel(self.files["train"], self.encoding):
                table.writerow(clean(line or "") for line in pair)
        return str(self.work.path / "memory.tsv")

    @cached_property
    def data(self) -> DataFolder:
        return DataFolder(self.work.data)

    @cached_property
    def texts(self) -> list[list[str]]:
        return read_texts(self.files["test"], self.encoding)

    def choices_path(self, name: str) -> Path:
        return self.work.output / f"{name}.choices.json"

    def fixed_options(self, section: str) -> dict[str, Any]:
        student = self.recipe.sections[section]
        fast = {"int8": True, "shortlist": True} if student.fast else {}
        return fast | parse_decoding_flags(split_flags(student.decoding))

    @cached_property
    def _valid(self) -> list[list[str]]:
        return read_texts(self.files["valid"], self.encoding)

    def _tune(
        self, model: ModelFolder, start: Flags, fixed: Flags, tuning: Tuning, stores: bool = True
    ) -> Trials:
        translator = Translator.load(model.path, memory=self.memory, stored=start, **fixed)
        tried = tune(translator, self._valid, replace(tuning, fixed=fixed))
        if stores:
            store(translator.folder, tried, self._valid, print)
        return tried

    def _folder(self, model: str) -> ModelFolder:
        return ModelFolder(self.work.newest(self.work.model(model)))

    def choose(self, section: str, models: Sequence[str], grid: Grid, like: Path | None) -> None:
        """Tunes each model from the defaults, and lists all that was tried, best first.

        What is not tuned stays as in the model `like`.
        """
        tried = []
        for model in models:
            folder = self._folder(model)
            start = text_options(folder.text_settings)
            fixed = self.fixed_options(section)
            if like is not None:
                start |= untuned_options(ModelFolder(like), folder)
                if folder.manifest.network and folder.manifest.network.info.edits_in_one_pass:
                    fixed = first_pass_options(ModelFolder(like)) | fixed
            tuning = Tuning(grid, ter_case_sensitive=self.recipe.tuning.ter_case_sensitive)
            ranked = self._tune(folder, start, fixed, tuning)
            if self.recipe.tuning.store_alone:
                self._tune_alone(section, model, stores=True)
            self.work.publish(self.work.model(model))
            rows = [scores | {"flags": trial.as_flags()} for trial, scores in ranked.items()]
            tried.append([row | {"model": model} for row in rows])
        tried.sort(key=lambda rows: -objective(rows[0]))
        with own_file(self.choices_path(models[0])) as stream:
            json.dump([row for rows in tried for row in rows], stream, indent=1)

    def _tune_alone(self, section: str, model: str, stores: bool) -> DecodingOptions:
        """The papers' decoding. Only a penalty on writing nothing is chosen on valid, by BLEU."""
        folder = self._folder(model)
        info = Translator.load(folder.path, device="cpu").use.model
        fixed = dict(_ALONE)
        if not info.spare_slots:
            fixed |= {"eos_penalty": 0} if info.kind == "fertility" else {"first_pass_penalty": 1}
        penalties = self.recipe.tuning.eos_penalties
        tuning = Tuning({"eos_penalty": penalties} if penalties else {}, merit=by_bleu)
        start = self.fixed_options(section)
        fixed["max_iter"] = start.get("max_iter", DecodingOptions.max_iter)
        return next(iter(self._tune(folder, start, fixed, tuning, stores)))

    def chosen(self, name: str, model: str | None = None) -> dict[str, Any]:
        """The best trial in the choices of `name`, or the best of one of its models."""
        trials = json.loads(self.choices_path(name).read_bytes())
        return next(trial for trial in trials if model in (None, trial["model"]))

    def _load(self, model: str, **options: Any) -> Translator:
        options.setdefault("memory", self.memory)
        return _on_the_device(self.work.model(model), **options)

    def drafts(self) -> System:
        sources, _, *drafts = self.texts
        if self.memory is not None:
            languages = self.recipe.corpus.source, self.recipe.corpus.target
            memory = Memory(read_entries(Reading(Path(self.memory), languages)))
            drafts = [[match.target if (match := memory.nearest(s, 0)) else "" for s in sources]]
        return System(None, lambda rows: ([drafts[0][row] for row in rows], None))

    def student(self) -> System:
        """The shipped model whose drafts are post-edited."""
        return self._of_model(_on_the_device(self.recipe.corpus.vocabulary_from, verify="never"))

    def autoregressive(self, settings: DistillSettings, **changes: Any) -> System:
        options = replace(settings.options, **changes)
        model = open_teacher(self.data, replace(settings, options=options))
        return self._of_teacher(f"beam {options.beam}" if options.beam > 1 else "greedy", model)

    def choose_for_stock(self, name: str, checkpoint: Path) -> None:
        """Stock's LevT tries the same penalties as ours."""
        model = StockLevenshtein(checkpoint, self.data, choose_device(None))
        sources, references, *_ = self._valid
        metrics = metrics_for(self.data, sources, references)
        trials = []
        for penalty in self.recipe.tuning.eos_penalties or INSERTION_PENALTIES:
            model.generator.eos_penalty = penalty
            scores = metrics(translate_lines(model, sources, self.data))
            trials.append(scores | {"flags": f"--eos-penalty {penalty:g}", "model": name})
        with own_file(self.choices_path(name)) as stream:
            json.dump(sorted(trials, key=lambda trial: -trial["bleu"]), stream, indent=1)

    def stock(self, name: str, checkpoint: Path) -> System:
        model = StockLevenshtein(checkpoint, self.data, choose_device(None))
        model.generator.eos_penalty = self._chosen_options(name, name)["eos_penalty"]
        return self._of_teacher("fairseq", model)

    def _of_teacher(self, decoding: str, model: Teacher) -> System:
        def translate(rows: Sequence[int]) -> tuple[list[str], None]:
            return translate_lines(model, [self.texts[0][row] for row in rows], self.data), None

        return System(decoding, translate, _engine(model.engine))

    def _chosen_options(self, name: str, model: str) -> dict[str, Any]:
        return parse_decoding_flags(shlex.split(self.chosen(name, model)["flags"]))

    def _alone(self, section: str, model: str) -> dict[str, Any]:
        if self.recipe.tuning.store_alone:
            return ModelFolder(self.work.model(model)).manifest.decoding
        if model not in self._alone_options:
            self._alone_options[model] = self._tune_alone(section, model, stores=False).changed()
        return self._alone_options[model]

    def alone(self, section: str, model: str) -> System:
        translator = self._load(model, verify="never", stored=self._alone(section, model))
        return self._of_model(translator, "alone")

    def tuned(self, name: str, model: str, **options: Any) -> System:
        if self.recipe.tuning.store_alone:
            options["stored"] = self._chosen_options(name, model)
        return self._of_model(self._load(model, verify="never", **options))

    def verified(self, model: str) -> System | None:
        """As it decodes with no flags, if its teacher then verifies."""
        translator = self._load(model)
        return self._of_model(translator, "verified") if translator.generator.verifier else None

    def npd(self, section: str, model: str, teacher: str, samples: int) -> System:
        npd = self._alone(section, model) | {"fertility_decoding": "npd", "npd_samples": samples}
        return self._of_model(self._load(model, verify="never", teacher=teacher, stored=npd), "NPD")

    def _of_model(self, translator: Translator, decoding: str | None = None) -> System:
        sources, _, *drafts = self.texts

        def translate(rows: Sequence[int]) -> tuple[list[str], float | None]:
            lines = [sources[row] for row in rows]
            given = [drafts[0][row] for row in rows] if drafts else None
            results = translator.translate_detailed(lines, given, None, BATCH, steps=False)
            iterations = round(statistics.fmean(result.iterations for result in results), 2)
            return [result.text for result in results], iterations

        tuned = "our search" if translator.options.search else "tuned"
        engine = "torch" if translator.generator.models else "ONNX Runtime"
        engine += " int8" * translator.options.int8
        return System(decoding or tuned, translate, _engine(engine))

    def test_risk(self, names: Sequence[str], tests: Mapping[str, Sequence[Path]]) -> None:
        rows = []
        for name, (test, paths) in itertools.product(names, tests.items()):
            translator = self._load(self.chosen(name)["model"])
            sources, references = read_texts(paths, self.encoding)
            metrics = metrics_for(translator.folder, sources, references)
            alone = translator.with_options(verify="never").translate_detailed(sources, steps=False)
            share = statistics.fmean(Review.DOUBTFUL in result.review for result in alone)
            row = {"system": name, "test": test, "doubtful": round(100 * share, 1)}
            row["bleu"] = metrics([result.text for result in alone], chrf=False)["bleu"]
            if translator.generator.verifier is not None:
                row["verified_bleu"] = metrics(translator.translate(sources), chrf=False)["bleu"]
            rows.append(row)
        with own_file(self.risk_path) as stream:
            json.dump(rows, stream, indent=1)

    def test(self, row: str, system: System) -> None:
        """Scores a system, and writes its row."""
        sources, _, *drafts = self.texts
        started = time.perf_counter()
        lines, iterations = system.translate(range(len(sources)))
        speed = len(sources) / (time.perf_counter() - started)
        scores: dict[str, Any] = {"system": row, "decoding": system.decoding}
        scores |= {"engine": system.engine, **self.metrics(lines)}
        scores |= {"iterations": iterations, "sentences_per_second": None, "ms_alone": None}
        # Beside another stage, a time would mean nothing.
        if system.decoding and self.recipe.run.side_by_side == 1:
            numbers = range(min(_TIMED_ALONE, len(sources)))
            alone = [seconds(functools.partial(system.translate, [n])) for n in numbers]
            scores["sentences_per_second"] = round(speed, 1)
            scores["ms_alone"] = round(1e3 * statistics.median(alone), 1)
        signatures = self.metrics.signatures()
        if drafts:
            scores |= self._edit_scores(lines)
            signatures["ter"] = str(self.ter.get_signature())
        with own_file(self.work.output / f"{row}.txt") as stream:
            stream.writelines(f"{line}\n" for line in lines)
        with own_file(self.work.output / f"{row}.json") as stream:
            json.dump({"row": scores, "signatures": signatures}, stream)
        print(f"   {row} has {scores['bleu']:.2f} BLEU", flush=True)

    @cached_property
    def ter(self) -> Any:
        is_raw = self.data.pipelines[1].reads_raw_text
        is_cased = self.recipe.tuning.ter_case_sensitive
        return ter_metric(self.data.target_lang, is_raw, is_cased, [self.texts[1]])

    @cached_property
    def _edit_scores(self) -> EditScores:
        return EditScores(self.ter, *self.texts[1:])

    @cached_property
    def metrics(self) -> Metrics:
        data = self.data
        paths = [*self.files["train"][1:2], *filter(None, [self.recipe.corpus.target_text])]
        targets = (clean(line or "") for path in paths for line in read_lines(path, self.encoding))
        if data.text_settings.lowercase:
            targets = (line.lower() for line in targets)
        known = word_set(targets, data.pipelines[1].reads_raw_text)
        return metrics_for(
            data, self.texts[0], self.texts[1], known.__contains__ if known else None
        )
