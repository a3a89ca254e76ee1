"""Decoding options, the same for fairseq's commands, `natlev translate` and `Translator`.

An option is declared here alone. Its flags, checks, stored form and tuning follow from that.
"""

import math
import numbers
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, TypeVar

from ..formats.manifests import ModelInfo
from ..messages import NatlevError, flag
from .declaring import (
    A_CHOICE_OF_SLOTS,
    FERTILITIES,
    FERTILITY,
    FIRST_PASS,
    LENGTHS,
    LEVT,
    MAKES_A_FIRST_PASS,
    MEMORY,
    NGRAMS,
    NPD,
    REFINEMENTS,
    SEARCH,
    UNKNOWNS,
    Declaration,
    Need,
    Use,
    option,
)

VERIFIER = "a model that carries its teacher (see `natlev export --teacher`), and no candidates"
_USUAL_LIMIT = 200
_BLANK_PENALTIES = (0, 1, 2, 3, 4, 5, 6)


INSERTION_PENALTIES = (0, 0.5, 1, 1.5, 2, 3)
"""Those that a LevT is tuned over, ours or stock's."""


# The last leaves every draft as it is, so tuning can always do no harm.
_BIASES_FOR_DRAFTS = (0, 0.5, 1, 1.5, 2, 3, 4, 1e4)


def _eos_penalties(use: Use) -> Sequence[float]:
    if use.has_drafts:
        return (-2, -1, -0.5, *INSERTION_PENALTIES)
    if use.model.kind == "levenshtein":
        return INSERTION_PENALTIES
    return _BLANK_PENALTIES if use.model.spare_slots else (0, 0.5, 1, 1.5, 2, 3, 4)


