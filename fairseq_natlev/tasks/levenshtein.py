"""Translation and post-editing with the Levenshtein Transformer."""

from typing import Any

from fairseq.data import data_utils
from fairseq.tasks import register_task

from ..errors import NatlevError
from ..formats.data_folder import MEMORY_LANG, DataFolder
from .base import NatlevTask
from .config import TaskConfig


@register_task("natlev_levenshtein", dataclass=TaskConfig)
class LevenshteinTask(NatlevTask):
    kind = "levenshtein"

    def extra_sides(self, folder: DataFolder, split: str, pairs: Any) -> dict[str, Any]:
        sides, language = super().extra_sides(folder, split, pairs), self.cfg.draft_lang
        if language is None and folder.manifest.draft_lang == MEMORY_LANG:
            language = MEMORY_LANG if self.model_in_training else None
        if language is None:
            return sides
        if not folder.has(split, language):
            advice = "make them with `natlev prepare --draft-lang`"
            raise NatlevError(
                f"--draft-lang {language}: {folder.path} has none for {split}; {advice}"
            )
        if len(folder.read(split, folder.source_lang, language)[0]) != len(pairs):
            raise NatlevError(f"--draft-lang cannot be used with the numbered parts of {split}")
        prefix = str(folder.prefix(split, language))
        return sides | {"drafts": data_utils.load_indexed_dataset(prefix, self.tgt_dict)}
