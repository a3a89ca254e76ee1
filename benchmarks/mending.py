"""Whether an editor's edits help: on matches, on drafts and on planted errors."""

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
from fairseq_natlev.localization.memory import Memory
from fairseq_natlev.options import OPTIONS, add_decoding_flags
from fairseq_natlev.text.reader import read_texts

from . import systems
from .decoding import times

_BANDS = {"0.8 or more": (0.8, 2), "0.6 to 0.8": (0.6, 0.8), "0.6 or more": (0.6, 2),
          "0.4 to 0.6": (0.4, 0.6), "under 0.4": (0, 0.4), "all": (0, 2)}  # fmt: skip
_DRAFTS = {"one-pass": "released/one-pass.test.fr", "t5-small": "europarl/t5-small.test.fr.gz"}
ERRORS = ("dropped", "doubled", "replaced")


def bleu(lines: Sequence[str], references: Sequence[str]) -> float:
    return float(round(corpus_bleu(list(lines), [list(references)]).score, 2))


def _with(translator: Translator, **options: Any) -> Translator:
    return translator.with_options(**options)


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
    with_memory = _with(systems.with_resources(plain, memory=memory), **options)
    outputs["with it"] = with_memory.translate(sources)
    if with_memory.options.also_afresh:
        outputs["only editing"] = _with(with_memory, also_afresh=False).translate(sources)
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


def drafts(data: Path, editor: Translator, name: str) -> dict[str, Any]:
    """BLEU on Europarl before editing, after one and two iterations, and at the end."""
    sources, references = _europarl(data, "test")
    given = read_texts([data / _DRAFTS[name]])[0] if name in _DRAFTS else None
    before = given or _first_pass_of(editor).translate(sources)
    edited = [_with(editor, max_iter=n).translate(sources, given) for n in (0, 1, 10)]
    row: dict[str, Any] = {"bleu": [bleu(lines, references) for lines in (before, *edited)]}
    if given is None:
        both = {"edited": systems.ours(editor), "first": systems.ours(_first_pass_of(editor))}
        taken = {name: median(own) for name, own in times(both, sources[::20], 1, 3).items()}
        row["time over its first pass"] = round(taken["edited"] / taken["first"], 2)
    return row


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


def toy(corpus: Path, editor: Translator) -> dict[str, float]:
    """`restored` for 100 toy lines, and how many are right with the training pairs as a memory."""
    train, test = (read_texts([corpus / f"{s}.en", corpus / f"{s}.de"]) for s in ("train", "test"))
    sources, references = (side[:100] for side in test)
    memory = Memory(zip(*train, strict=True))
    found = [memory.nearest(source, 0) for source in sources]
    pairs = [(match, source) for match, source in zip(found, sources, strict=True) if match]
    editing = _with(systems.with_resources(editor, memory=memory), memory_threshold=0)
    outputs = {
        "the repair alone": [memory.repaired(*pair).text for pair in pairs],
        "a near match": editing.translate(sources),
        "one without the repair": editor.translate(sources, [match.target for match, _ in pairs]),
    }
    right = {name: sum(map(str.__eq__, lines, references)) for name, lines in outputs.items()}
    return restored(editor, sources, references) | right


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.mending", description=__doc__)
    parser.add_argument(
        "data", type=Path, help="the folder that NATLEV_DATA names, or the toy corpus"
    )
    parser.add_argument("part", choices=["matches", "drafts", "planted", "toy"])
    parser.add_argument("model", type=Path)
    parser.add_argument("--drafts", choices=["own", *_DRAFTS], default="own")
    add_decoding_flags(parser, "as chosen on valid for this use")
    args = parser.parse_args()
    options = {name: value for name in OPTIONS if (value := getattr(args, name)) is not None}
    loaded = Translator.load(args.model)
    editor = _with(loaded, **options)
    parts = {
        "matches": lambda: matches(args.data, loaded, options),
        "drafts": lambda: drafts(args.data, editor, args.drafts),
        "planted": lambda: restored(editor, *_europarl(args.data, "test")),
        "toy": lambda: toy(args.data, editor),
    }
    print(json.dumps(parts[args.part](), indent=1))


if __name__ == "__main__":
    main()
