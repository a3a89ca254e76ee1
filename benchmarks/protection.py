"""How numbers and other spans come through a model that reads raw Europarl text."""

import argparse
import json
import random
import re
from pathlib import Path
from statistics import correlation, median
from typing import Any

import numpy as np
from sacrebleu import corpus_bleu, sentence_chrf

from fairseq_natlev import Translator
from fairseq_natlev.localization.spans import find_spans
from fairseq_natlev.text.reader import read_texts

from . import systems
from .decoding import times

SPANS = {
    "number": ["2048", "4817", "31337", "90210"],
    "URL": ["https://example.org/help?id=7", "www.example.com/a_b"],
    "e-mail": ["team@example.org", "a.b-c@mail.example.fr"],
    "signed number": ["-12", "\u22124", "< 5", "10\u2076", "+7"],
    "tag": ["<br/>", '<img src="a b.png">', '<img alt="a > b">'],
    "entity": ["&nbsp;", "&#8212;"],
    "format string": ["%1$s", "%d", "{name}", "${HOME}", "{n, plural, one {# a} other {# b}}"],
    "other dialects": ["$1", "%<count>d", "%,d", "5%d", "%USERNAME%", ":name", "%<PRIu64>"],
    "code": ["``print()``", ":func:`open`", "`make install`", "<code>git push</code>"],
    "name": ["--dry-run", "/etc/hosts", "config.yaml", "MAX_SIZE", "getUserName"],
    "emoji": ["\U0001f600", "\U0001f469\u200d\U0001f4bb", "\U0001f1eb\U0001f1f7"],
}
_PAIRS = {
    "pair of tags": [("<b>", "</b>"), ('<a href="/x" title="A > B">', "</a>")],
    "pair of marks": [("**", "**"), ("[", "](https://example.org/a)"), (":ref:`", " <a-b>`")],
}


def digits(line: str) -> list[str]:
    return sorted(re.findall("[0-9]", line))


def _is_intact(spans: list[str], source: str, text: str) -> bool:
    """As often as in the source, and in its order or with the numbers of that order."""
    if {f"%{n}${span[1:]}" for n, span in enumerate(spans, 1)} <= {*re.findall(r"%\d\$\w", text)}:
        return True
    pattern = "|".join(map(re.escape, sorted(spans, key=len, reverse=True)))
    return re.findall(pattern, text) == re.findall(pattern, source)


def score_correlation(translator: Translator, sources: list[str], references: list[str]) -> float:
    """Spearman's, of the score with sentence chrF. With a memory, on the near matches alone."""
    results = zip(translator.translate_detailed(sources, steps=False), references, strict=True)
    pairs = [
        (result.score, sentence_chrf(result.text, [reference]).score)
        for result, reference in results
        if translator.memory is None or (result.match and result.match.score < 1)
    ]
    return round(correlation(*np.array(pairs).argsort(0).argsort(0).T.tolist()), 2)


def changed_drafts(editor: Translator, sources: list[str], references: list[str]) -> int:
    cautious = editor.with_options(keep_bias=100)
    return sum(map(str.__ne__, cautious.translate(sources, references), references))


def added_time(model: Path, sources: list[str]) -> float:
    """In per cent, on lines with nothing to protect."""
    both = {str(on): systems.ours(Translator.load(model, protect=on)) for on in (True, False)}
    lines = [line for line in sources if not find_spans(line)][:200]
    taken = times(both, lines, 1, 7)
    return round(100 * (median(taken["True"]) / median(taken["False"]) - 1), 1)


def measure(
    translator: Translator, sources: list[str], references: list[str], count: int
) -> dict[str, Any]:
    rng = random.Random(1)
    intact = {}
    for kind, choices in (SPANS | _PAIRS | {"two arguments": [("%s", "%d"), ("%d", "%s")]}).items():
        lines = []
        planted = []
        for words in map(str.split, rng.sample(sources, count)):
            place = rng.randrange(len(words))
            choice = rng.choice(choices)
            planted.append([choice] if isinstance(choice, str) else list(choice))
            if kind in _PAIRS:
                words[place] = words[place].join(planted[-1])
            else:
                places = sorted(rng.randrange(len(words)) for _ in planted[-1])
                for at, span in reversed([*zip(places, planted[-1], strict=True)]):
                    words.insert(at, span)
            lines.append(" ".join(words))
        kept = map(_is_intact, planted, lines, translator.translate(lines))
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
    results: dict[str, Any] = {
        name: measure(Translator.load(args.model, protect=on), sources, references, args.lines)
        for name, on in (("with", True), ("without", False))
    }
    translator = Translator.load(args.model)
    results["score_correlation"] = score_correlation(translator, sources, references)
    results["added_time_per_cent"] = added_time(args.model, sources)
    if translator.kind == "levenshtein":
        results["references_changed"] = changed_drafts(translator, sources, references)
    print(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