@dataclass(frozen=True)
class GeneratorOptions:
    """Those that act on tokens, so that fairseq's commands have them too."""

    max_iter: int = option(
        10,
        "refinements after the first pass",
        (0, math.inf),
        fairseq="iter_decode_max_iter",
        acts_with=REFINEMENTS,
        tuning=(0, 1, 2, 10),
        tuned_if=lambda use: use.has_drafts,
    )
    force_max_iter: bool = option(
        False,
        "never stop before the last iteration",
        fairseq="iter_decode_force_max_iter",
        acts_with=Need(
            lambda use: REFINEMENTS.is_met(use) and not use.model.edits_in_one_pass,
            "a Levenshtein model that edits in three passes",
        ),
    )
    eos_penalty: float = option(
        0.0,
        "subtracted from the logit of inserting nothing, or of fertility 0; lengthens the output",
        (-1e4, 1e4),
        (FERTILITIES,),
        "iter_decode_eos_penalty",
        tuning=_eos_penalties,
    )
    candidates: int = option(
        1,
        "first guesses of different lengths to choose from",
        (1, 64),
        (LENGTHS, A_CHOICE_OF_SLOTS),
        "iter_decode_with_beam",
    )
    nbest: int = option(1, "ranked candidates to return", (1, math.inf), fairseq="nbest")
    max_len_a: float = option(0.0, "the length limit is a * source + b", (0, 1e6), (), "max_len_a")
    max_len_b: int | None = option(
        None, "the length limit is a * source + b", (0, math.inf), fairseq="max_len_b"
    )
    unkpen: float = option(
        0.0, "subtracted from the logit of <unk>", (-1e4, math.inf), (UNKNOWNS,), "unkpen"
    )
    temperature: float = option(
        1.0, "of NPD's samples", (1e-6, 1e6), (FERTILITY, NPD), "temperature"
    )
    keep_bias: float = option(
        0.0,
        "above 0 edits more cautiously, below 0 more boldly",
        (-1e4, 1e4),
        (LEVT,),
        tuning=lambda use: _BIASES_FOR_DRAFTS if use.has_drafts else (0, 0.5, 1, 2, 4),
        tuned_if=lambda use: use.is_drafted or use.has_memory or use.makes_a_fertility_pass,
    )
    first_length_scale: float = option(
        1.0,
        "multiplies the length of the first guess from nothing",
        (0.1, 10),
        (LEVT,),
        acts_with=Need(lambda use: not use.makes_a_fertility_pass, "--from-nothing"),
        tuning=(1, 1.1, 1.2, 1.3),
        tuned_if=lambda use: not use.is_drafted,
    )
    soft_terms: bool = option(False, "start from the terms, but allow edits", needs=(LEVT,))
    fertility_decoding: str = option(
        "argmax",
        "how to choose fertilities",
        ("argmax", "average", "npd"),
        (FERTILITY, A_CHOICE_OF_SLOTS),
    )
    npd_samples: int = option(
        10, "NPD's candidates, the argmax included", (1, 10_000), (FERTILITY, NPD)
    )
    collapse_repeats: bool = option(
        False,
        "merge equal neighbouring tokens",
        needs=(FERTILITY,),
        acts_with=Need(
            lambda use: not (use.options.search or use.model.spare_slots),
            "--no-search and a model without --spare-slots, which both merge repeats anyway",
        ),
        tuning=(False, True),
        tuned_if=lambda use: not use.model.spare_slots,
    )
    int8: bool = option(False, "8-bit projections on a CPU: faster, and not quite the same text")
    seed: int = option(
        1,
        "of NPD's samples",
        (0, math.inf),
        acts_with=Need(lambda use: NPD.is_met(use) or use.has_drafter, NPD.description),
    )
    from_nothing: bool = option(
        False,
        "start from the empty sequence even if the model has a first pass",
        needs=(LEVT,),
        acts_with=Need(
            lambda use: FIRST_PASS.is_met(use) or use.model.needs_drafts, FIRST_PASS.description
        ),
    )
    first_pass_penalty: float = option(
        1.0,
        "the eos penalty of a --fertility-start model's first pass",
        (-1e4, 1e4),
        (LEVT, FIRST_PASS),
        acts_with=MAKES_A_FIRST_PASS,
        tuning=lambda use: _BLANK_PENALTIES if use.model.spare_slots else (0, 1, 2, 3),
        tuned_if=lambda use: not use.is_drafted,
    )
    search: bool = option(
        False,
        "choose subwords together, with the model's n-grams and word list",
        needs=(NGRAMS,),
        tuning=(False, True),
    )
    search_weight: float = option(
        0.3,
        "of the n-grams in the search",
        (0, 10),
        tuning=(0.1, 0.2, 0.3, 0.45, 0.6),
        acts_with=SEARCH,
    )
    search_beam: int = option(8, "texts that the search pursues", (1, 32), acts_with=SEARCH)
    unknown_word_penalty: float = option(
        5.0,
        "in the search, for a word in neither the word list nor the source",
        (0, 1e4),
        tuning=(3, 5, 8),
        acts_with=SEARCH,
    )
    length_bonus: float = option(
        0.0,
        "in the search, for each subword that is written; lengthens the output",
        (-100, 100),
        acts_with=SEARCH,
        tuning=(0, 0.5, 1, 1.5, 2, 3),
        tuned_if=lambda use: use.makes_a_fertility_pass and use.model.spare_slots,
    )
    shortlist: bool = option(
        False,
        "in a fertility pass, score only the source's likely translations",
        needs=(FIRST_PASS,),
        acts_with=MAKES_A_FIRST_PASS,
    )
    verify: str = option(
        "always",
        "which lines the model's teacher verifies",
        ("never", "doubtful", "always"),
    )
    verify_margin: float = option(
        0.0,
        "the teacher keeps a token whose logit is so near its best; 0 gives its own text",
        (0, 1e4),
        acts_with=Need(lambda use: use.options.verify != "never", "--verify doubtful or always"),
    )
    doubt_below: float = option(
        -1.6,
        "a line with a lower score is doubtful",
        (-1e4, 0),
        acts_with=Need(
            lambda use: (
                use.has_known_words and not (use.verifies and use.options.verify == "always")
            ),
            "a model that was exported from its data folder, and no --verify always",
        ),
    )

    def __post_init__(self) -> None:
        """A value outside its range raises NatlevError."""
        for name, value in vars(self).items():
            allowed = OPTIONS[name].allowed
            kind = type_of(name)
            if kind is str:
                if value not in allowed:
                    raise NatlevError(f"{flag(name)} must be one of {', '.join(allowed)}")
            elif kind is tuple:
                object.__setattr__(self, name, _patterns(name, value))
            elif kind is bool:
                if value not in (True, False):
                    raise NatlevError(f"{name} must be True or False, not {value!r}")
            elif value is not OPTIONS[name].default:
                low, high = allowed or (-math.inf, math.inf)
                if kind is int and not isinstance(value, numbers.Integral):
                    raise NatlevError(f"{spelling(name)} must be a whole number, not {value!r}")
                if not isinstance(value, numbers.Real) or not low <= value <= high:
                    span = f"at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
                    raise NatlevError(f"{spelling(name)} must be {span}, not {value}")

    def check_for(self, model: ModelInfo, has_ngrams: bool) -> None:
        """Raises NatlevError for an option that would have no effect on this model."""
        for name in self.changed():
            for need in OPTIONS[name].needs:
                if not need.is_met(Use(model, self, has_ngrams)):
                    raise NatlevError(f"{spelling(name)} needs {need.description}")
        if self.nbest > (self.npd_samples if self.fertility_decoding == "npd" else self.candidates):
            has_a_beam = LENGTHS.is_met(Use(model, self))
            more = spelling("candidates") if has_a_beam else "--npd-samples with npd"
            raise NatlevError(f"--nbest {self.nbest} needs as many candidates: raise {more}")

    def changed(self) -> dict[str, Any]:
        """The options that differ from their defaults, as a model stores them."""
        return {name: value for name, value in vars(self).items() if value != OPTIONS[name].default}

    def as_flags(self) -> str:
        words = []
        for name, value in self.changed().items():
            values = value if isinstance(value, tuple) else [] if value is True else [value]
            words += [flag(name), *map(str, values)]
        return shlex.join(words)

    def length_limit(self, source_words: int, model_limit: int) -> int:
        """Unless the user sets it, it grows with a long source."""
        if not self.max_len_a and self.max_len_b is None:
            return min(max(_USUAL_LIMIT, 3 * source_words), model_limit)
        constant = _USUAL_LIMIT if self.max_len_b is None else self.max_len_b
        return min(int(self.max_len_a * source_words + constant), model_limit)

    @property
    def ranks_candidates(self) -> bool:
        return self.candidates > 1 or self.fertility_decoding == "npd"


