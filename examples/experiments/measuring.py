"""What the two papers' figures share: a finished work folder, timing, tables and plots."""

import argparse
import functools
import json
import statistics
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from sacrebleu import corpus_bleu

from fairseq_natlev import Translator
from fairseq_natlev.corpus.prepare import find_texts
from fairseq_natlev.distillation.distill import DistillSettings, open_teacher
from fairseq_natlev.distillation.teachers import TeacherOptions, translate_lines
from fairseq_natlev.formats.data_folder import DataFolder
from fairseq_natlev.generators import Request
from fairseq_natlev.recipes.analysis import analyze, bands_of
from fairseq_natlev.recipes.timing import interleaved
from fairseq_natlev.text.metrics import bleu_tokenizer
from fairseq_natlev.text.reader import read_texts
from fairseq_natlev.text.tables import as_markdown, table_of

System = Callable[[list[str]], Any]
Curve = Mapping[Any, float]
_FEWEST_LINES = 5
_ROUNDS = 3


class Run:
    """The work folder and the corpus that the command line names. Results go to WORK/figures."""

    def __init__(self, description: str | None, arguments: Sequence[str] | None) -> None:
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument("work", type=Path, help="the recipe's work folder")
        parser.add_argument("--corpus", type=Path, help="as for the recipe (default: WORK/corpus)")
        parser.add_argument("--drafter", type=Path, help="for post-editing: a model to edit")
        parser.add_argument("--set", nargs="+", default=[], help="for the post-editing recipe")
        self.args = args = parser.parse_args(arguments)
        self.work = args.work
        self.corpus = args.corpus or args.work / "corpus"
        if not (self.work / "results.json").is_file():
            parser.error(f"{self.work} holds no finished run")
        results = json.loads((self.work / "results.json").read_bytes())
        self.rows = {row["system"]: row for row in results["rows"]}
        self.data = DataFolder(self.work / "data")
        self.figures = self.work / "figures"
        self.sources, self.references = self.texts(results["split"])
        self.teacher_path = self.work / "checkpoints/teacher/checkpoint_last.pt"
        self.figures.mkdir(exist_ok=True)

    def texts(self, split: str) -> list[list[str]]:
        languages = [self.data.source_lang, self.data.target_lang]
        return read_texts(find_texts(str(self.corpus / split), languages, False))

    def has(self, model: str) -> bool:
        return (self.work / "models" / model).is_dir()

    def load(self, model: str, **options: Any) -> Translator:
        """With the paper's decoding, which its recipe stores."""
        path = self.work / "models" / model
        return Translator.load(path, device="cpu", threads=1, verify="never", **options)

    def teacher(self, beam: int) -> System:
        settings = DistillSettings(self.teacher_path, Path(), TeacherOptions(beam=beam))
        model = open_teacher(self.data, settings)
        return lambda lines: translate_lines(model, lines, self.data)

    def bleu(self, lines: Sequence[str], references: Sequence[str] | None = None) -> float:
        tokenize = bleu_tokenizer(self.data.target_lang, self.data.pipelines[1].reads_raw_text)
        found = corpus_bleu(lines, [references or self.references], force=True, tokenize=tokenize)
        return round(float(found.score), 2)

    def decode_knowing(self, model: str, kind: Any) -> list[str]:
        """With a generator that is told each sentence's reference, as its attribute `reference`."""
        plain = self.load(model).generator
        generator = kind(plain.backend, plain.options, plain.boundaries, None, plain.tables)
        lines = []
        for source, reference in zip(self.sources, self.references, strict=True):
            generator.reference = self.data.as_ids(reference, 1)
            [[best]] = generator.generate([Request(self.data.as_ids(source, 0))])
            lines.append(self.data.as_text(best.tokens))
        return lines

    def times(self, systems: Mapping[str, System]) -> dict[str, list[float]]:
        """Each line's milliseconds at batch 1. The systems take turns, so noise hits all alike."""
        times: dict[str, list[float]] = {name: [] for name in systems}
        for line in self.sources:
            jobs = {name: functools.partial(system, [line]) for name, system in systems.items()}
            for name, seconds in interleaved(jobs, _ROUNDS).items():
                times[name].append(1e3 * seconds)
        return times

    def by_length(self, values: Sequence[float]) -> Curve:
        """The mean for sources of up to 5 tokens, up to 10, and so on, where there are enough."""
        bands = bands_of(self.data, self.sources)
        fewest = min(_FEWEST_LINES, max(map(len, bands.values())))
        return {
            length: round(statistics.fmean(values[line] for line in lines), 2)
            for length, lines in bands.items()
            if len(lines) >= fewest
        }

    def analyze(self, model: str) -> list[dict[str, Any]]:
        """The rows of `natlev analyze`, which it also writes as a table."""
        rows: list[dict[str, Any]] = analyze(self.load(model), self.sources)["by_length"]
        self.table(f"{model}-analysis", rows)
        return rows

    def table(self, name: str, rows: Sequence[Mapping[str, Any]]) -> None:
        headings = {key: key for row in rows for key in row}
        text = as_markdown(table_of(headings, rows))
        (self.figures / f"{name}.md").write_text(text, "utf-8")
        print(f"{name}\n\n{text}")

    def plot(self, name: str, x: str, y: str, curves: Mapping[str, Curve], **axes: Any) -> None:
        """It also writes the points as a table."""
        rows = [{"System": n, x: at, y: c[at]} for n, c in curves.items() for at in c]
        self.table(name, rows)
        figure = Figure(figsize=(4.8, 3.3), layout="constrained")
        plot = figure.add_subplot(xlabel=x, ylabel=y, **axes)
        for label, curve in curves.items():
            plot.plot(list(curve), list(curve.values()), marker="o", label=label)
        plot.grid(alpha=0.3)
        plot.legend(fontsize=8)
        figure.savefig(self.figures / f"{name}.png", dpi=100)
