"""What editing does: to a first pass, matches, drafts and planted errors; glossaries and terms."""

import argparse
import itertools
import json
import random
import re
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from rapidfuzz import process
from rapidfuzz.distance import Levenshtein
from sacrebleu import corpus_bleu

from fairseq_natlev import Translator
from fairseq_natlev.corpus.align import train_aligner
from fairseq_natlev.formats.binarized import Block
from fairseq_natlev.generators.assembly import Assembly
from fairseq_natlev.localization.glossary import Glossary
from fairseq_natlev.localization.memory import Memory
from fairseq_natlev.messages import note
from fairseq_natlev.options import OPTIONS
from fairseq_natlev.options.flags import add_decoding_flags
from fairseq_natlev.recipes.timing import spread
from fairseq_natlev.text.metrics import words_of
from fairseq_natlev.text.reader import read_texts

from . import systems
from .decoding import times
from .pretrained import TESTS

_BANDS = {"0.8 or more": (0.8, 2), "0.6 to 0.8": (0.6, 0.8), "0.6 or more": (0.6, 2),
          "0.4 to 0.6": (0.4, 0.6), "under 0.4": (0, 0.4), "all": (0, 2)}  # fmt: skip
_DRAFTS = {"one-pass": "released/one-pass.test.fr", "t5-small": "europarl/t5-small.test.fr.gz"}
_PARTS = ("iterations", "matches", "drafts", "planted", "toy", "glossary", "terms", "lookup")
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


def drafts(data: Path, editor: Translator, name: str) -> dict[str, float]:
    """BLEU on Europarl before and after editing another system's text."""
    (sources, references) = _europarl(data, "test")
    (given,) = read_texts([data / _DRAFTS[name]])
    edited = editor.translate(sources, given)
    return {"before": bleu(given, references), "after": bleu(edited, references)}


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


def rare_terms(
    sources: Sequence[str], targets: Sequence[str]
) -> tuple[dict[str, str], dict[str, set[str]]]:
    """Words seen 5 to 50 times that the aligner links mostly to one word, and all their links."""
    sides = [[words_of(line, raw=True) for line in side] for side in (sources, targets)]
    ids: dict[str, int] = defaultdict(lambda: len(ids) + 4)
    source, target = (
        Block(
            np.array([ids[w] for line in side for w in line], np.int32),
            np.array([*map(len, side)], np.int32),
        )
        for side in sides
    )
    aligner = train_aligner(lambda: [(source, target)], len(sources), 1)
    positions = Block(aligner.link(*source, *target), target.lengths).sentences()
    links: dict[str, Counter[str]] = defaultdict(Counter)
    for ours, theirs, linked in zip(sides[0], sides[1], positions, strict=True):
        for word, position in zip(theirs, linked, strict=True):
            if position >= 0 and len(word) > 3:
                links[ours[position]][word] += 1
    counts = Counter(itertools.chain(*sides[0]))
    terms = {}
    for word, linked_to in links.items():
        best, count = linked_to.most_common(1)[0]
        if 5 <= counts[word] <= 50 and count >= 0.6 * counts[word]:
            terms[word] = best
    return terms, {word: {w for w, n in links[word].items() if n > 1} for word in terms}


def glossary(data: Path, models: Sequence[Path]) -> dict[str, Any]:
    """A second translation is any word that training links to the term, beyond the term itself."""
    train, test = (
        read_texts([data / f"europarl/{s}.{side}.gz" for side in ("en", "fr")])
        for s in ("train", "test")
    )
    (terms, linked) = rare_terms(*train)
    (sources, references) = test
    hits = [[word for word in words_of(line, raw=True) if word in terms] for line in sources]
    spellings = Counter(re.findall(r"\w+", " ".join(train[1]))).most_common()
    usual = {word.lower(): word for word, _ in spellings[::-1]}  # a name keeps its capital
    rows: dict[str, Any] = {"terms": len(terms), "hits": sum(map(len, hits))}
    for model, is_odd in itertools.product(models, (False, True)):
        # Made-up targets, which the model never writes itself, test the replacing.
        chosen = {word: f"zq{word}" if is_odd else target for word, target in terms.items()}
        entries = Glossary((word, usual.get(target, target)) for word, target in chosen.items())
        lines = systems.with_resources(Translator.load(model), glossary=entries).translate(sources)
        present = twice = 0
        for own, line, reference in zip(hits, lines, references, strict=True):
            written, expected = (Counter(words_of(text, raw=True)) for text in (line, reference))
            for word in own:
                present += chosen[word] in written
                others = sum(written[w] for w in linked[word] | {chosen[word]}) - own.count(word)
                twice += others > max(0, sum(expected[w] for w in linked[word]) - own.count(word))
        row = {"present": present / rows["hits"], "twice": twice / rows["hits"]}
        row = {name: round(100 * share, 1) for name, share in row.items()}
        if not is_odd:
            row["bleu_without"] = bleu(Translator.load(model).translate(sources), references)
            row["bleu"] = bleu(lines, references)
        rows[f"{model.name}{', made-up targets' * is_odd}"] = row
    return rows


