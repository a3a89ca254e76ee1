"""Tuning a recipe's models on valid, and scoring them on test."""

import csv
import itertools
import json
import shlex
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from sacrebleu.metrics import TER

from ..distillation.distill import DistillSettings, open_teacher
from ..distillation.teachers import translate_lines
from ..export.model import first_pass_options, text_options, untuned_options
from ..export.tuning import Grid, TuneSettings, metrics_for, objective, tune
from ..formats.data_folder import DataFolder
from ..formats.destinations import own_file
from ..formats.model_folder import ModelFolder
from ..localization.files.entries import Reading
from ..localization.files.reading import read_entries
from ..localization.memory import Memory
from ..localization.translator import Translator
from ..options import DecodingOptions
from ..options.flags import parse_decoding_flags
from ..results import Review
from ..text.metrics import Metrics, word_set
from ..text.reader import clean, read_lines, read_parallel, read_texts
from .settings import Recipe, split_flags
from .work import Work

_TIMED_ALONE = 20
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

Test = Callable[[str], None]
"""It scores a system, and writes the row of that name."""
Translate = Callable[[slice], tuple[list[str], float | None]]
"""From some of the test lines to their translations, and the mean number of iterations."""


class Scoring:
    """`files` maps a split to its source, reference and perhaps draft files."""

    def __init__(self, work: Work, files: Mapping[str, Sequence[Path]], recipe: Recipe) -> None:
        self.work, self.files, self.encoding = work, files, recipe.corpus.encoding or None
        self.recipe, self.risk_path = recipe, work.output / "risk.json"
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
    def texts(self) -> list[list[str]]:
        return read_texts(self.files["test"], self.encoding)

    def choices_path(self, name: str) -> Path:
        return self.work.output / f"{name}.choices.json"

    def fixed_options(self, section: str) -> dict[str, Any]:
        student = self.recipe.sections[section]
        fast = {"int8": True, "shortlist": True} if student.fast else {}
        return fast | parse_decoding_flags(split_flags(student.decoding))

    def _tuning(self, model: str, **more: Any) -> TuneSettings:
        source, reference, *drafts = map(str, self.files["valid"])
        path, given = self.work.newest(self.work.model(model)), next(iter(drafts), None)
        return TuneSettings(
            path, source, reference, given, self.memory, self.encoding, "cpu", **more
        )

    def choose(self, section: str, models: Sequence[str], grid: Grid, like: Path | None) -> None:
        """Tunes each model afresh, and lists all that was tried, best first.

        What is not tuned stays as in the model `like`.
        """
        tried, stores_alone = [], self.recipe.tuning.store_alone
        for model in models:
            settings = self._tuning(model, grid=grid, options=self.fixed_options(section))
            folder = ModelFolder(settings.model)
            start = text_options(folder.text_settings)
            if like is not None:
                start |= untuned_options(ModelFolder(like), folder)
                if folder.manifest.network and folder.manifest.network.info.edits_in_one_pass:
                    settings.options = first_pass_options(ModelFolder(like)) | dict(
                        settings.options
                    )
            ranked = tune(replace(settings, start=start))
            if stores_alone:
                self._tune_alone(section, model, stores=True)
            self.work.publish(self.work.model(model))
            rows = [scores | {"flags": trial.as_flags()} for trial, scores in ranked.items()]
            tried.append([row | {"model": model} for row in rows])
        tried.sort(key=lambda rows: -objective(rows[0]))
        with own_file(self.choices_path(models[0])) as stream:
            json.dump([row for rows in tried for row in rows], stream, indent=1)

    def _tune_alone(self, section: str, model: str, stores: bool) -> DecodingOptions:
        """The papers' decoding. Only a penalty on writing nothing is chosen on valid."""
        settings = self._tuning(model, start=self.fixed_options(section), stores=stores)
        info, options = Translator.load(settings.model, device="cpu").use.model, dict(_ALONE)
        if not info.spare_slots:
            options |= {"eos_penalty": 0} if info.kind == "fertility" else {"first_pass_penalty": 1}
        penalties = self.recipe.tuning.eos_penalties
        grid: Grid = {"eos_penalty": penalties} if penalties else {}
        return next(iter(tune(replace(settings, grid=grid, options=options))))

    def chosen(self, name: str, model: str | None = None) -> dict[str, Any]:
        """The best trial in the choices of `name`, or the best of one of its models."""
        trials = json.loads(self.choices_path(name).read_bytes())
        return next(trial for trial in trials if model in (None, trial["model"]))

    def _load(self, model: str, **options: Any) -> Translator:
        options.setdefault("memory", self.memory)
        return Translator.load(self.work.model(model), **options)

    def test_drafts(self, row: str) -> None:
        sources, _, *drafts = self.texts
        if self.memory is not None:
            languages = self.recipe.corpus.source, self.recipe.corpus.target
            memory = Memory(read_entries(Reading(Path(self.memory), languages)))
            drafts = [[match.target if (match := memory.nearest(s, 0)) else "" for s in sources]]
        self._test(row, None, lambda part: (drafts[0][part], None))

    def test_student(self, row: str) -> None:
        """The shipped model whose drafts are post-edited."""
        translator = Translator.load(self.recipe.corpus.vocabulary_from, verify="never")
        self._test_model(row, "our search" if translator.options.search else "tuned", translator)

    def test_autoregressive(self, settings: DistillSettings, beam: int, row: str) -> None:
        data = DataFolder(self.work.data)
        model = open_teacher(data, replace(settings, options=replace(settings.options, beam=beam)))
        decoding, sources = f"beam {beam}" if beam > 1 else "greedy", self.texts[0]
        self._test(row, decoding, lambda part: (translate_lines(model, sources[part], data), None))

    def _alone(self, section: str, model: str) -> dict[str, Any]:
        if self.recipe.tuning.store_alone:
            return ModelFolder(self.work.model(model)).manifest.decoding
        if model not in self._alone_options:
            self._alone_options[model] = self._tune_alone(section, model, stores=False).changed()
        return self._alone_options[model]

    def test_alone(self, section: str, model: str, row: str) -> None:
        translator = self._load(model, verify="never", stored=self._alone(section, model))
        self._test_model(row, "alone", translator)

    def test_tuned(self, name: str, model: str, row: str, **options: Any) -> None:
        if self.recipe.tuning.store_alone:
            options["stored"] = parse_decoding_flags(shlex.split(self.chosen(name, model)["flags"]))
        translator = self._load(model, verify="never", **options)
        self._test_model(row, "our search" if translator.options.search else "tuned", translator)

    def test_npd(self, section: str, model: str, teacher: str, samples: int, row: str) -> None:
        npd = self._alone(section, model) | {"fertility_decoding": "npd", "npd_samples": samples}
        translator = self._load(model, verify="never", teacher=teacher, stored=npd)
        self._test_model(row, "NPD", translator)

    def _test_model(self, row: str, decoding: str, translator: Translator) -> None:
        sources, _, *drafts = self.texts

        def run(part: slice) -> tuple[list[str], float | None]:
            given = drafts[0][part] if drafts else None
            results = translator.translate_detailed(sources[part], given, None, 128, steps=False)
            iterations = round(statistics.fmean(result.iterations for result in results), 2)
            return [result.text for result in results], iterations

        self._test(row, decoding, run)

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

    def _test(self, row: str, decoding: str | None, run: Translate) -> None:
        """Given drafts have no `decoding`, and no times."""
        sources, references, *drafts = self.texts
        started = time.perf_counter()
        lines, iterations = run(slice(None))
        speed = len(sources) / (time.perf_counter() - started)
        alone = []
        for number in range(min(_TIMED_ALONE, len(sources))):
            started = time.perf_counter()
            run(slice(number, number + 1))
            alone.append(time.perf_counter() - started)
        scores = {"system": row, "decoding": decoding, **self.metrics(lines)}
        scores["iterations"] = iterations
        scores["sentences_per_second"] = round(speed, 1) if decoding else None
        scores["ms_alone"] = round(1e3 * statistics.median(alone), 1) if decoding else None
        signatures = self.metrics.signatures()
        if drafts:
            ter = TER()
            scores["ter"] = round(ter.corpus_score(lines, [references]).score, 2)
            signatures["ter"] = str(ter.get_signature())
        with own_file(self.work.output / f"{row}.txt") as stream:
            stream.writelines(f"{line}\n" for line in lines)
        with own_file(self.work.output / f"{row}.json") as stream:
            json.dump({"row": scores, "signatures": signatures}, stream)

    @cached_property
    def metrics(self) -> Metrics:
        data = DataFolder(self.work.data)
        paths = [*self.files["train"][1:2], *filter(None, [self.recipe.corpus.target_text])]
        targets = (clean(line or "") for path in paths for line in read_lines(path, self.encoding))
        if data.text_settings.lowercase:
            targets = (line.lower() for line in targets)
        known = word_set(targets, data.pipelines[1].reads_raw_text)
        return metrics_for(
            data, self.texts[0], self.texts[1], known.__contains__ if known else None
        )
