"""Students of t5-small beside it in CTranslate2: quality in and out of their corpus, and speed."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import ctranslate2
import torch

from fairseq_natlev import Translator
from fairseq_natlev.backends.onnx import OnnxBackend
from fairseq_natlev.distillation.ctranslate2 import converted_hub_model
from fairseq_natlev.distillation.teachers import TeacherOptions
from fairseq_natlev.distillation.tokens import HubTokens
from fairseq_natlev.formats.model_folder import ModelFolder
from fairseq_natlev.text.metrics import Metrics, word_set
from fairseq_natlev.text.rare_letters import UNKNOWN, Speller
from fairseq_natlev.text.reader import read_texts

from . import report, systems
from .decoding import Rows, timed_rows
from .timing import hardware

_PROMPT = "translate English to French:"
_CORPORA = {"europarl": "europarl/{}.{}.gz", "messages": "messages/{}.{}"}


def teacher(
    name: str, device: torch.device, precision: str, real_text: Sequence[str], vmap: str = ""
) -> systems.System:
    """Greedy. It gets its rare letters back as in distillation, which only helps its scores."""
    tokens = HubTokens(name, ("en", "fr"), TeacherOptions(prompt=_PROMPT))
    # A baseline has learned to do without the prompt.
    skipped = len(tokens.encode("")) - 1 if vmap else 0
    speller = Speller(tokens.lacks, real_text)
    speller.restore(UNKNOWN, "")  # reads the real text now, and not while it is timed
    with converted_hub_model(name) as folder:
        (folder / "vmap.txt").write_text(vmap, "utf-8")
        model = ctranslate2.Translator(
            str(folder), device.type, compute_type=precision, intra_threads=1
        )
    batch_tokens = OnnxBackend.tokens_at_once if device.type == "cpu" else 0

    def translate(lines: Sequence[str], batch_size: int) -> list[str]:
        texts = []
        for start in range(0, len(lines), batch_size):
            sources = [tokens.encode(line)[skipped:] for line in lines[start : start + batch_size]]
            found = model.translate_batch(
                sources,
                beam_size=1,
                batch_type="tokens",
                max_batch_size=batch_tokens,
                use_vmap=bool(vmap),
            )
            texts += [tokens.join(result.hypotheses[0]) for result in found]
        pairs = zip(texts, lines, strict=True)
        return [speller.restore(text, line) or text.replace(UNKNOWN, "") for text, line in pairs]

    return translate


def measure(
    data: Path,
    name: str,
    models: Sequence[Path],
    device: torch.device,
    repeats: int,
    baseline: Path | None = None,
) -> Rows:
    def read(corpus: str, split: str) -> list[list[str]]:
        return read_texts([data / _CORPORA[corpus].format(split, side) for side in ("en", "fr")])

    on_gpu, real_text = device.type == "cuda", read("europarl", "train")[1]
    precision = "bfloat16" if on_gpu else "int8"
    found = {
        f"{name}, CTranslate2 {precision}, greedy": teacher(name, device, precision, real_text)
    }
    if baseline is not None:
        student = ModelFolder(models[-1])
        vmap = systems.vocabulary_map(student.tables, student)
        found[f"{baseline.name}, CTranslate2 {precision}, greedy, vocabulary map"] = teacher(
            str(baseline), device, precision, real_text, vmap
        )
    for model in models:
        options: dict[str, Any] = (
            {"fp16": True, "int8": False, "shortlist": False} if on_gpu else {}
        )
        found[model.name] = systems.ours(
            Translator.load(model, device=device, threads=1, **options)
        )
    rows = timed_rows(found, read("europarl", "test")[0], repeats)
    for corpus in _CORPORA:
        sources, references = read(corpus, "test")
        known = word_set(read(corpus, "train")[1], raw=True)
        metrics = Metrics(sources, references, "fr", True, known.__contains__)
        for row in rows:
            lines = found[row["system"]](sources, 128)
            row[corpus] = metrics(lines) | {"first_lines": lines[:10]}
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.pretrained", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that NATLEV_DATA names")
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--teacher", default="google-t5/t5-small")
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--baseline", type=Path, help="from benchmarks.t5_baseline")
    parser.add_argument("--plot", type=Path, help="a PNG file of BLEU against latency")
    args = parser.parse_args()
    torch.set_num_threads(1)
    rows = measure(args.data, args.teacher, args.models, args.device, args.repeats, args.baseline)
    if args.plot:
        report.plot([row | row["europarl"] for row in rows], "Europarl", args.plot)
    print(
        json.dumps({"hardware": hardware(args.device), "rows": rows}, indent=1, ensure_ascii=False)
    )


if __name__ == "__main__":
    main()