def lookup(data: Path, pairs: int, queries: int = 50) -> dict[str, Any]:
    """In Europarl's sources and copies of them with a third of their words changed."""
    (lines,) = read_texts([data / "europarl/train.en.gz"])
    rng = random.Random(1)
    words = " ".join(lines[:20_000]).split()

    def changed(line: str) -> str:
        return " ".join(
            rng.choice(words) if rng.random() < 1 / 3 else word for word in line.split()
        )

    sources = [changed(line) for line in itertools.islice(itertools.cycle(lines), pairs)]
    asked = [changed(line) for line in rng.sample(sources, queries // 2)]
    asked += read_texts([data / "europarl/test.en.gz"])[0][: queries // 2]
    index = Memory((source, "x") for source in sources)
    codes = dict[str, str]()

    def spelled(line: str) -> str:
        """A character for each word, which is the form that rapidfuzz scans fastest."""
        return "".join(codes.setdefault(word, chr(0x10000 + len(codes))) for word in line.split())

    choices = list(map(spelled, sources))
    scorer = Levenshtein.normalized_similarity
    started = time.process_time()
    ours = [index.nearest(line, 0.5) for line in asked]
    middle = time.process_time()
    scanned = [
        process.extractOne(spelled(q), choices, scorer=scorer, score_cutoff=0.5) for q in asked
    ]
    seconds = middle - started, time.process_time() - middle
    same = (
        abs((a.score if a else 0) - (b[1] if b else 0)) < 1e-3
        for a, b in zip(ours, scanned, strict=True)
    )
    return {
        "ms": round(1e3 * seconds[0] / queries, 2),
        "scan_ms": round(1e3 * seconds[1] / queries, 1),
        "as_good": sum(same) / queries,
    }


def terms(data: Path, model: Path) -> dict[str, float]:
    """BLEU on Europarl when each reference's longest words are its terms."""
    sources, references = read_texts([data / f"europarl/test.{side}.gz" for side in ("en", "fr")])
    translator = Translator.load(model)
    rows = {}
    lines = [[word.strip(".,;:?!") for word in line.split()] for line in references]
    for count in range(3):
        longest = [
            sorted(set(words), key=lambda word: (-len(word), word))[:count] for words in lines
        ]
        chosen = [sorted(own, key=words.index) for own, words in zip(longest, lines, strict=True)]
        rows[f"{count} terms"] = bleu(translator.translate(sources, terms=chosen), references)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.editing", description=__doc__)
    parser.add_argument("data", type=Path, help="what NATLEV_DATA names, or for toy that corpus")
    parser.add_argument("part", choices=_PARTS)
    parser.add_argument("model", type=Path, nargs="?")
    parser.add_argument("--drafts", choices=_DRAFTS, default="one-pass")
    parser.add_argument("--pairs", type=int, default=1_000_000, help="for lookup")
    add_decoding_flags(parser, "as chosen on valid for this use")
    args = parser.parse_args()
    options = {name: value for name in OPTIONS if (value := getattr(args, name)) is not None}

    def editor() -> Translator:
        return Translator.load(args.model, **options)

    parts = {
        "iterations": lambda: iterations(args.data, editor()),
        "matches": lambda: matches(args.data, Translator.load(args.model, verify="never"), options),
        "drafts": lambda: drafts(args.data, editor(), args.drafts),
        "planted": lambda: restored(editor(), *_europarl(args.data, "test")),
        "toy": lambda: toy(args.data, editor()),
        "glossary": lambda: glossary(args.data, [args.model]),
        "terms": lambda: terms(args.data, args.model),
        "lookup": lambda: lookup(args.data, args.pairs),
    }
    print(json.dumps(parts[args.part](), indent=1))


if __name__ == "__main__":
    main()
