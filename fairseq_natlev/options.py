"""Decoding options, the same for fairseq's commands, `natlev translate` and `Translator`."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from .errors import NatlevError, flag

FERTILITY_DECODINGS = ("argmax", "average", "npd")
MAX_NPD_SAMPLES = 10_000
MAX_CANDIDATES = 64


def _option(
    default: Any,
    help: str,
    only: str | None = None,
    fairseq: str | None = None,
    exported: bool = False,
) -> Any:
    """`only` names the one model that it applies to, `fairseq` its field in fairseq's config.

    `exported` ones need an exported model's text or tables, so fairseq's commands lack them.
    """
    metadata = {"help": help, "only": only, "fairseq": fairseq, "exported": exported}
    return field(default=default, metadata=metadata)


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
    from_nothing: bool = _option(
        False, "start from the empty sequence even if the model has a first pass", "levenshtein"
    )
    first_pass_penalty: float = _option(
        1.0, "the eos penalty of a --fertility-start model's first pass", "levenshtein"
    )
    search: bool = _option(
        False, "choose subwords together, with the model's n-grams and word list", exported=True
    )
    search_weight: float = _option(0.3, "of the n-grams in the search", exported=True)
    unknown_word_penalty: float = _option(
        5.0, "in the search, for a word in neither the word list nor the source", exported=True
    )
    shortlist: bool = _option(
        False, "in a fertility pass, score only the source's likely translations", exported=True
    )
    edit_subwords: bool = _option(
        False, "let edits cut the words of a draft model's drafts", "levenshtein", exported=True
    )
    protect: bool = _option(
        False, "keep numbers, addresses, tags, format strings and emoji as typed", exported=True
    )
    split_sentences: bool = _option(False, "translate a line's sentences apart", exported=True)
    memory_threshold: float = _option(
        0.5, "the least score of a match that becomes the draft", "levenshtein", exported=True
    )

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
            "first_pass_penalty": (-1e4, 1e4),
            "search_weight": (0, 10),
            "unknown_word_penalty": (0, 1e4),
            "memory_threshold": (0, 1),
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

    def changed(self) -> dict[str, Any]:
        """The options that differ from their defaults, as a model stores them."""
        values = ((option, getattr(self, option.name)) for option in fields(self))
        return {option.name: value for option, value in values if value != option.default}

    def length_limit(self, source_words: int, model_limit: int) -> int:
        return min(int(self.max_len_a * source_words + self.max_len_b), model_limit)


# Our name for each field of fairseq's generation configuration that is one of these options.
FROM_FAIRSEQ = {
    option.metadata["fairseq"]: option.name
    for option in fields(DecodingOptions)
    if option.metadata["fairseq"]
}
ONLY = {option.name: option.metadata["only"] for option in fields(DecodingOptions)}
HELP = {option.name: option.metadata["help"] for option in fields(DecodingOptions)}


def spelling(name: str) -> str:
    """An option's flag, with fairseq's where that differs."""
    others = [flag(theirs) for theirs, ours in FROM_FAIRSEQ.items() if ours == name != theirs]
    return flag(name) + "".join(f" ({other})" for other in others)


def overriding(stored: Mapping[str, Any], given: Mapping[str, Any]) -> DecodingOptions:
    """A model's stored options under the caller's. Leaving NPD leaves its settings too."""
    for name in given.keys() - HELP.keys():
        raise NatlevError(f"unknown option {name}; the options are {', '.join(HELP)}")
    if given.get("fertility_decoding", "npd") != "npd":
        stored = {k: v for k, v in stored.items() if k not in ("npd_samples", "temperature")}
    return DecodingOptions(**{**stored, **given})
