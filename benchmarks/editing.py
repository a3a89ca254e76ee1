"""What a glossary, terms and good drafts do to translations. See docs/results.md."""

import argparse
import itertools
import json
import random
import re
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from rapidfuzz import process
from rapidfuzz.distance import Levenshtein

from fairseq_natlev import Translator
from fairseq_natlev.corpus.align import train_aligner
from fairseq_natlev.formats.binarized import Block
from fairseq_natlev.localization.glossary import Glossary
from fairseq_natlev.localization.memory import Memory
from fairseq_natlev.text.metrics import Metrics, word_set, words_of
from fairseq_natlev.text.reader import read_texts

from . import systems
from .mending import bleu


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
    counts, terms = Counter(itertools.chain(*sides[0])), {}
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
    (terms, linked), (sources, references) = rare_terms(*train), test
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
    (lines,), rng = read_texts([data / "europarl/train.en.gz"]), random.Random(1)
    words = " ".join(lines[:20_000]).split()

    def changed(line: str) -> str:
        return " ".join(
            rng.choice(words) if rng.random() < 1 / 3 else word for word in line.split()
        )

    sources = [changed(line) for line in itertools.islice(itertools.cycle(lines), pairs)]
    asked = [changed(line) for line in rng.sample(sources, queries // 2)]
    asked += read_texts([data / "europarl/test.en.gz"])[0][: queries // 2]
    index, codes = Memory((source, "x") for source in sources), dict[str, str]()

    def spelled(line: str) -> str:
        """A character for each word, which is the form that rapidfuzz scans fastest."""
        return "".join(codes.setdefault(word, chr(0x10000 + len(codes))) for word in line.split())

    choices, scorer = list(map(spelled, sources)), Levenshtein.normalized_similarity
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


def drafts(data: Path, model: Path) -> dict[str, Any]:
    """The per cent of lines that a Multi30k editor changes, and garbles, at --keep-bias 1."""
    translator, rows = Translator.load(model, keep_bias=1), {}
    known = word_set(read_texts([data / "multi30k/tok/train.de"])[0], raw=False)
    for name, files in (
        ("references", ("multi30k/tok/test.en", "multi30k/tok/test.de")),
        ("MLQE-PE", ("mlqe-pe/dev.src", "mlqe-pe/dev.mt")),
    ):
        sources, given = (
            [line.lower() for line in side] for side in read_texts([data / f for f in files])
        )
        edited = translator.translate(sources, given)
        changed = sum(old != new for old, new in zip(given, edited, strict=True))
        rows[name] = {
            "changed": round(100 * changed / len(given), 1),
            "garbled": Metrics(sources, given, "de", False, known.__contains__).garbled(edited),
        }
    return rows


def terms(data: Path, model: Path) -> dict[str, float]:
    """BLEU on Europarl when each reference's longest words are its terms."""
    sources, references = read_texts([data / f"europarl/test.{side}.gz" for side in ("en", "fr")])
    translator, rows = Translator.load(model), {}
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
    parser.add_argument("data", type=Path, help="the folder that NATLEV_DATA names")
    parser.add_argument("part", choices=["glossary", "lookup", "drafts", "terms"])
    parser.add_argument("models", type=Path, nargs="*")
    parser.add_argument("--pairs", type=int, default=1_000_000, help="for lookup")
    args = parser.parse_args()
    parts = {
        "glossary": lambda: glossary(args.data, args.models),
        "lookup": lambda: lookup(args.data, args.pairs),
        "drafts": lambda: {str(model.name): drafts(args.data, model) for model in args.models},
        "terms": lambda: {str(model.name): terms(args.data, model) for model in args.models},
    }
    print(json.dumps(parts[args.part](), indent=1))


if __name__ == "__main__":
    main()
