"""A finished recipe's results: as JSON, as tables, and as a page."""

import json
import re
import statistics
from collections.abc import Sequence
from typing import Any

from sacrebleu.metrics import BLEU
from sacremoses import MosesTokenizer

from ..backends.torch_loading import choose_device
from ..formats.destinations import own_file, remove
from ..text.languages import base_language
from ..text.metrics import paired_bootstrap
from ..text.reader import read_texts
from ..text.tables import as_latex, as_markdown, as_text, table_of
from .page import as_page
from .plan import Plan
from .settings import unseeded
from .stages import Stages
from .timing import hardware
from .training import parse_event

HEADINGS = {
    "system": "System",
    "decoding": "Decoding",
    "engine": "Engine",
    "bleu": "BLEU",
    "seeds": "Seeds",
    "bleu_spread": "SD",
    "bleu_interval": "95% ±",
    "p_value": "p",
    "tokenized_bleu": "Tokenised",
    "compound_split_bleu": "Compounds",
    "published_bleu": "Published",
    "chrf": "chrF",
    "ter": "TER",
    "ter_p": "p of TER",
    "improved": "Improved %",
    "worsened": "Worsened %",
    "garbled": "Garbled %",
    "length_ratio": "Length",
    "iterations": "Iterations",
    "ms_alone": "ms at batch 1",
    "speed_up_alone": "Speed-up",
    "sentences_per_second": "Lines/s in batches",
    "speed_up": "Speed-up",
}
RISK_HEADINGS = {
    "system": "System",
    "test": "Test",
    "bleu": "BLEU unverified",
    "verified_bleu": "BLEU verified",
    "doubtful": "Doubtful %",
}
_SAMPLES = 10
_SIGNIFICANCE = 0.05
_OF_THE_FIRST_SEED = ("decoding", "p_value", "ter_p", "differs", "bleu_interval")

Row = dict[str, Any]


def write_report(plan: Plan, stages: Stages) -> None:
    scoring = plan.scoring
    work = scoring.work
    _remove_outdated(plan)
    names = [row for row in plan.rows if (work.output / f"{row}.json").exists()]
    scored = [json.loads((work.output / f"{row}.json").read_bytes()) for row in names]
    rows = [entry["row"] for entry in scored]
    signatures = scored[0]["signatures"]
    outputs = {row: read_texts([work.output / f"{row}.txt"])[0] for row in names}
    latency = json.loads(scoring.latency_path.read_bytes()) if "latency" in stages.lineages else {}
    for row in rows:
        row |= latency.get("times", {}).get(row["system"], {})
    _compare_with_the_first(rows, outputs, scoring.metrics.bleu)
    if "ter" in rows[0]:
        tests, _ = paired_bootstrap([*outputs.values()], {"ter": scoring.ter})
        for row, tested in zip(rows[1:], tests[1:], strict=True):
            row["ter_p"] = tested["ter_p"]
    _score_as_papers_do(rows, outputs, plan)
    rows = _over_seeds(rows)
    _add_published(rows, scoring.recipe.report.published)
    markers = {stage.name: stages.marker(stage.name) for stage in stages.planned}
    split = "valid" if scoring.files["test"] == scoring.files["valid"] else "test"
    results: Row = {
        "split": split,
        "rows": rows,
        "signatures": signatures,
        "chosen_on_valid": {name: scoring.chosen(name) for name in plan.tuned},
        "cpu_minutes": {name: marker and marker.cpu_minutes for name, marker in markers.items()},
    }
    logs = (stage.job.log for stage in stages.planned if stage.job and stage.job.log.exists())
    curves = {
        log.stem: [*filter(None, map(parse_event, log.read_text().splitlines()))] for log in logs
    }
    results["updates"] = {name: curve[-1]["update"] for name, curve in curves.items() if curve}
    results["hardware"] = hardware(choose_device(None))
    if "test-risk" in markers:
        results["risk"] = json.loads(scoring.risk_path.read_bytes())
    with own_file(work.path / "results.json") as stream:
        stream.write(json.dumps(results, indent=2) + "\n")

    tables = [table_of(HEADINGS, rows)]
    tables += [table_of(RISK_HEADINGS, results["risk"])] if "risk" in results else []
    for name, as_format in (("results.md", as_markdown), ("results.tex", as_latex)):
        with own_file(work.path / name) as stream:
            stream.write("\n".join(map(as_format, tables)))
    texts = dict(zip(("source", "reference"), scoring.texts, strict=False)) | outputs
    samples = [dict(zip(texts, lines, strict=True)) for lines in zip(*texts.values(), strict=True)]
    with own_file(work.path / "report.html") as stream:
        stream.write(as_page(tables, results, curves, samples[:_SAMPLES]))

    print(f"The report is {work.path / 'report.html'}, and the models are in {work.models}.")
    print(f"Scores on {split}:")
    print(*map(as_text, tables), sep="\n", end="")
    for name, signature in signatures.items():
        print(f"{HEADINGS[name]}: {signature}")


