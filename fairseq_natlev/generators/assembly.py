"""From the options to a generator's parts. What is switched off is not built."""

from dataclasses import dataclass, replace

from ..backends.base import Backend, Scorer
from ..formats.tables import Tables
from ..options import GeneratorOptions
from ..symbols import FIRST_WORD
from .base import BestTokens, Generator, length_limits
from .boundaries import WordBoundaries
from .extensions import ctc, first_guess, lengths
from .extensions.drafts import MarkedStart
from .extensions.ngram_search import PIECES_PER_POSITION, NgramSearch, PlaceholderSearch, SlotSearch
from .extensions.one_pass import OnePassHeads
from .extensions.shortlist import ShortlistedWords
from .extensions.terms import Terms
from .fertility import (
    AllWords,
    Fertilities,
    FertilityGenerator,
    LikeliestTokens,
    SlotScorer,
    SlotWriter,
)
from .levenshtein import (
    Counter,
    Filler,
    GivenSequences,
    Heads,
    LevenshteinGenerator,
    LikeliestFills,
    Parts,
    Start,
    likeliest_counts,
)


@dataclass
class Assembly:
    backend: Backend
    options: GeneratorOptions
    boundaries: WordBoundaries
    teacher: Scorer | None
    tables: Tables
    only_drafts: bool = False
    """Whether a teacher will replace all that a fertility model writes."""

    def build(self, kind: type[Generator]) -> Generator:
        """A plugin's subclass of a paper's generator gets the same parts as that one."""
        common = self.backend, self.options, self.boundaries, self.teacher, self.tables
        if issubclass(kind, FertilityGenerator):
            return kind(*common, self._fertilities(), self._slot_writer())
        if issubclass(kind, LevenshteinGenerator):
            return kind(*common, Parts(self._start(), self._counter(), self._filler()))
        return kind(*common)

    def first_pass(self) -> Generator:
        """That of a LevT with `--fertility-start`."""
        penalty = self.options.first_pass_penalty
        options = replace(self.options, eos_penalty=penalty, collapse_repeats=True, candidates=1)
        return replace(self, options=options, teacher=None, only_drafts=False).build(
            FertilityGenerator
        )

    def _best_tokens(self, unknown_penalty: float) -> BestTokens:
        words = self.backend.info.target_size - FIRST_WORD
        count = min(PIECES_PER_POSITION, words) if self.options.search else 1
        return BestTokens(self.backend, self.boundaries, unknown_penalty, count)

    def _fertilities(self) -> Fertilities:
        spare = self.backend.info.spare_slots
        if spare and self.backend.info.uniform_copy:
            return lengths.FixedMultiple(self.options, spare)
        if spare:
            return ctc.SpareSlots(self.options, spare)
        if self.options.candidates > 1:
            return lengths.LengthBeam(self.options)
        return Fertilities(self.options)

    def _slot_writer(self) -> SlotWriter:
        options = self.options
        has_blanks = bool(self.backend.info.spare_slots)
        # <unk> serves as the blank.
        best = self._best_tokens(options.eos_penalty if has_blanks else options.unkpen)
        score: SlotScorer = AllWords(best)
        if options.shortlist:
            # Scoring every word takes 40 MB, which a mere draft is not worth.
            score = ShortlistedWords(best, self.tables, widens=not self.only_drafts)
        write: SlotWriter = LikeliestTokens(score)
        if options.search:
            search = NgramSearch(self.tables, options)
            write = ctc.NeverEmpty(SlotSearch(score, search, has_blanks), self.backend)
        elif has_blanks:
            write = ctc.NeverEmpty(ctc.DroppingBlanks(write), self.backend)
        elif options.collapse_repeats:
            write = ctc.MergingRepeats(write, self.boundaries)
        return ctc.ScoringUnusedSlots(write, options.eos_penalty) if has_blanks else write

    def _start(self) -> Start:
        options = self.options
        model = self.backend.info
        _, limit = length_limits(self.backend, self.teacher)
        heads = Heads(self.backend)
        if model.edits_in_one_pass:
            heads = OnePassHeads(self.backend, self.boundaries)
        terms = Terms(heads, self.boundaries, options.soft_terms)
        start: Start = GivenSequences(options, limit)
        start = MarkedStart(start, terms.add, self.boundaries, model, limit)
        if model.has_fertility_pass and not options.from_nothing:
            start = first_guess.FirstPassStart(start, self.first_pass(), limit)
        if options.candidates > 1:
            start = first_guess.CandidateStart(start, options.candidates, self.boundaries)
        return start

    def _counter(self) -> Counter:
        count: Counter = likeliest_counts
        if self.options.candidates > 1:
            count = first_guess.CandidateCounts(count)
        if self.options.first_length_scale != 1:
            count = first_guess.ScaledFirstLength(count, self.options.first_length_scale)
        return count

    def _filler(self) -> Filler:
        best = self._best_tokens(self.options.unkpen)
        if self.options.search:
            return PlaceholderSearch(best, NgramSearch(self.tables, self.options))
        return LikeliestFills(best)
