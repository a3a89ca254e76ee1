"""`natlev score`: compares any systems' translations, through sacrebleu."""

import json
import re
from typing import Any

from ..messages import NatlevError
from ..text.languages import UNSPACED
from ..text.reader import read_texts
from ..text.tables import FORMATS, Table, table_of
from .arguments import Arguments, Parser, add_shared

_NAMES = {"bleu": "BLEU", "chrf": "chrF", "ter": "TER"}
_LINES_LOOKED_AT = 200


def add_score(parser: Parser) -> None:
    """give BLEU, chrF and TER for files of translations, and test each against the first"""
    parser.set_defaults(run=_score)
    add = parser.add_argument
    add("hypotheses", nargs="+", metavar="HYPOTHESES", help="a file for each system")
    add("--references", action="append", required=True, metavar="FILE", help="can be repeated")
    add("-t", "--target-lang", default="", help="zh, ja and ko have tokenisers of their own")
    add("--tokenized", action="store_true", help="the files are tokenised, so BLEU adds nothing")
    add("--metrics", nargs="+", choices=_NAMES, default=[*_NAMES], help="default: all")
    add("--format", choices=[*FORMATS, "json"], default="text", help="default: text")
    add_shared(parser, "--ter-case-sensitive", "--lowercase", "--encoding")


def _metrics(args: Arguments, references: list[list[str]]) -> dict[str, Any]:
    from sacrebleu.metrics import CHRF

    from ..text.metrics import bleu_metric, ter_metric

    if args.ter_case_sensitive and ("ter" not in args.metrics or args.lowercase):
        raise NatlevError("--ter-case-sensitive needs ter among --metrics, and no --lowercase")
    language = args.target_lang or "en"
    bleu = bleu_metric(language, not args.tokenized, args.lowercase, references)
    is_asian = bleu.tokenizer_signature not in ("13a", "none")
    if not is_asian and {"bleu", "ter"} & {*args.metrics} and _lacks_spaces(references[0]):
        raise NatlevError(
            f"{args.references[0]}: has no spaces between its words; pass -t zh or -t ja, "
            "or --metrics chrf"
        )
    metrics: dict[str, Any] = {"bleu": bleu}
    if "chrf" in args.metrics:
        metrics["chrf"] = CHRF(lowercase=args.lowercase, references=references)
    if "ter" in args.metrics:
        cased = args.ter_case_sensitive
        metrics["ter"] = ter_metric(language, not args.tokenized, cased, references)
    return metrics


def _lacks_spaces(lines: list[str]) -> bool:
    text = "".join(lines[:_LINES_LOOKED_AT])
    in_long_runs = sum(map(len, re.findall(f"[{UNSPACED}]{{6,}}", text)))
    return 4 * in_long_runs > len(text)


def _check_lengths_for_ter(ter: Any, paths: list[str], texts: list[list[str]]) -> None:
    from ..text.metrics import MOST_WORDS_FOR_TER

    for path, lines in zip(paths, texts, strict=True):
        for number, line in enumerate(lines, 1):
            if len(ter.tokenizer(line).split()) > MOST_WORDS_FOR_TER:
                raise NatlevError(
                    f"{path}, line {number}: TER is too slow beyond {MOST_WORDS_FOR_TER} words; "
                    "pass --metrics bleu chrf"
                )


def _score(args: Arguments) -> None:
    from ..text.metrics import length_bands, paired_bootstrap

    paths = [*args.references, *args.hypotheses]
    texts = read_texts(paths, args.encoding)
    references = texts[: len(args.references)]
    outputs = texts[len(args.references) :]
    if not any(references[0]):
        raise NatlevError(f"{args.references[0]}: holds no text")
    metrics = _metrics(args, references)
    if "ter" in metrics:
        _check_lengths_for_ter(metrics["ter"], paths, texts)
    bleu = metrics["bleu"] if "bleu" in args.metrics else metrics.pop("bleu")
    rows, signatures = paired_bootstrap(outputs, metrics)
    bands = length_bands([len(bleu.tokenizer(line).split()) for line in references[0]])
    bands = bands if "bleu" in metrics else {}
    for row, name, lines in zip(rows, args.hypotheses, outputs, strict=True):
        row |= {"system": name, "bleu_by_length": {}}
        for band, numbers in bands.items():
            found, *wanted = ([side[n] for n in numbers] for side in (lines, *references))
            row["bleu_by_length"][band] = round(bleu.corpus_score(found, wanted).score, 2)
    sizes = {band: len(numbers) for band, numbers in bands.items()}
    if args.format == "json":
        results = {"rows": rows, "lines_by_length": sizes, "signatures": signatures}
        print(json.dumps(results, indent=2))
        return
    print(FORMATS[args.format](_scores(rows)))
    if sizes:
        print(FORMATS[args.format](_by_length(rows, sizes)))
    mark = {"text": "", "markdown": "    ", "latex": "% "}[args.format]
    print(f"{mark}± is the 95% interval, and p is against the first system, by paired bootstrap.")
    for name, signature in signatures.items():
        print(f"{mark}{_NAMES[name]}: {signature}")


def _scores(rows: list[dict[str, Any]]) -> Table:
    headings = {"system": "System"}
    cells = [dict(row) for row in rows]
    for key in filter(rows[0].__contains__, _NAMES):
        headings |= {key: _NAMES[key], f"{key}_p": "p"}
        for row in cells:
            row[key] = f"{row[key]:.2f} ± {row[f'{key}_interval']:.2f}"
    return table_of(headings, cells)


def _by_length(rows: list[dict[str, Any]], sizes: dict[str, int]) -> Table:
    headings = {"system": "BLEU by the reference's tokens"} | {band: band for band in sizes}
    bands = [row | row["bleu_by_length"] for row in rows]
    return table_of(headings, [*bands, {"system": "(lines)", **sizes}])
