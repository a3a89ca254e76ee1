"""Translation with the fertility NAT."""

from typing import Any

from fairseq.tasks import register_task

from ..store.fertilities import Fertilities
from ..store.folder import Folder
from .base import NatlevTask
from .config import TaskConfig


@register_task("natlev_fertility", dataclass=TaskConfig)
class FertilityTask(NatlevTask):
    kind = "fertility"
    unsupported = (*NatlevTask.unsupported, "draft_lang", "truncate_source")

    def extra_sides(self, folder: Folder, split: str, pairs: Any) -> dict[str, Any]:
        model = self.model_in_training
        if model is None or model.cfg.uniform_copy:
            return {}
        return {"fertilities": Fertilities(folder, split, pairs.src_sizes - 1, pairs.tgt_sizes - 1)}
