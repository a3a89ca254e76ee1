"""Whether an editor's edits help: on matches, on drafts and on planted errors."""

import argparse
import itertools
import json
import random
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

from sacrebleu import corpus_bleu

from fairseq_natlev import Translator
from fairseq_natlev.localization.memory import Memory
from fairseq_natlev.text.reader import read_texts

from . import systems
from .decoding import times

_BANDS = {"0.8 or more": (0.8, 2), "0.6 to 0.8": (0.6, 0.8), "0.6 or more": (0.6, 2),
          "0.4 to 0.6": (0.4, 0.6), "under 0.4": (0, 0.4), "all": (0, 2)}  # fmt: skip
ERRORS = ("dropped", "doubled", "replaced")
_KEEP_BIASES = (0, 0.5, 1, 1.5, 2, 3, 4, 6)
_LEFT_ALONE = 80


def bleu(lines: Sequence[str], references: Sequence[str]) -> float:
    return float(round(corpus_bleu(list(lines), [list(references)]).score, 2))


def _with(translator: Translator, **options: Any) -> Translator:
    return translator.with_options(replace(translator.generator.options, **options))


def _europarl(data: Path, split: str) -> list[list[str]]:
    return read_texts([data / f"europarl/{split}.{side}.gz" for side in ("en", "fr")])


def matches(data: Path, models: Sequence[Path], split: str = "test") -> dict[str, Any]:
    """BLEU on the messages by their match's score. The training pairs are the memory."""
    train, (sources, references) = (
        read_texts([data / f"messages/{s}.en", data / f"messages/{s}.fr"]) for s in ("train", split)
    )
    memory = Memory(zip(*train, strict=True))
    found = [memory.nearest(source, 0) for source in sources]
    pairs = list(zip(found, sources, strict=True))
    outputs = {
        "copying the match": [match.target if match else "" for match in found],
        "the repair": [memory.repaired(m, source).text if m else "" for m, source in pairs],
    }
    for model in models:
        plain = Translator.load(model)
        outputs[f"{model.name} without the memory"] = plain.translate(sources)
        outputs[f"{model.name} with it"] = systems.with_resources(plain, memory=memory).translate(
            sources
        )
    rows: dict[str, Any] = {name: {} for name in ("lines", *outputs)}
    for band, (low, high) in _BANDS.items():
        chosen = [low <= (match.score if match else 0) < high for match in found]
        rows["lines"][band] = sum(chosen)
        for name, lines in outputs.items():
            sides = (list(itertools.compress(side, chosen)) for side in (lines, references))
            rows[name][band] = bleu(*sides)
    return rows


def _first_pass_of(editor: Translator) -> Translator:
    generator: Any = editor.generator
    return Translator(editor.folder, generator.first_pass)


def drafts(data: Path, model: Path) -> dict[str, Any]:
    """BLEU on Europarl before editing, and after each number of iterations."""
    (sources, references), editor = _europarl(data, "test"), Translator.load(model)
    files = {"one-pass": "released/one-pass.test.fr", "t5-small": "europarl/t5-small.test.fr.gz"}
    given: dict[str, Any] = {name: read_texts([data / file])[0] for name, file in files.items()}
    results = editor.translate_detailed(sources)
    first_pass = _first_pass_of(editor)
    rows = {}
    for name, own in (*given.items(), ("its own first pass", None)):
        edited = (_with(editor, max_iter=n).translate(sources, own) for n in (0, 1, 2, 10))
        before = own or first_pass.translate(sources)
        rows[name] = [bleu(lines, references) for lines in (before, *edited)]
    both = {"edited": systems.ours(editor), "first pass": systems.ours(first_pass)}
    taken = {name: median(own) for name, own in times(both, sources[::20], 1, 3).items()}
    return {
        "bleu before, and after 1, 2, 3 and up to 11 iterations": rows,
        "iterations": round(sum(result.iterations for result in results) / len(results), 2),
        "time over its first pass": round(taken["edited"] / taken["first pass"], 2),
    }


def with_an_error(line: str, kind: str, words: Sequence[str], rng: random.Random) -> str:
    own = line.split()
    place = rng.randrange(len(own))
    other = rng.choice([word for word in rng.sample(words, 20) if word != own[place]])
    own[place : place + 1] = {"dropped": [], "doubled": [own[place]] * 2, "replaced": [other]}[kind]
    return " ".join(own)


def restored(editor: Translator, sources: list[str], references: list[str]) -> dict[str, float]:
    """The per cent of references that come out exactly, with no error and with each kind."""
    rng, words, row = random.Random(1), " ".join(references).split(), {}
    for kind in ("untouched", *ERRORS):
        given = [
            r if kind not in ERRORS else with_an_error(r, kind, words, rng) for r in references
        ]
        same = map(str.__eq__, editor.translate(sources, given), references)
        row[kind] = round(100 * sum(same) / len(references), 1)
    return row | {"any error": round(sum(row[kind] for kind in ERRORS) / len(ERRORS), 1)}


def planted(data: Path, model: Path, lines: int) -> dict[str, Any]:
    """At the boldest keep bias that leaves enough of valid's references alone."""
    (sources, references), loaded = (
        (side[:lines] for side in _europarl(data, "valid")),
        Translator.load(model),
    )
    for bias in _KEEP_BIASES:
        editor = _with(loaded, keep_bias=bias)
        same = sum(map(str.__eq__, editor.translate(sources, references), references))
        if 100 * same >= _LEFT_ALONE * len(references):
            break
    return {"keep_bias": bias} | restored(
        editor, *(side[:lines] for side in _europarl(data, "test"))
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.mending", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that NATLEV_DATA names")
    parser.add_argument("part", choices=["matches", "drafts", "planted"])
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--lines", type=int, default=1000, help="for planted errors")
    args = parser.parse_args()
    parts = {
        "matches": lambda: matches(args.data, args.models),
        "drafts": lambda: drafts(args.data, args.models[0]),
        "planted": lambda: planted(args.data, args.models[0], args.lines),
    }
    print(json.dumps(parts[args.part](), indent=1))


if __name__ == "__main__":
    main()
