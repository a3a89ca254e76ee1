"""Tuning a recipe's models on valid, and scoring them on test."""

import json
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from sacrebleu.metrics import TER

from ..runtime.translator import Translator
from ..scores import Judge, word_set
from ..shipping.tuning import Grid, TuneSettings, describe, merit, tune
from ..store.atomic import new_file
from ..store.folder import Folder
from ..text.reader import clean, read_lines, read_texts

_TIMED_ALONE = 20

Translate = Callable[[slice], tuple[list[str], float | None]]
"""From some of the test lines to their translations, and the mean number of iterations."""


class Scoring:
    """`files` maps a split to its source, reference and perhaps draft files."""

    def __init__(
        self, work: Path, files: Mapping[str, Sequence[Path]], encoding: str | None
    ) -> None:
        self.work, self.output, self.files, self.encoding = work, work / "output", files, encoding

    def texts(self) -> list[list[str]]:
        return read_texts(self.files["test"], self.encoding)

    def choose(
        self, name: str, models: Sequence[Path], grid: Grid, options: Mapping[str, Any], **more: Any
    ) -> None:
        """Tunes each model, and lists all that was tried in NAME.choices, best first."""
        source, reference, *drafts = map(str, self.files["valid"])
        more |= {"encoding": self.encoding, "grid": grid, "options": options, "afresh": True}
        tried = []
        for model in models:
            ranked = tune(TuneSettings(model, source, reference, next(iter(drafts), None), **more))
            tried.append([(scores, model, found) for found, scores in ranked.items()])
        tried.sort(key=lambda rows: -merit(rows[0][0]))
        with new_file(self.output / f"{name}.choices", overwrite=True) as stream:
            for scores, model, found in (row for rows in tried for row in rows):
                print(scores["bleu"], model.name, describe(found), file=stream)

    def chosen(self, name: str) -> str:
        return (self.output / f"{name}.choices").read_text().split()[1]

    def test_model(self, row: str, model: Path, **keywords: Any) -> None:
        translator = Translator.load(model, **keywords)
        sources, _, *drafts = self.texts()

        def translate(part: slice) -> tuple[list[str], float | None]:
            given = drafts[0][part] if drafts else None
            results = translator.translate_detailed(
                sources[part], given, batch_size=128, steps=False
            )
            iterations = round(statistics.fmean(result.iterations for result in results), 2)
            return [result.text for result in results], iterations

        self.test(row, translate)

    def test(self, row: str, translate: Translate, timed: bool = True) -> None:
        sources, references, *drafts = self.texts()
        started = time.perf_counter()
        lines, iterations = translate(slice(None))
        speed = len(sources) / (time.perf_counter() - started)
        alone = []
        for number in range(min(_TIMED_ALONE, len(sources))):
            started = time.perf_counter()
            translate(slice(number, number + 1))
            alone.append(time.perf_counter() - started)
        judge = self._judge(sources, references)
        scores = {"system": row, **judge(lines), "iterations": iterations}
        scores["sentences_per_second"] = round(speed, 1) if timed else None
        scores["ms_alone"] = round(1e3 * statistics.median(alone), 1) if timed else None
        signatures = judge.signatures()
        if drafts:
            ter = TER()
            scores["ter"] = round(ter.corpus_score(lines, [references]).score, 2)
            signatures["ter"] = str(ter.get_signature())
        with new_file(self.output / f"{row}.txt", overwrite=True) as stream:
            stream.writelines(f"{line}\n" for line in lines)
        with new_file(self.output / f"{row}.json", overwrite=True) as stream:
            json.dump({"row": scores, "signatures": signatures}, stream)

    def _judge(self, sources: list[str], references: list[str]) -> Judge:
        data = Folder(self.work / "data")
        raw, lowercase = data.pipelines[1].reads_raw_text, data.text_settings.lowercase
        targets = (clean(line or "") for line in read_lines(self.files["train"][1], self.encoding))
        known = word_set(map(str.lower, targets) if lowercase else targets, raw)
        return Judge(sources, references, data.target_lang, raw, known, lowercase)
