"""A student of t5-small and its verifying, beside the teacher alone, on any device."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

import torch
import transformers
from sacrebleu.metrics import BLEU

from fairseq_natlev import Translator
from fairseq_natlev.backends.torch_loading import choose_device
from fairseq_natlev.recipes.timing import hardware, spread
from fairseq_natlev.text.reader import read_texts

from . import systems
from .decoding import Rows, timed_rows

_PROMPT = "translate English to French: "
_OUR_TEACHER = "teacher, our runtime"
_ONE_BY_ONE = 20


def in_transformers(name: str, device: torch.device) -> systems.System:
    """Greedy, in float32 as ours is."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.T5ForConditionalGeneration.from_pretrained(name, dtype=torch.float32)
    model.to(device).eval()

    def translate(lines: Sequence[str], batch_size: int) -> list[str]:
        texts = []
        for start in range(0, len(lines), batch_size):
            prompts = [_PROMPT + line for line in lines[start : start + batch_size]]
            inputs = tokenizer(prompts, padding=True, return_tensors="pt").to(device)
            limit = 3 * inputs.input_ids.shape[1]
            found = model.generate(**inputs, num_beams=1, max_new_tokens=limit)
            texts += tokenizer.batch_decode(found, skip_special_tokens=True)
        return texts

    return translate


def measure(ours: dict[str, Translator], rival: systems.System, prefix: Path, repeats: int) -> Rows:
    sources, references = read_texts([Path(f"{prefix}.{side}") for side in ("en", "fr")])
    found = {"teacher, transformers": rival}
    found |= {label: systems.ours(translator) for label, translator in ours.items()}
    rows = timed_rows(found, sources, repeats, {1: _ONE_BY_ONE, 128: 128})
    outputs = {label: system(sources, 128) for label, system in found.items()}
    for row in rows:
        lines = outputs[row["system"]]
        row["bleu"] = round(BLEU().corpus_score(lines, [references]).score, 2)
        row["as_the_teacher"] = round(fmean(map(str.__eq__, lines, outputs[_OUR_TEACHER])), 3)
        if translator := ours.get(row["system"]):
            row["passes"] = systems.passes(translator, spread(sources, _ONE_BY_ONE))
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.verifying", description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("tests", type=Path, nargs="+", help="prefixes of .en and .fr files")
    parser.add_argument("--teacher", default="google-t5/t5-small")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    device = choose_device(None)
    student = Translator.load(args.model, int8=False)
    ours = {_OUR_TEACHER: systems.without_drafts(args.model, int8=False)}
    for mode in ("never", "doubtful", "always"):
        ours[f"student, {mode}"] = student.with_options(verify=mode)
    rival = in_transformers(args.teacher, device)
    tests = {prefix.name: measure(ours, rival, prefix, args.repeats) for prefix in args.tests}
    print(json.dumps({"hardware": hardware(device), "tests": tests}, indent=1))


if __name__ == "__main__":
    main()
