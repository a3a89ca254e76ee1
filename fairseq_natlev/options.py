"""Decoding options, the same for fairseq's commands, `natlev translate` and `Translator`."""

import math
from dataclasses import dataclass, field, fields
from typing import Any

from .errors import NatlevError, flag

FERTILITY_DECODINGS = ("argmax", "average", "npd")
MAX_NPD_SAMPLES = 10_000
MAX_CANDIDATES = 64


def _option(default: Any, help: str, only: str | None = None, fairseq: str | None = None) -> Any:
    """`only` names the one model that it applies to, `fairseq` its field in fairseq's config."""
    return field(default=default, metadata={"help": help, "only": only, "fairseq": fairseq})


@dataclass(frozen=True)
class DecodingOptions:
    max_iter: int = _option(10, "refinements after the first pass", None, "iter_decode_max_iter")
    force_max_iter: bool = _option(
        False, "never stop before the last iteration", None, "iter_decode_force_max_iter"
    )
    eos_penalty: float = _option(
        0.0,
        "subtracted from the logit of inserting nothing, or of fertility 0; lengthens the output",
        fairseq="iter_decode_eos_penalty",
    )
    candidates: int = _option(
        1, "refine this many first guesses", "levenshtein", "iter_decode_with_beam"
    )
    nbest: int = _option(1, "ranked candidates to return", fairseq="nbest")
    max_len_a: float = _option(0.0, "the length limit is a * source + b", fairseq="max_len_a")
    max_len_b: int = _option(200, "the length limit is a * source + b", fairseq="max_len_b")
    unkpen: float = _option(0.0, "subtracted from the logit of <unk>", fairseq="unkpen")
    temperature: float = _option(1.0, "of NPD's samples", "fertility", "temperature")
    keep_bias: float = _option(
        0.0, "above 0 edits more cautiously, below 0 more boldly", "levenshtein"
    )
    first_length_scale: float = _option(
        1.0, "multiplies the length of the first guess from nothing", "levenshtein"
    )
    soft_terms: bool = _option(False, "start from the terms, but allow edits", "levenshtein")
    fertility_decoding: str = _option("argmax", "how to choose fertilities", "fertility")
    npd_samples: int = _option(10, "NPD's candidates, the argmax included", "fertility")
    collapse_repeats: bool = _option(False, "merge equal neighbouring tokens", "fertility")
    int8: bool = _option(False, "8-bit projections on a CPU: faster, and not quite the same text")
    seed: int = _option(1, "of NPD's samples")

    def __post_init__(self) -> None:
        ranges = {
            "max_iter": (0, math.inf),
            "candidates": (1, MAX_CANDIDATES),
            "nbest": (1, math.inf),
            "max_len_a": (0, 1e6),
            "max_len_b": (0, math.inf),
            "temperature": (1e-6, 1e6),
            "npd_samples": (1, MAX_NPD_SAMPLES),
            "eos_penalty": (-1e4, 1e4),
            "keep_bias": (-1e4, 1e4),
            "first_length_scale": (0.1, 10),
            "unkpen": (-1e4, math.inf),
            "seed": (0, math.inf),
        }
        for name, (low, high) in ranges.items():
            if not low <= getattr(self, name) <= high:
                allowed = f"at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
                raise NatlevError(f"{spelling(name)} must be {allowed}, not {getattr(self, name)}")
        if self.fertility_decoding not in FERTILITY_DECODINGS:
            raise NatlevError(f"--fertility-decoding must be one of {FERTILITY_DECODINGS}")

    def check_for(self, kind: str) -> None:
        """Refuse what would have no effect on a model of this kind."""
        changed = [
            option for option in fields(self) if getattr(self, option.name) != option.default
        ]
        sampling = self.fertility_decoding == "npd"
        for option in changed:
            if option.metadata["only"] not in (None, kind):
                raise NatlevError(f"{spelling(option.name)} does not apply to a {kind} model")
            if option.name in ("npd_samples", "temperature") and not sampling:
                raise NatlevError(f"{spelling(option.name)} needs --fertility-decoding npd")
        if self.nbest > (self.npd_samples if sampling else self.candidates):
            more = spelling("candidates") if kind == "levenshtein" else "--npd-samples with npd"
            raise NatlevError(f"--nbest {self.nbest} needs as many candidates: raise {more}")

    def length_limit(self, source_words: int, model_limit: int) -> int:
        return min(int(self.max_len_a * source_words + self.max_len_b), model_limit)


# Our name for each field of fairseq's generation configuration that is one of these options.
FROM_FAIRSEQ = {
    option.metadata["fairseq"]: option.name
    for option in fields(DecodingOptions)
    if option.metadata["fairseq"]
}
HELP = {option.name: option.metadata["help"] for option in fields(DecodingOptions)}


def spelling(name: str) -> str:
    """An option's flag, with fairseq's where that differs."""
    others = [flag(theirs) for theirs, ours in FROM_FAIRSEQ.items() if ours == name != theirs]
    return flag(name) + "".join(f" ({other})" for other in others)
