"""Tuning a recipe's models on valid, and scoring them on test."""

import itertools
import json
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from sacrebleu.metrics import TER

from ..export.model import text_options, untuned_options
from ..export.tuning import Grid, TuneSettings, objective, tune
from ..formats.data_folder import DataFolder
from ..formats.destinations import own_file
from ..formats.model_folder import ModelFolder
from ..results import Review
from ..text.metrics import Metrics, word_set
from ..text.reader import clean, read_lines, read_texts
from ..translator.translator import Translator
from .settings import Corpus
from .work import Work

_TIMED_ALONE = 20

Translate = Callable[[slice], tuple[list[str], float | None]]
"""From some of the test lines to their translations, and the mean number of iterations."""


class Scoring:
    """`files` maps a split to its source, reference and perhaps draft files."""

    def __init__(self, work: Work, files: Mapping[str, Sequence[Path]], corpus: Corpus) -> None:
        self.work, self.files, self.encoding = work, files, corpus.encoding or None
        self.risk_path = work.output / "risk.json"
        self.target_texts = [*files["train"][1:2], *filter(None, [corpus.target_text])]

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
        like: Path | None = None,
        **more: Any,
    ) -> None:
        """Tunes each model afresh, and lists all that was tried, best first.

        What is not tuned stays as in the model `like`.
        """
        source, reference, *drafts = map(str, self.files["valid"])
        more |= {"encoding": self.encoding, "grid": grid, "options": options, "device": "cpu"}
        more["drafts"], tried = next(iter(drafts), None), []
        for model in models:
            folder = ModelFolder(self.work.newest(model))
            start = text_options(folder.text_settings)
            if like is not None:
                start |= untuned_options(ModelFolder(like), folder)
            ranked = tune(TuneSettings(folder.path, source, reference, start=start, **more))
            self.work.publish(model)
            tried.append(
                [s | {"model": model.name, "flags": o.as_flags()} for o, s in ranked.items()]
            )
        tried.sort(key=lambda rows: -objective(rows[0]))
        with own_file(self.choices_path(name)) as stream:
            json.dump([row for rows in tried for row in rows], stream, indent=1)

    def chosen(self, name: str) -> dict[str, Any]:
        return dict(json.loads(self.choices_path(name).read_bytes())[0])

    def test_model(self, row: str, model: Path, **keywords: Any) -> None:
        translator = Translator.load(model, verify="never", **keywords)
        sources, _, *drafts = self.texts

        def translate(part: slice) -> tuple[list[str], float | None]:
            given = drafts[0][part] if drafts else None
            results = translator.translate_detailed(
                sources[part], given, batch_size=128, steps=False
            )
            iterations = round(statistics.fmean(result.iterations for result in results), 2)
            return [result.text for result in results], iterations

        self.test(row, translate)

    def test_risk(self, models: Mapping[str, Path], tests: Mapping[str, Sequence[Path]]) -> None:
        rows, data = [], DataFolder(self.work.data)
        raw, lowercase = data.pipelines[1].reads_raw_text, data.text_settings.lowercase
        for (name, model), (test, paths) in itertools.product(models.items(), tests.items()):
            translator, (sources, references) = (
                Translator.load(model),
                read_texts(paths, self.encoding),
            )
            metrics = Metrics(sources, references, data.target_lang, raw, None, lowercase)
            alone = translator.with_options(verify="never").translate_detailed(sources, steps=False)
            doubts = [Review.DOUBTFUL in result.review for result in alone]
            row = {
                "system": name,
                "test": test,
                "doubtful": round(100 * statistics.fmean(doubts), 1),
            }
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
        data, (sources, references, *_) = DataFolder(self.work.data), self.texts
        raw, lowercase = data.pipelines[1].reads_raw_text, data.text_settings.lowercase
        targets = (
            clean(line or "")
            for path in self.target_texts
            for line in read_lines(path, self.encoding)
        )
        known = word_set(map(str.lower, targets) if lowercase else targets, raw)
        return Metrics(
            sources,
            references,
            data.target_lang,
            raw,
            known.__contains__ if known else None,
            lowercase,
        )
