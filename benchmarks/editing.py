"""What editing does: to a first pass, matches, drafts and planted errors; glossaries and terms."""

import argparse
import itertools
import json
import random
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import Any

from sacrebleu import corpus_bleu

from fairseq_natlev import Translator
from fairseq_natlev.generators.assembly import Assembly
from fairseq_natlev.localization.memory import Memory
from fairseq_natlev.messages import note
from fairseq_natlev.options import OPTIONS
from fairseq_natlev.options.flags import add_decoding_flags
from fairseq_natlev.recipes.timing import spread
from fairseq_natlev.text.reader import read_texts

from . import systems
from .pretrained import TESTS
from .timing import times

_BANDS = {"0.8 or more": (0.8, 2), "0.6 to 0.8": (0.6, 0.8), "0.6 or more": (0.6, 2),
          "0.4 to 0.6": (0.4, 0.6), "under 0.4": (0, 0.4), "all": (0, 2)}  # fmt: skip
_PARTS = ("iterations", "matches", "planted", "toy")
_MAX_ITERS = (0, 1, 2, 10)
ERRORS = ("dropped", "doubled", "replaced")


def bleu(lines: Sequence[str], references: Sequence[str]) -> float:
    return float(round(corpus_bleu(list(lines), [list(references)]).score, 2))


def _europarl(data: Path, split: str) -> list[list[str]]:
    return read_texts([data / f"europarl/{split}.{side}.gz" for side in ("en", "fr")])


def matches(data: Path, plain: Translator, options: dict[str, Any]) -> dict[str, Any]:
    """BLEU on the messages by their match's score. The training pairs are the memory."""
    train, (sources, references) = (
        read_texts([data / f"messages/{s}.en", data / f"messages/{s}.fr"])
        for s in ("train", "test")
    )
    memory = Memory(zip(*train, strict=True))
    found = [memory.nearest(source, 0) for source in sources]
    pairs = list(zip(found, sources, strict=True))
    outputs = {
        "copying the match": [match.target if match else "" for match in found],
        "the repair": [memory.repaired(m, source).text if m else "" for m, source in pairs],
    }
    outputs["without the memory"] = plain.translate(sources)
    with_memory = systems.with_resources(plain, memory=memory).with_options(**options)
    outputs["with it"] = with_memory.translate(sources)
    if with_memory.options.also_afresh:
        outputs["only editing"] = with_memory.with_options(also_afresh=False).translate(sources)
    rows: dict[str, Any] = {name: {} for name in ("lines", *outputs)}
    for band, (low, high) in _BANDS.items():
        chosen = [low <= (match.score if match else 0) < high for match in found]
        rows["lines"][band] = sum(chosen)
        for name, lines in outputs.items():
            sides = (list(itertools.compress(side, chosen)) for side in (lines, references))
            rows[name][band] = bleu(*sides)
    return rows


def _by_iteration(model: Translator) -> dict[str, Translator]:
    if model.kind != "levenshtein":
        return {"first pass": model}
    own = model.generator
    first_pass = Assembly(own.backend, own.options, own.boundaries, None, own.tables).first_pass()
    plain = model.plain.with_options()
    plain.generator = first_pass
    found = {"first pass": Translator(plain)}
    return found | {f"--max-iter {n}": model.with_options(max_iter=n) for n in _MAX_ITERS}


def iterations(data: Path, model: Translator) -> dict[str, Any]:
    """On each test set, the first pass's BLEU and that after editing. Time is on Europarl."""
    model = model.with_options(verify="never")
    timed = {name: systems.ours(translator) for name, translator in _by_iteration(model).items()}
    taken = times(timed, spread(_europarl(data, "test")[0], 50), 1, 3)
    rows: dict[str, Any] = {name: {"ms": round(median(taken[name]), 1)} for name in timed}
    note("the timings are done, and the scores need no idle machine")
    for test, pattern in TESTS.items():
        sources, references = read_texts([data / pattern.format(side) for side in ("en", "fr")])
        for name, translator in _by_iteration(model.remembering()).items():
            rows[name][test] = bleu(translator.translate(sources), references)
    return rows


def with_an_error(line: str, kind: str, words: Sequence[str], rng: random.Random) -> str:
    own = line.split()
    place = rng.randrange(len(own))
    other = rng.choice([word for word in rng.sample(words, 20) if word != own[place]])
    own[place : place + 1] = {"dropped": [], "doubled": [own[place]] * 2, "replaced": [other]}[kind]
    return " ".join(own)


def restored(editor: Translator, sources: list[str], references: list[str]) -> dict[str, float]:
    """The per cent of references that come out exactly, with no error and with each kind."""
    rng = random.Random(1)
    words = " ".join(references).split()
    row = {}
    for kind in ("untouched", *ERRORS):
        given = [
            r if kind not in ERRORS else with_an_error(r, kind, words, rng) for r in references
        ]
        same = map(str.__eq__, editor.translate(sources, given), references)
        row[kind] = round(100 * sum(same) / len(references), 1)
    return row | {"any error": round(sum(row[kind] for kind in ERRORS) / len(ERRORS), 1)}


def toy(corpus: Path, editor: Translator) -> dict[str, float]:
    """`restored` for 100 toy lines, and how many are right with the training pairs as a memory."""
    train, test = (read_texts([corpus / f"{s}.en", corpus / f"{s}.de"]) for s in ("train", "test"))
    sources, references = (side[:100] for side in test)
    memory = Memory(zip(*train, strict=True))
    found = [memory.nearest(source, 0) for source in sources]
    pairs = [(match, source) for match, source in zip(found, sources, strict=True) if match]
    editing = systems.with_resources(editor, memory=memory).with_options(memory_threshold=0)
    outputs = {
        "the repair alone": [memory.repaired(*pair).text for pair in pairs],
        "a near match": editing.translate(sources),
        "one without the repair": editor.translate(sources, [match.target for match, _ in pairs]),
    }
    right = {name: sum(map(str.__eq__, lines, references)) for name, lines in outputs.items()}
    return restored(editor, sources, references) | right


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.editing", description=__doc__)
    parser.add_argument("data", type=Path, help="what NATLEV_DATA names, or for toy that corpus")
    parser.add_argument("part", choices=_PARTS)
    parser.add_argument("model", type=Path)
    add_decoding_flags(parser, "as chosen on valid for this use")
    args = parser.parse_args()
    options = {name: value for name in OPTIONS if (value := getattr(args, name)) is not None}

    def editor() -> Translator:
        return Translator.load(args.model, **options)

    parts = {
        "iterations": lambda: iterations(args.data, editor()),
        "matches": lambda: matches(args.data, Translator.load(args.model, verify="never"), options),
        "planted": lambda: restored(editor(), *_europarl(args.data, "test")),
        "toy": lambda: toy(args.data, editor()),
    }
    print(json.dumps(parts[args.part](), indent=1))


if __name__ == "__main__":
    main()
