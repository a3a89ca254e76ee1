"""`natlev score`: compares any systems' translations, through sacrebleu."""

import json
from typing import Any

from ..messages import NatlevError
from ..text.reader import read_texts
from ..text.tables import FORMATS, Table, table_of
from .arguments import Arguments, Parser, add_shared

_NAMES = {"bleu": "BLEU", "chrf": "chrF", "ter": "TER"}


def add_score(parser: Parser) -> None:
    """give BLEU, chrF and TER for files of translations, and test each against the first"""
    parser.set_defaults(run=_score)
    add = parser.add_argument
    add("hypotheses", nargs="+", metavar="HYPOTHESES", help="a file for each system")
    add("--references", action="append", required=True, metavar="FILE", help="can be repeated")
    add("-t", "--target-lang", default="", help="zh, ja and ko have tokenisers of their own")
    add("--tokenized", action="store_true", help="the files are tokenised, so BLEU adds nothing")
    add("--format", choices=[*FORMATS, "json"], default="text", help="default: text")
    add_shared(parser, "--lowercase", "--encoding")


def _score(args: Arguments) -> None:
    from sacrebleu.metrics import BLEU, CHRF, TER

    from ..text.metrics import bleu_tokenizer, length_bands, paired_bootstrap

    texts = read_texts([*args.references, *args.hypotheses], args.encoding)
    references, outputs = texts[: len(args.references)], texts[len(args.references) :]
    if not any(references[0]):
        raise NatlevError(f"{args.references[0]}: holds no text")
    tokenize = bleu_tokenizer(args.target_lang or "en", not args.tokenized)
    bleu = BLEU(args.lowercase, force=True, tokenize=tokenize, references=references)
    is_asian = tokenize not in ("13a", "none")
    metrics: dict[str, Any] = {
        "bleu": bleu,
        "chrf": CHRF(lowercase=args.lowercase, references=references),
        "ter": TER(normalized=is_asian, asian_support=is_asian, references=references),
    }
    rows = paired_bootstrap(outputs, metrics)
    signatures = {name: str(metric.get_signature()) for name, metric in metrics.items()}
    bands = length_bands([len(bleu.tokenizer(line).split()) for line in references[0]])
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
    for table in (_scores(rows), _by_length(rows, sizes)):
        print(FORMATS[args.format](table))
    mark = {"text": "", "markdown": "    ", "latex": "% "}[args.format]
    print(f"{mark}± is the 95% interval, and p is against the first system, by paired bootstrap.")
    for name, signature in signatures.items():
        print(f"{mark}{_NAMES[name]}: {signature}")


def _scores(rows: list[dict[str, Any]]) -> Table:
    headings, cells = {"system": "System"}, [dict(row) for row in rows]
    for key, name in _NAMES.items():
        headings |= {key: name, f"{key}_p": "p"}
        for row in cells:
            row[key] = f"{row[key]:.2f} ± {row[f'{key}_interval']:.2f}"
    return table_of(headings, cells)


def _by_length(rows: list[dict[str, Any]], sizes: dict[str, int]) -> Table:
    headings = {"system": "BLEU by the reference's tokens"} | {band: band for band in sizes}
    bands = [row | row["bleu_by_length"] for row in rows]
    return table_of(headings, [*bands, {"system": "(lines)", **sizes}])
