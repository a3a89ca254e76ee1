"""Translation with the fertility NAT."""

from fairseq.tasks import register_task

from .base import NatlevTask
from .config import TaskConfig


@register_task("natlev_fertility", dataclass=TaskConfig)
class FertilityTask(NatlevTask):
    kind = "fertility"
    unsupported = (*NatlevTask.unsupported, "draft_lang", "truncate_source")
