"""A student of t5-small and its verifying, beside the teacher alone.

On a CPU all run in int8 on one thread, and the rival is CTranslate2. On a GPU all run in float32,
and the rival is transformers.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from sacrebleu.metrics import BLEU

from fairseq_natlev import Translator
from fairseq_natlev.backends.torch_loading import choose_device
from fairseq_natlev.corpus.prepare import find_texts
from fairseq_natlev.recipes.timing import hardware, spread
from fairseq_natlev.text.reader import read_texts

from . import systems
from .timing import Rows, timed_rows

_OUR_TEACHER = "teacher, our runtime"
_ONE_BY_ONE = 30
_SENTENCES_IN_A_PARAGRAPH = 5
# A small process starts the command, or its peak would count this one's memory too.
_PEAK_OF = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def in_transformers(name: str, device: torch.device) -> systems.System:
    """Greedy, in float32 as ours is."""
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.T5ForConditionalGeneration.from_pretrained(name, dtype=torch.float32)
    model.to(device).eval()

    def translate(lines: Sequence[str], batch_size: int) -> list[str]:
        texts = []
        for start in range(0, len(lines), batch_size):
            prompts = [f"{systems.PROMPT} {line}" for line in lines[start : start + batch_size]]
            inputs = tokenizer(prompts, padding=True, return_tensors="pt").to(device)
            limit = 3 * inputs.input_ids.shape[1]
            found = model.generate(**inputs, num_beams=1, max_new_tokens=limit)
            texts += tokenizer.batch_decode(found, skip_special_tokens=True)
        return texts

    return translate


def measure(
    ours: dict[str, Translator], rival: systems.System, texts: list[list[str]], repeats: int
) -> Rows:
    sources, references = texts
    found = {"teacher, rival": rival}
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


def paragraphs(
    ours: dict[str, Translator], rival: systems.System, sources: list[str], repeats: int
) -> Rows:
    """Ours must find the sentences, and the rival gets them as a batch."""
    size = _SENTENCES_IN_A_PARAGRAPH
    parts = [sources[start : start + size] for start in range(0, 10 * size, size)]
    sentences = {" ".join(part): part for part in parts if part}
    found = {"teacher, rival": lambda lines, _: rival(sentences[lines[0]], size)}
    found |= {label: systems.ours(translator) for label, translator in ours.items()}
    return timed_rows(found, [*sentences], repeats, {1: len(sentences)})


def command(model: Path, sources: list[str], batch_size: int) -> dict[str, float]:
    """`natlev translate` from its start to its end."""
    words = ["natlev", "translate", str(model), "--threads", "1", "--batch-size", str(batch_size)]
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
        print(*sources, sep="\n", file=file, flush=True)
        started = time.perf_counter()
        peak = subprocess.check_output(
            [sys.executable, "-S", "-c", _PEAK_OF, *words, "--input", file.name]
        )
    seconds = round(time.perf_counter() - started, 2)
    megabytes = round(int(peak) / 1024)
    return {"lines": len(sources), "batch": batch_size, "seconds": seconds, "peak_mb": megabytes}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.verifying", description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("tests", nargs="+", help="prefixes of .en and .fr files")
    parser.add_argument("--teacher", default="google-t5/t5-small")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--lines", type=int, default=500, help="the first so many of each test")
    args = parser.parse_args()
    texts = {}
    for prefix in args.tests:
        sides = read_texts(find_texts(prefix, ["en", "fr"], False))
        texts["/".join(Path(prefix).parts[-2:])] = [side[: args.lines] for side in sides]
    sources, references = next(iter(texts.values()))

    device = choose_device(None)
    if device.type == "cpu":
        loading: dict[str, Any] = {"int8": True, "threads": 1}
        rival = systems.in_ctranslate2(args.teacher, references)
    else:
        loading = {"int8": False}
        rival = in_transformers(args.teacher, device)
    student = Translator.load(args.model, **loading)
    ours = {_OUR_TEACHER: systems.without_drafts(args.model, **loading)}
    for mode in ("always", "never"):
        ours[f"student, {mode}"] = student.with_options(verify=mode)

    runs = (sources[:1], 1), (sources[:_ONE_BY_ONE], 1), (sources, 128)
    results = {
        "hardware": hardware(device),
        "tests": {name: measure(ours, rival, own, args.repeats) for name, own in texts.items()},
        "paragraphs": paragraphs(ours, rival, sources, args.repeats),
        "commands": [command(args.model, lines, batch_size) for lines, batch_size in runs],
        "megabytes": round(sum(path.stat().st_size for path in args.model.rglob("*")) / 1e6, 1),
    }
    print(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
