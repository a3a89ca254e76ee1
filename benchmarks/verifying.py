"""A student of t5-small at each setting of --verify, beside its teacher in CTranslate2."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

import torch
from sacrebleu.metrics import BLEU, CHRF

from fairseq_natlev import Translator
from fairseq_natlev.messages import note
from fairseq_natlev.text.reader import read_texts

from . import systems
from .decoding import Rows, spread, timed_rows
from .pretrained import teacher
from .timing import hardware

_TESTS = {
    "europarl": "europarl/test.{}.gz",
    "everyday": "varied/everyday.{}",
    "health": "varied/health.{}",
}
_TIMED = {1: 30, 128: 128}
_PASSES_COUNTED = 50


def without_drafts(model: Path) -> Translator:
    """Plain greedy search in our runtime, which parts the runtime's gain from the draft's."""
    translator = Translator.load(model, threads=1, verify="always")
    translator.generator.carried.lookahead = lambda lines: 1  # type: ignore[union-attr, method-assign]
    return translator


def passes(translator: Translator, sources: Sequence[str]) -> float:
    """Decoder passes for a line alone. On a GPU they are what takes the time."""
    results = translator.translate_detailed(
        spread(sources, _PASSES_COUNTED), batch_size=1, steps=False
    )
    return round(fmean(result.iterations for result in results), 1)


def measure(data: Path, model: Path, others: Sequence[Path], name: str, repeats: int) -> Rows:
    real_text = read_texts([data / "europarl/train.fr.gz"])[0]
    student = Translator.load(model, threads=1)
    ours = {
        f"--verify {own}": student.with_options(verify=own)
        for own in ("never", "doubtful", "always")
    }
    ours["The teacher alone, in our runtime"] = without_drafts(model)
    ours |= {str(other): Translator.load(other, threads=1) for other in others}
    found = {"The teacher in CTranslate2": teacher(name, torch.device("cpu"), "int8", real_text)}
    found |= {label: systems.ours(own) for label, own in ours.items()}
    texts = {
        test: read_texts([data / pattern.format(side) for side in ("en", "fr")])
        for test, pattern in _TESTS.items()
    }
    rows = [
        {"test": test, **row}
        for test, (sources, _) in texts.items()
        for row in timed_rows(found, sources, repeats, _TIMED)
    ]
    note("the timings are done, and the scores need no idle machine")
    for row in rows:
        sources, references = texts[row["test"]]
        if translator := ours.get(row["system"]):
            results = translator.translate_detailed(sources, batch_size=128, steps=False)
            lines = [result.text for result in results]
            row["verified"] = round(fmean(result.verified for result in results), 3)
            row["passes"] = passes(translator, sources)
        else:
            lines = found[row["system"]](sources, 128)
        for label, metric in (("bleu", BLEU()), ("chrf", CHRF())):
            row[label] = round(metric.corpus_score(lines, [references]).score, 2)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.verifying", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that NATLEV_DATA names")
    parser.add_argument("model", type=Path)
    parser.add_argument("others", type=Path, nargs="*", help="more models, as they are stored")
    parser.add_argument("--teacher", default="google-t5/t5-small")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    rows = measure(args.data, args.model, args.others, args.teacher, args.repeats)
    print(json.dumps({"hardware": hardware(torch.device("cpu")), "rows": rows}, indent=1))


if __name__ == "__main__":
    main()
