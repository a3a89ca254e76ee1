"""How numbers and other spans come through a model that reads raw Europarl text."""

import argparse
import json
import random
import re
from pathlib import Path
from typing import Any

from sacrebleu import corpus_bleu

from fairseq_natlev import Translator
from fairseq_natlev.text.reader import read_texts

SPANS = {
    "number": ["2048", "4817", "31337", "90210"],
    "URL": ["https://example.org/help?id=7", "www.example.com/a_b"],
    "e-mail": ["team@example.org", "a.b-c@mail.example.fr"],
    "tag": ["<br/>", '<img src="a b.png">'],
    "entity": ["&nbsp;", "&#8212;"],
    "format string": ["%1$s", "%d", "{name}", "${HOME}", "{n, plural, one {# a} other {# b}}"],
    "emoji": ["\U0001f600", "\U0001f469\u200d\U0001f4bb", "\U0001f1eb\U0001f1f7"],
}


def digits(line: str) -> list[str]:
    return sorted(re.findall("[0-9]", line))


def measure(
    translator: Translator, sources: list[str], references: list[str], count: int
) -> dict[str, Any]:
    rng, intact = random.Random(1), {}
    for kind, spans in (SPANS | {"pair of tags": list[str]()}).items():
        lines, planted = [], []
        for words in map(str.split, rng.sample(sources, count)):
            place = rng.randrange(len(words))
            planted.append([rng.choice(spans)] if spans else ["<b>", "</b>"])
            words[place] = f"{planted[-1][0]} {words[place]}" if spans else f"<b>{words[place]}</b>"
            lines.append(" ".join(words))
        kept = (
            re.findall("|".join(map(re.escape, own)), text) == own
            for own, text in zip(planted, translator.translate(lines), strict=True)
        )
        intact[kind] = round(100 * sum(kept) / count, 1)
    found = translator.translate(sources)
    numbered = [digits(s) == digits(t) for s, t in zip(sources, found, strict=True) if digits(s)]
    return {
        "intact_per_cent": intact,
        "lines_with_just_the_sources_digits": f"{sum(numbered)} of {len(numbered)}",
        "bleu": round(corpus_bleu(found, [references]).score, 2),
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.protection", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that NATLEV_DATA names")
    parser.add_argument("model", type=Path)
    parser.add_argument("--lines", type=int, default=100, help="for each kind of span")
    args = parser.parse_args()
    sources, references = read_texts([args.data / f"europarl/test.{s}.gz" for s in ("en", "fr")])
    results = {
        name: measure(Translator.load(args.model, protect=on), sources, references, args.lines)
        for name, on in (("with", True), ("without", False))
    }
    print(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
