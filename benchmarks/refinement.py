"""What a post-editor does to weak drafts, good drafts and terms on Multi30k."""

import argparse
import json
import random
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import mean
from typing import Any

from sacrebleu.metrics import BLEU, TER

from fairseq_natlev import Translator

PENALTIES = (0, 1, 2)
_BLEU = BLEU(tokenize="none", force=True)


def _lines(path: Path) -> list[str]:
    return path.read_text("utf-8").splitlines()


def _scores(text: Sequence[str], references: Sequence[str]) -> dict[str, float]:
    metrics = {"bleu": _BLEU, "ter": TER()}
    return {name: round(m.corpus_score(text, [references]).score, 2) for name, m in metrics.items()}


def _draw_terms(references: Iterable[str]) -> list[list[str]]:
    """One or two words of each reference, in its order."""
    rng, terms = random.Random(1), []
    for reference in references:
        words = [word for word in reference.split() if word.isalpha()]
        places = rng.sample(range(len(words)), min(len(words), rng.choice((1, 2))))
        terms.append([words[place] for place in sorted(places)])
    return terms


def _holds_in_order(text: str, terms: Sequence[str]) -> bool:
    words = iter(text.split())
    return all(term in words for term in terms)


def measure(
    data: Path, model: Path, drafts: str | None, keep_biases: Sequence[int], with_terms: bool
) -> dict[str, Any]:
    """Chooses the keep bias and the penalty on valid, and then scores test once."""

    def task(split: str) -> tuple[list[str], dict[str, Any]]:
        sources, references = (_lines(data / f"multi30k/tok/{split}.{s}") for s in ("en", "de"))
        return references, {
            "sentences": sources,
            "drafts": _lines(data / f"stock/output/{drafts}.{split}.de") if drafts else None,
            "terms": _draw_terms(references) if with_terms else None,
        }

    def valid_bleu(options: dict[str, Any]) -> float:
        references, inputs = task("valid")
        text = Translator.load(model, **options).translate(**inputs)
        return float(_BLEU.corpus_score(text, [references]).score)

    grid: list[dict[str, Any]] = [
        {"keep_bias": bias, "eos_penalty": penalty} for bias in keep_biases for penalty in PENALTIES
    ]
    options = max(grid, key=valid_bleu)
    references, inputs = task("test")
    results = Translator.load(model, **options).translate_detailed(**inputs, steps=False)
    text = [result.text for result in results]
    row = options | _scores(text, references)
    row["iterations"] = round(mean(result.iterations for result in results), 2)
    if drafts:
        row["before"] = _scores(inputs["drafts"], references)
    if with_terms:
        row["all_terms_included"] = mean(map(_holds_in_order, text, inputs["terms"]))
    return row


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.refinement", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that NATLEV_DATA names")
    parser.add_argument("model", type=Path, help="an exported Levenshtein model")
    args = parser.parse_args()
    rows = {
        "from nothing": measure(args.data, args.model, None, (0, 1), False),
        "from terms": measure(args.data, args.model, None, (0, 1), True),
        "from the stock NAT": measure(args.data, args.model, "nat", (0, 1), False),
        "from the teacher": measure(args.data, args.model, "teacher", (0, 1, 2, 4), False),
    }
    print(json.dumps({"rows": rows, "signature": str(_BLEU.get_signature())}, indent=1))


if __name__ == "__main__":
    main()
