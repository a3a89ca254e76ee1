"""Students of t5-small with no verifying, beside their teacher and an autoregressive rival."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path

import torch
from sacrebleu.metrics import BLEU

from fairseq_natlev import Translator
from fairseq_natlev.formats.model_folder import ModelFolder
from fairseq_natlev.recipes.timing import hardware
from fairseq_natlev.text.reader import read_texts

from . import systems
from .timing import Rows, timed_rows

TESTS = {
    "europarl": "europarl/test.{}.gz",
    "everyday": "varied/everyday.{}",
    "health": "varied/health.{}",
}
_ONE_BY_ONE = 30


def systems_of(args: argparse.Namespace) -> dict[str, systems.System]:
    """The last of the students is the fastest, and is the one that the rival is pruned like."""
    real_text = read_texts([args.data / "europarl/train.fr.gz"])[0]
    found = {"teacher, CTranslate2": systems.in_ctranslate2(args.teacher, real_text)}
    if args.rival is not None:
        fastest = ModelFolder(args.work / "models" / args.students[-1])
        vmap = systems.vocabulary_map(fastest.tables, fastest)
        found["rival, CTranslate2"] = systems.in_ctranslate2(str(args.rival), real_text, vmap)
    models = {name: args.work / "models" / name for name in args.students}
    models |= {"editor": args.editor} if args.editor else {}
    for name, model in models.items():
        found[f"{name}, never"] = systems.ours(Translator.load(model, threads=1, verify="never"))
    return found


def measure(args: argparse.Namespace) -> dict[str, Rows]:
    found = systems_of(args)
    tests = {}
    for test, name in TESTS.items():
        sources, references = read_texts([args.data / name.format(side) for side in ("en", "fr")])
        tests[test] = timed_rows(found, sources, args.repeats, {1: _ONE_BY_ONE, 128: 128})
        for row in tests[test]:
            lines = found[row["system"]](sources, 128)
            row["bleu"] = round(BLEU().corpus_score(lines, [references]).score, 2)
    return tests


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.pretrained", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that NATLEV_DATA names")
    parser.add_argument("work", type=Path, help="the recipe's work folder")
    parser.add_argument("--students", nargs="+", default=["fertility", "shallow", "pruned"])
    parser.add_argument("--editor", type=Path, help="from the recipe post_edit")
    parser.add_argument("--teacher", default="google-t5/t5-small")
    parser.add_argument("--rival", type=Path, help="from benchmarks.t5_baseline")
    parser.add_argument("--repeats", type=int, default=3)
    tests = measure(parser.parse_args(arguments))
    print(json.dumps({"hardware": hardware(torch.device("cpu")), "tests": tests}, indent=1))


if __name__ == "__main__":
    main()