def _remove_outdated(plan: Plan) -> None:
    """The scores that today's settings do not make."""
    for path in plan.scoring.work.output.glob("*.json"):
        name = path.name.removesuffix(".json").removesuffix(".choices")
        is_ours = path.with_suffix(".txt").exists() or path.name.endswith(".choices.json")
        if is_ours and name not in (*plan.rows, *plan.tuned):
            remove(path)
            remove(path.with_suffix(".txt"))


def _compare_with_the_first(rows: Sequence[Row], outputs: dict[str, list[str]], bleu: Any) -> None:
    """BLEU's interval. If the first row is the teacher or the drafts, also p and the speed-up."""
    first = rows[0]
    tests, _ = paired_bootstrap([*outputs.values()], {"bleu": bleu})
    for row, tested in zip(rows, tests, strict=True):
        row["bleu_interval"] = tested["bleu_interval"]
        if first["system"] not in ("teacher", "drafts"):
            continue
        if row is not first:
            row["p_value"] = tested["bleu_p"]
            row["differs"] = tested["bleu_p"] < _SIGNIFICANCE
        if first["sentences_per_second"] and row["sentences_per_second"]:
            row["speed_up"] = round(row["sentences_per_second"] / first["sentences_per_second"], 2)
            row["speed_up_alone"] = round(first["ms_alone"] / max(row["ms_alone"], 0.1), 2)


def _score_as_papers_do(rows: Sequence[Row], outputs: dict[str, list[str]], plan: Plan) -> None:
    report = plan.scoring.recipe.report
    moses = MosesTokenizer(base_language(plan.scoring.recipe.corpus.target))

    def tokenized(lines: Sequence[str], splits_compounds: bool) -> list[str]:
        lines = [moses.tokenize(line, return_str=True) for line in lines]
        split = [re.sub(r"(\S)-(\S)", r"\1 ##AT##-##AT## \2", line) for line in lines]
        return split if splits_compounds else lines

    columns = [("tokenized_bleu", False)] * report.tokenized_bleu
    columns += [("compound_split_bleu", True)] * report.split_compounds
    for key, splits in columns:
        references = [tokenized(plan.scoring.texts[1], splits)]
        bleu = BLEU(force=True, tokenize="none", smooth_method="none", references=references)
        for row in rows:
            lines = tokenized(outputs[row["system"]], splits)
            row[key] = round(bleu.corpus_score(lines, None).score, 2)


def _over_seeds(rows: Sequence[Row]) -> list[Row]:
    """One row for each system, with the mean of its seeds and BLEU's standard deviation."""
    systems: dict[str, list[Row]] = {}
    for row in rows:
        systems.setdefault(unseeded(row["system"]), []).append(row)
    for first, *others in systems.values():
        if not others:
            continue
        each = [row["bleu"] for row in (first, *others)]
        for key, value in first.items():
            if key not in _OF_THE_FIRST_SEED and isinstance(value, float):
                mean = statistics.fmean([value, *(row[key] for row in others)])
                first[key] = round(mean, 3 if key == "length_ratio" else 2)
        spread = round(statistics.stdev(each), 2)
        first |= {"seeds": len(each), "bleu_by_seed": each, "bleu_spread": spread}
    return [seeds[0] for seeds in systems.values()]


def _add_published(rows: Sequence[Row], published: dict[str, float]) -> None:
    """No paper has our search, so a student's figure stands beside its network alone."""
    for row in rows:
        system = row["system"].removesuffix("-alone")
        if system in published and row.get("decoding") not in (
            None,
            "our search",
            "tuned",
            "verified",
        ):
            row["published_bleu"] = published[system]
