"""What becomes of each field of fairseq's generation configuration. docs/flags.md mirrors it."""

import argparse
from dataclasses import fields
from typing import Any

from fairseq.dataclass.configs import GenerationConfig

from ..errors import NatlevError, flag
from ..options import FROM_FAIRSEQ, DecodingOptions

# Read by the task or by fairseq's commands, not by the search.
HANDLED_ELSEWHERE = {
    "constraints",
    "iter_decode_with_external_reranker",
    "prefix_size",
    "print_step",
    "retain_iter_history",
}
CANNOT_MATTER = {
    "no_beamable_mm": "switches off a trick of beam search, which does not run",
    "no_early_stop": "fairseq itself no longer reads it",
    "no_seed_provided": "fairseq sets it from --seed; it is no choice of the user's",
}
_BEAM_ADVICE = "use --iter-decode-with-beam or --fertility-decoding npd"
_ADVICE = {
    "beam": _BEAM_ADVICE,
    "sampling": _BEAM_ADVICE,
    "lenpen": "use --iter-decode-eos-penalty",
    "min_len": "use --iter-decode-eos-penalty",
    "sacrebleu": "use --scoring sacrebleu",
}
_TASK_OPTIONS = ("keep_bias", "soft_terms", "npd_samples", "collapse_repeats", "seed")


def refuse_wide_beam(parser: argparse.ArgumentParser) -> None:
    """Only the parser can tell `--beam 5` from the default."""
    if parser.get_default("beam") is None:
        return
    parser.set_defaults(beam=1)

    def one(text: str) -> int:
        if text != "1":
            raise argparse.ArgumentTypeError(f"these models have no beam search; {_BEAM_ADVICE}")
        return 1

    next(action for action in parser._actions if action.dest == "beam").type = one


def decoding_options(generation: Any, task: Any, kind: str) -> DecodingOptions:
    """Raises for every field that is set and would have no effect."""
    values = {name: getattr(task, name) for name in _TASK_OPTIONS}
    values["fertility_decoding"] = str(task.fertility_decoding)
    for option in fields(GenerationConfig):
        name, value = option.name, getattr(generation, option.name, option.default)
        if name in FROM_FAIRSEQ:
            values[FROM_FAIRSEQ[name]] = value
        elif name == "_name" or name in CANNOT_MATTER or value == option.default:
            continue
        elif name in ("constraints", "prefix_size") and kind != "levenshtein":
            raise NatlevError(f"{flag(name)} needs a Levenshtein model")
        elif name == "constraints" and str(value) != "ordered":
            raise NatlevError(f"--constraints {value} is not supported: terms keep their order")
        elif name not in HANDLED_ELSEWHERE and (name, value) != ("beam", 1):
            advice = f"; {_ADVICE[name]}" if name in _ADVICE else ""
            raise NatlevError(f"{flag(name)} is not supported by natlev_{kind}{advice}")
    if task.soft_terms and kind == "levenshtein" and not getattr(generation, "constraints", None):
        raise NatlevError("--soft-terms needs --constraints")
    return DecodingOptions(**values)
