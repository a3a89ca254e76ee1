"""A student of t5-small at each setting of --verify, beside its teacher in CTranslate2."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

import ctranslate2
import torch
from sacrebleu.metrics import BLEU, CHRF

from fairseq_natlev import Translator
from fairseq_natlev.backends.onnx import OnnxBackend
from fairseq_natlev.distillation.ctranslate2 import converted_hub_model
from fairseq_natlev.distillation.teachers import TeacherOptions
from fairseq_natlev.distillation.tokens import HubTokens
from fairseq_natlev.messages import note
from fairseq_natlev.text.rare_letters import UNKNOWN, Speller
from fairseq_natlev.text.reader import read_texts

from . import systems
from .decoding import Rows, spread, timed_rows
from .timing import hardware

TESTS = {
    "europarl": "europarl/test.{}.gz",
    "everyday": "varied/everyday.{}",
    "health": "varied/health.{}",
}
_PROMPT = "translate English to French:"
_TIMED = {1: 30, 128: 128}
_PASSES_COUNTED = 50


def teacher(name: str, real_text: Sequence[str], vmap: str = "") -> systems.System:
    """Greedy. It gets its rare letters back as in distillation, which only helps its scores."""
    tokens = HubTokens(name, ("en", "fr"), TeacherOptions(prompt=_PROMPT))
    # A baseline has learned to do without the prompt.
    skipped = len(tokens.encode("")) - 1 if vmap else 0
    speller = Speller(tokens.lacks, real_text)
    speller.restore(UNKNOWN, "")  # reads the real text now, and not while it is timed
    with converted_hub_model(name) as folder:
        (folder / "vmap.txt").write_text(vmap, "utf-8")
        model = ctranslate2.Translator(str(folder), compute_type="int8", intra_threads=1)

    def translate(lines: Sequence[str], batch_size: int) -> list[str]:
        texts = []
        for start in range(0, len(lines), batch_size):
            sources = [tokens.encode(line)[skipped:] for line in lines[start : start + batch_size]]
            found = model.translate_batch(
                sources,
                beam_size=1,
                batch_type="tokens",
                max_batch_size=OnnxBackend.tokens_at_once,
                use_vmap=bool(vmap),
            )
            texts += [tokens.join(result.hypotheses[0]) for result in found]
        pairs = zip(texts, lines, strict=True)
        return [speller.restore(text, line) or text.replace(UNKNOWN, "") for text, line in pairs]

    return translate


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


def measure(args: argparse.Namespace) -> Rows:
    data, model = args.data, args.model
    real_text = read_texts([data / "europarl/train.fr.gz"])[0]
    student = Translator.load(model, threads=1)
    ours = {
        f"--verify {mode}": student.with_options(verify=mode)
        for mode in ("never", "doubtful", "always")
    }
    ours["The teacher alone, in our runtime"] = without_drafts(model)
    ours |= {str(other): Translator.load(other, threads=1) for other in args.others}
    found = {"The teacher in CTranslate2": teacher(args.teacher, real_text)}
    if args.baseline is not None:
        vmap = systems.vocabulary_map(student.folder.tables, student.folder)
        found["The baseline in CTranslate2"] = teacher(str(args.baseline), real_text, vmap)
    found |= {label: systems.ours(translator) for label, translator in ours.items()}
    texts = {
        test: read_texts([data / pattern.format(side) for side in ("en", "fr")])
        for test, pattern in TESTS.items()
        if test in args.tests
    }
    rows = [
        {"test": test, **row}
        for test, (sources, _) in texts.items()
        for row in timed_rows(found, sources, args.repeats, _TIMED)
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
    parser = argparse.ArgumentParser(prog="python -m benchmarks.pretrained", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that NATLEV_DATA names")
    parser.add_argument("model", type=Path)
    parser.add_argument("others", type=Path, nargs="*", help="more models, as they are stored")
    parser.add_argument("--teacher", default="google-t5/t5-small")
    parser.add_argument("--baseline", type=Path, help="from benchmarks.t5_baseline")
    parser.add_argument("--tests", nargs="+", choices=TESTS, default=list(TESTS))
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    rows = measure(args)
    print(json.dumps({"hardware": hardware(torch.device("cpu")), "rows": rows}, indent=1))


if __name__ == "__main__":
    main()
