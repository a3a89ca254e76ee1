"""A finished recipe's results: as JSON, as a table on the terminal, and as a page."""

import json
import re
from collections.abc import Sequence
from typing import Any

from sacrebleu.metrics import BLEU
from sacrebleu.significance import PairedTest
from sacremoses import MosesTokenizer

from ..formats.destinations import own_file, remove
from ..text.languages import base_language
from ..text.reader import read_texts
from .page import as_page
from .pipeline import Pipeline
from .stages import Stages
from .training import parse_event

HEADINGS = {
    "system": "System",
    "bleu": "BLEU",
    "p_value": "p",
    "differs": "Differs",
    "tokenized_bleu": "Tokenised",
    "compound_split_bleu": "Compounds",
    "published_bleu": "Published",
    "chrf": "chrF",
    "ter": "TER",
    "garbled": "Garbled %",
    "length_ratio": "Length",
    "iterations": "Iterations",
    "ms_alone": "ms alone",
    "sentences_per_second": "Sentences/s",
    "speed_up": "Speed-up",
}
RISK_HEADINGS = {
    "system": "System",
    "test": "Test",
    "bleu": "BLEU alone",
    "verified_bleu": "BLEU verified",
    "doubtful": "Doubtful %",
}
_SAMPLES = 10
_BOOTSTRAP_SAMPLES, _SIGNIFICANCE = 1000, 0.05

Row = dict[str, Any]


def write_report(pipeline: Pipeline, stages: Stages) -> None:
    work, scoring = pipeline.work, pipeline.scoring
    _remove_outdated(pipeline)
    scored = [json.loads((work.output / f"{row}.json").read_bytes()) for row in pipeline.rows]
    rows, signatures = [entry["row"] for entry in scored], scored[0]["signatures"]
    outputs = {row: read_texts([work.output / f"{row}.txt"])[0] for row in pipeline.rows}
    if rows[0]["system"] in ("teacher", "drafts"):
        _compare_with_the_first(rows, outputs, scoring.metrics.bleu)
    _score_as_papers_do(rows, outputs, pipeline)
    markers = {stage.name: stages.marker(stage.name) for stage in stages.planned}
    split = "valid" if pipeline.files["test"] == pipeline.files["valid"] else "test"
    results: Row = {
        "split": split,
        "rows": rows,
        "signatures": signatures,
        "chosen_on_valid": {name: scoring.chosen(name) for name in pipeline.tuned},
        "cpu_minutes": {name: marker and marker.cpu_minutes for name, marker in markers.items()},
    }
    if "test-risk" in markers:
        results["risk"] = json.loads(scoring.risk_path.read_bytes())
    with own_file(work.path / "results.json") as stream:
        stream.write(json.dumps(results, indent=2) + "\n")

    tables = [_table(HEADINGS, rows)]
    tables += [_table(RISK_HEADINGS, results["risk"])] if "risk" in results else []
    logs = (stage.job.log for stage in stages.planned if stage.job and stage.job.log.exists())
    curves = {
        log.stem: [*filter(None, map(parse_event, log.read_text().splitlines()))] for log in logs
    }
    texts = dict(zip(("source", "reference"), scoring.texts, strict=False)) | outputs
    samples = [dict(zip(texts, lines, strict=True)) for lines in zip(*texts.values(), strict=True)]
    with own_file(work.path / "report.html") as stream:
        stream.write(as_page(tables, results, curves, samples[:_SAMPLES]))

    print(f"The report is {work.path / 'report.html'}, and the models are in {work.models}.")
    print(f"Scores on {split}:")
    for table in tables:
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        for name, *figures in table:
            print(name.ljust(widths[0]), *map(str.rjust, figures, widths[1:]), sep="  ")
    print(f"BLEU: {signatures['bleu']}\nchrF: {signatures['chrf']}")


def _table(headings: Row, rows: Sequence[Row]) -> list[list[str]]:
    keys = [key for key in headings if any(key in row for row in rows)]
    return [[_cell(row.get(key)) for key in keys] for row in (headings, *rows)]


def _cell(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "-" if value is None else str(value)


def _remove_outdated(pipeline: Pipeline) -> None:
    """The scores that today's settings do not make."""
    for path in pipeline.work.output.glob("*.json"):
        name = path.name.removesuffix(".json").removesuffix(".choices")
        is_ours = path.with_suffix(".txt").exists() or path.name.endswith(".choices.json")
        if is_ours and name not in (*pipeline.rows, *pipeline.tuned):
            remove(path)
            remove(path.with_suffix(".txt"))


def _compare_with_the_first(rows: Sequence[Row], outputs: dict[str, list[str]], bleu: Any) -> None:
    """Speed, and whether BLEU differs by paired bootstrap resampling (Koehn 2004)."""
    test = PairedTest([*outputs.items()], {"BLEU": bleu}, None, "bs", _BOOTSTRAP_SAMPLES)
    first_speed = rows[0]["sentences_per_second"]
    results: Any = test()[1]["BLEU"]
    for row, result in zip(rows, results, strict=True):
        if row is not rows[0]:
            # The test has no answer for two systems that score alike in every sample.
            is_same = row["bleu"] == rows[0]["bleu"]
            row["p_value"] = 1.0 if is_same else round(result.p_value, 3)
            row["differs"] = row["p_value"] < _SIGNIFICANCE
        if first_speed:
            row["speed_up"] = round(row["sentences_per_second"] / first_speed, 1)


def _score_as_papers_do(
    rows: Sequence[Row], outputs: dict[str, list[str]], pipeline: Pipeline
) -> None:
    report = pipeline.recipe.report
    moses = MosesTokenizer(base_language(pipeline.recipe.corpus.target))

    def tokenized(lines: Sequence[str], splits_compounds: bool) -> list[str]:
        lines = [moses.tokenize(line, return_str=True) for line in lines]
        split = [re.sub(r"(\S)-(\S)", r"\1 ##AT##-##AT## \2", line) for line in lines]
        return split if splits_compounds else lines

    columns = [("tokenized_bleu", False)] * report.tokenized_bleu
    columns += [("compound_split_bleu", True)] * report.split_compounds
    for key, splits in columns:
        references = [tokenized(pipeline.scoring.texts[1], splits)]
        bleu = BLEU(force=True, tokenize="none", smooth_method="none", references=references)
        for row in rows:
            lines = tokenized(outputs[row["system"]], splits)
            row[key] = round(bleu.corpus_score(lines, None).score, 2)
    for row in rows:
        if row["system"] in report.published:
            row["published_bleu"] = report.published[row["system"]]
