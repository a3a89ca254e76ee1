"""Translation and post-editing with the Levenshtein Transformer."""

from functools import cached_property
from typing import Any

from fairseq.data import data_utils
from fairseq.tasks import register_task

from ..corpus.tables import cached_tables
from ..errors import NatlevError
from ..formats.data_folder import MEMORY_LANG, REFERENCES, DataFolder
from ..formats.tables import Tables
from ..generators import WordBoundaries
from ..models.levenshtein import LevenshteinModel
from ..utils.batching import Sentences
from .base import NatlevTask
from .config import TaskConfig

_SAMPLED_SENTENCES = 5000


class TrainingTargets:
    """Each part is read only if roll-in asks for it."""

    def __init__(self, task: NatlevTask) -> None:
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
    def tables(self) -> Tables:
        return cached_tables(self._task.data())

    def __deepcopy__(self, memo: Any) -> "TrainingTargets":
        return self


@register_task("natlev_levenshtein", dataclass=TaskConfig)
class LevenshteinTask(NatlevTask):
    kind = "levenshtein"

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> Any:
        edits_matches = not from_checkpoint and self.cfg.draft_lang == MEMORY_LANG
        if edits_matches and self.data().manifest.has_change_marks:
            cfg.change_marks = True
        model = super().build_model(cfg, from_checkpoint)
        if isinstance(model, LevenshteinModel):
            model.target_text = TrainingTargets(self)
        return model

    def extra_sides(self, folder: DataFolder, split: str, pairs: Any) -> dict[str, Any]:
        sides, language = super().extra_sides(folder, split, pairs), self.cfg.draft_lang
        model = self.model_in_training
        plants_errors = isinstance(model, LevenshteinModel) and model.cfg.rollin_planted
        if plants_errors and folder.has(split, REFERENCES) and folder.training_splits() == [split]:
            sides["references"] = self._side(folder, split, REFERENCES)
        if language is None:
            return sides
        if not folder.has(split, language):
            advice = "make them with `natlev prepare --draft-lang`"
            raise NatlevError(
                f"--draft-lang {language}: {folder.path} has none for {split}; {advice}"
            )
        if len(folder.read(split, folder.source_lang, language)[0]) != len(pairs):
            raise NatlevError(f"--draft-lang cannot be used with the numbered parts of {split}")
        return sides | {"drafts": self._side(folder, split, language)}

    def _side(self, folder: DataFolder, split: str, language: str) -> Any:
        return data_utils.load_indexed_dataset(str(folder.prefix(split, language)), self.tgt_dict)
