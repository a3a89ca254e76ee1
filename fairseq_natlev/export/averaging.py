"""`natlev average`: the mean of checkpoints, as a checkpoint."""

from collections.abc import Sequence
from pathlib import Path

import torch

from ..formats.destinations import check_apart, new_file, writing
from ..messages import note
from ..tasks.checkpoints import mean_state


def average(paths: Sequence[Path], output: Path, overwrite: bool) -> None:
    """Raises NatlevError if the models differ."""
    check_apart(output, paths)
    with writing(output), new_file(output, overwrite, "wb") as stream:
        torch.save(mean_state(paths), stream)
    note(f"wrote {output}: the mean of {len(paths)} checkpoints")
