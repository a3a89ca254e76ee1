"""Tuning a recipe's models on valid, and scoring them on test."""

import csv
import itertools
import json
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from sacrebleu.metrics import TER

from ..export.model import text_options, untuned_options
from ..export.tuning import Grid, TuneSettings, metrics_for, objective, tune
from ..formats.data_folder import DataFolder
from ..formats.destinations import own_file
from ..formats.model_folder import ModelFolder
from ..localization.files.entries import Reading
from ..localization.files.reading import read_entries
from ..localization.memory import Memory
from ..localization.translator import Translator
from ..results import Review
from ..text.metrics import Metrics, word_set
from ..text.reader import clean, read_lines, read_parallel, read_texts
from .settings import Recipe
from .work import Work

_TIMED_ALONE = 20

Translate = Callable[[slice], tuple[list[str], float | None]]
"""From some of the test lines to their translations, and the mean number of iterations."""


class Scoring:
    """`files` maps a split to its source, reference and perhaps draft files."""

    def __init__(self, work: Work, files: Mapping[str, Sequence[Path]], recipe: Recipe) -> None:
        self.work, self.files, self.encoding = work, files, recipe.corpus.encoding or None
        self.recipe, self.risk_path = recipe, work.output / "risk.json"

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

    def choose(
        self,
        name: str,
        models: Sequence[Path],
        grid: Grid,
        options: Mapping[str, Any],
        like: Path | None,
    ) -> None:
        """Tunes each model afresh, and lists all that was tried, best first.

        What is not tuned stays as in the model `like`.
        """
        source, reference, *drafts = map(str, self.files["valid"])
        settings = TuneSettings(Path(), source, reference, next(iter(drafts), None), self.memory)
        settings = replace(
            settings, encoding=self.encoding, device="cpu", grid=grid, options=options
        )
        tried = []
        for model in models:
            folder = ModelFolder(self.work.newest(model))
            start = text_options(folder.text_settings)
            if like is not None:
                start |= untuned_options(ModelFolder(like), folder)
            ranked = tune(replace(settings, model=folder.path, start=start))
            self.work.publish(model)
            rows = [scores | {"flags": trial.as_flags()} for trial, scores in ranked.items()]
            tried.append([row | {"model": model.name} for row in rows])
        tried.sort(key=lambda rows: -objective(rows[0]))
        with own_file(self.choices_path(name)) as stream:
            json.dump([row for rows in tried for row in rows], stream, indent=1)

    def chosen(self, name: str) -> dict[str, Any]:
        return dict(json.loads(self.choices_path(name).read_bytes())[0])

    def _load(self, name: str, **options: Any) -> Translator:
        model = self.work.model(self.chosen(name)["model"])
        options.setdefault("memory", self.memory)
        return Translator.load(model, **options)

    def test_drafts(self) -> None:
        sources, _, *drafts = self.texts
        if self.memory is not None:
            languages = self.recipe.corpus.source, self.recipe.corpus.target
            memory = Memory(read_entries(Reading(Path(self.memory), languages)))
            drafts = [[match.target if (match := memory.nearest(s, 0)) else "" for s in sources]]
        self.test("drafts", lambda part: (drafts[0][part], None), timed=False)

    def test_model(self, row: str, name: str, **options: Any) -> None:
        translator = self._load(name, verify="never", **options)
        sources, _, *drafts = self.texts

        def translate(part: slice) -> tuple[list[str], float | None]:
            given = drafts[0][part] if drafts else None
            results = translator.translate_detailed(sources[part], given, None, 128, steps=False)
            iterations = round(statistics.fmean(result.iterations for result in results), 2)
            return [result.text for result in results], iterations

        self.test(row, translate)

    def test_risk(self, names: Sequence[str], tests: Mapping[str, Sequence[Path]]) -> None:
        rows = []
        for name, (test, paths) in itertools.product(names, tests.items()):
            translator = self._load(name)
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

    def test(self, row: str, translate: Translate, timed: bool = True) -> None:
        sources, references, *drafts = self.texts
        started = time.perf_counter()
        lines, iterations = translate(slice(None))
        speed = len(sources) / (time.perf_counter() - started)
        alone = []
        for number in range(min(_TIMED_ALONE, len(sources))):
            started = time.perf_counter()
            translate(slice(number, number + 1))
            alone.append(time.perf_counter() - started)
        scores = {"system": row, **self.metrics(lines), "iterations": iterations}
        scores["sentences_per_second"] = round(speed, 1) if timed else None
        scores["ms_alone"] = round(1e3 * statistics.median(alone), 1) if timed else None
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
