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
# The decoding options that are task flags.
TASK_OPTIONS = tuple(
    option.name
    for option in fields(DecodingOptions)
    if not (option.metadata["fairseq"] or option.metadata["exported"] or option.name == "seed")
)


def _unsupported(name: str) -> str:
    advice = f"; {_ADVICE[name]}" if name in _ADVICE else ""
    return f"{flag(name)} is not supported by these models{advice}"


class _Refuse(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, value: Any, option: str | None = None) -> None:
        if (self.dest, value) != ("beam", "1"):
            raise NatlevError(_unsupported(self.dest))


def refuse_while_parsing(parser: argparse.ArgumentParser) -> None:
    """Later, `--beam 5` looks like the default, and fairseq has tripped over the others."""
    if parser.get_default("beam") is None:  # not a decoding command
        return
    parser.set_defaults(beam=1)
    for name in ("beam", "sampling", "replace_unk", "lm_path"):
        nargs = parser._option_string_actions[flag(name)].nargs
        parser._option_string_actions[flag(name)] = _Refuse([flag(name)], name, nargs)


def decoding_options(generation: Any, task: Any, kind: str) -> DecodingOptions:
    """Raises for every field that is set and would have no effect."""
    values = {name: getattr(task, name) for name in (*TASK_OPTIONS, "seed")}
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
            raise NatlevError(_unsupported(name))
    if task.soft_terms and kind == "levenshtein" and not getattr(generation, "constraints", None):
        raise NatlevError("--soft-terms needs --constraints")
    return DecodingOptions(**values)
