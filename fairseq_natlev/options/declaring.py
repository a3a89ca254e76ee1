"""How an option is declared, and what it may need in order to have an effect."""

from collections.abc import Callable, Container, Sequence
from dataclasses import field
from typing import TYPE_CHECKING, Any, NamedTuple

from ..formats.manifests import ModelInfo

if TYPE_CHECKING:
    from . import GeneratorOptions


class Use(NamedTuple):
    """A model, and what it is given to work with."""

    model: ModelInfo
    options: "GeneratorOptions"
    has_ngrams: bool = False
    has_drafts: bool = False
    has_drafter: bool = False
    has_memory: bool = False
    has_known_words: bool = True
    verifies: bool = False
    names_read: Container[str] | None = None
    """See `generators.names_read_by`. None stands for all."""

    @property
    def makes_a_fertility_pass(self) -> bool:
        return self.model.has_fertility_pass and not self.options.from_nothing

    @property
    def is_drafted(self) -> bool:
        return self.has_drafts or self.has_drafter


class Need(NamedTuple):
    """Without it, an option would have no effect."""

    is_met: Callable[[Use], object]
    description: str


NOTHING = Need(lambda use: True, "")
LEVT = Need(lambda use: use.model.kind == "levenshtein", "a Levenshtein model")
FERTILITY = Need(lambda use: use.model.kind == "fertility", "a fertility model")
FIRST_PASS = Need(lambda use: use.model.has_fertility_pass, "a model with --fertility-start")
NPD = Need(lambda use: use.options.fertility_decoding == "npd", "--fertility-decoding npd")
NGRAMS = Need(
    lambda use: use.has_ngrams,
    "n-grams: export the model from its data folder, or with --target-text",
)
SEARCH = Need(lambda use: use.options.search, "--search")
MEMORY = Need(lambda use: use.has_memory, "--memory")
FERTILITIES = Need(
    lambda use: use.model.spare_slots or not use.model.uniform_copy,
    "a model without --uniform-copy, or with --spare-slots",
)
A_CHOICE_OF_SLOTS = Need(
    lambda use: not (use.model.uniform_copy and use.model.spare_slots),
    "a model that predicts its length, which CTC with --uniform-copy does not",
)
LENGTHS = Need(
    lambda use: LEVT.is_met(use) or use.model.uniform_copy,
    "a Levenshtein model, or one with --uniform-copy",
)
UNKNOWNS = Need(
    lambda use: use.model.kind == "levenshtein" or not use.model.spare_slots,
    "a model that can write <unk>, which one with --spare-slots cannot",
)
# Stock's commands for a model of one pass ask for no refinements.
REFINEMENTS = Need(lambda use: LEVT.is_met(use) or use.options.max_iter == 0, LEVT.description)
MAKES_A_FIRST_PASS = Need(
    lambda use: use.makes_a_fertility_pass, "the first pass: no --from-nothing"
)


class Declaration(NamedTuple):
    default: Any
    help: str
    allowed: tuple[Any, ...] = ()
    """A number's lowest and highest value, or the choices for a word."""
    needs: tuple[Need, ...] = ()
    """Checked for stored options too."""
    fairseq: str | None = None
    """Its field in fairseq's generation configuration, if it has one."""
    acts_with: Need = NOTHING
    """Checked only where a caller gives the option, since a model may store it for other uses."""
    tuning: Sequence[Any] | Callable[[Use], Sequence[Any]] = ()
    """The values that tuning tries."""
    tuned_if: Callable[[Use], object] = lambda use: True


def option(default: Any, help: str, *arguments: Any, **keywords: Any) -> Any:
    """A field of the options. The arguments are those of `Declaration`."""
    return field(default=default, metadata={"": Declaration(default, help, *arguments, **keywords)})
