"""What a task tells our extensions about its training targets."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from fairseq import utils
from numpy.typing import NDArray

from ..backends.torch import TorchBackend
from ..batches import Sentences
from ..corpus.tables import cached_tables
from ..evidence import Evidence, gather_evidence
from ..formats.data_folder import FIRST_PASS_LANG
from ..formats.tables import Tables
from ..generators import Request, WordBoundaries
from ..generators.assembly import Assembly
from ..modules.network import Encoded
from ..options import GeneratorOptions
from ..symbols import BLANK

if TYPE_CHECKING:
    from .base import NatlevTask

_SAMPLED_SENTENCES = 5000
# Autocast rounds the output layer again for each block of rows.
_ROWS_IN_TRAINING = 1024


class TrainingTargets:
    """The models' `TrainingText`. Each part is read only if an extension asks for it."""

    def __init__(self, task: "NatlevTask") -> None:
        self._task = task

    @cached_property
    def boundaries(self) -> WordBoundaries:
        folder = self._task.folder()
        return WordBoundaries.of(folder.joiners[1], folder.symbols[1])

    @cached_property
    def words(self) -> Sentences:
        targets = self._task.data().read(self._task.cfg.train_subset or "train")[1]
        sentences = targets.block(0, _SAMPLED_SENTENCES).sentences()
        return [word for sentence in sentences for word in self.boundaries.words(sentence)]

    @cached_property
    def seen_tokens(self) -> NDArray[np.bool_]:
        cfg = self._task.cfg
        seen = np.zeros(self._task.vocabularies.target_size, bool)
        for epoch in range(1, 1 + len(utils.split_paths(cfg.data))):
            data = self._task.data(epoch)
            for split in {cfg.train_subset, *data.training_splits()} & {*data.splits()}:
                for block in data.read(split)[1].blocks(10_000):
                    seen[block.tokens] = True
        seen[BLANK] = True
        return seen

    @cached_property
    def tables(self) -> Tables:
        return cached_tables(self._task.data())

    def first_pass(self, network: Any, sources: Sentences) -> Sentences:
        # An untrained head asks for dozens of copies of each token, so the length has a limit.
        options = GeneratorOptions(max_len_a=5, max_len_b=5, first_pass_penalty=1)
        boundaries = WordBoundaries(network.target_size, lambda token: 0)
        tables = Tables()
        if network.cfg.rollin_search:
            options = replace(options, search=True, length_bonus=1)
            boundaries = self.boundaries
            tables = self.tables
        generator = Assembly(TorchBackend(network), options, boundaries, None, tables).first_pass()
        return [ranked[0].tokens for ranked in generator.generate(list(map(Request, sources)))]

    @property
    def drafts_are_first_passes(self) -> bool:
        return self._task.cfg.draft_lang == FIRST_PASS_LANG

    def read(
        self,
        network: Any,
        encoded: Encoded,
        rows: list[int],
        sequences: Sentences,
        are_own: list[bool],
    ) -> Evidence:
        """A one-pass editor's reader, as in decoding."""
        backend = TorchBackend(network)
        backend.rows_at_once = max(backend.rows_at_once, _ROWS_IN_TRAINING)
        reading = backend.reader_pass(encoded, rows, sequences)
        return gather_evidence(reading, sequences, are_own, self.boundaries.flags)

    def __deepcopy__(self, memo: Any) -> "TrainingTargets":
        return self