@dataclass(frozen=True)
class DecodingOptions(GeneratorOptions):
    """With localisation's, which act on text. docs/flags.md describes each."""

    edit_subwords: bool = option(
        False,
        "let edits cut the words of a draft model's drafts",
        needs=(LEVT,),
        tuning=(False, True),
        acts_with=Need(lambda use: use.has_drafter, "a draft model"),
    )
    protect: bool = option(
        False, "keep numbers, addresses, tags, format strings and emoji as typed"
    )
    protect_pattern: tuple[str, ...] = option((), "also keep what these regular expressions match")
    split_sentences: bool = option(False, "translate a line's sentences apart")
    memory_threshold: float = option(
        0.5,
        "the least score of a match that is used",
        (0, 1),
        tuning=(0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 1),
        acts_with=MEMORY,
    )
    also_afresh: bool = option(
        False,
        "translate a near match's line afresh too, and keep the better score",
        needs=(LEVT,),
        tuning=(False, True),
        acts_with=MEMORY,
    )


def type_of(name: str) -> type:
    """An option that may be left unset is a whole number."""
    default = OPTIONS[name].default
    return int if default is None else type(default)


def _patterns(name: str, given: Any) -> tuple[str, ...]:
    patterns = tuple(given) if isinstance(given, list | tuple) else (given,)
    for pattern in patterns:
        import regex

        try:
            regex.compile(pattern)
        except (regex.error, TypeError) as error:
            raise NatlevError(f"{flag(name)} {pattern!r}: {error}") from None
    return patterns


OPTIONS: dict[str, Declaration] = {f.name: f.metadata[""] for f in fields(DecodingOptions)}
GENERATOR_OPTIONS = [f.name for f in fields(GeneratorOptions)]
TEXT_OPTIONS = OPTIONS.keys() - GENERATOR_OPTIONS
FOR_A_DRAFTER = {name for name in OPTIONS if FERTILITY in OPTIONS[name].needs}
PLUGIN_OPTIONS: dict[str, type[DecodingOptions]] = {}
"""For each option that a plugin has added, the class that has it."""
Options = TypeVar("Options", bound=DecodingOptions)


def register_options(kind: type[Options]) -> type[Options]:
    """Gives the new fields of a plugin's dataclass their flags, in all commands."""
    for added in fields(kind):
        if added.name not in OPTIONS:
            OPTIONS[added.name] = added.metadata[""]
            PLUGIN_OPTIONS[added.name] = kind
    return kind


def is_read(name: str, use: Use) -> bool:
    return use.names_read is None or name in use.names_read or name in TEXT_OPTIONS


def check_given(names: Collection[str], use: Use) -> None:
    """Raises NatlevError if one of the options that a caller gave has no effect in this use."""
    if "verify" in names and use.options.verify == "always" and not use.verifies:
        raise NatlevError(f"--verify always needs {VERIFIER}")
    for name in sorted(use.options.changed().keys() & names):
        if not OPTIONS[name].acts_with.is_met(use):
            raise NatlevError(f"{spelling(name)} needs {OPTIONS[name].acts_with.description}")
        if not is_read(name, use):
            raise NatlevError(f"{spelling(name)} is not read by this model's generator")


def for_decoding(stored: Mapping[str, Any], given: Mapping[str, Any]) -> DecodingOptions:
    """Like `overriding`. One who says which lines are doubtful wants only those verified."""
    return overriding({"verify": "doubtful", **stored} if "doubt_below" in given else stored, given)


def spelling(name: str) -> str:
    """An option's flag, with fairseq's where that differs."""
    theirs = OPTIONS[name].fairseq or name
    return flag(name) if theirs == name else f"{flag(name)} ({flag(theirs)})"


def overriding(stored: Mapping[str, Any], given: Mapping[str, Any]) -> DecodingOptions:
    """A model's stored options, overridden by the caller's."""
    for name in (stored.keys() | given.keys()) - OPTIONS.keys():
        raise NatlevError(f"unknown option {name}; the options are {', '.join(OPTIONS)}")
    if given.get("fertility_decoding", "npd") != "npd":
        # NPD's stored settings would be refused beside another way of decoding.
        stored = {name: value for name, value in stored.items() if NPD not in OPTIONS[name].needs}
    values = {**stored, **given}
    kind = next(filter(None, map(PLUGIN_OPTIONS.get, values)), DecodingOptions)
    return kind(**values)
