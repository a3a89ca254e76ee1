"""What only fairseq needs: the two tasks, their flags and data, checkpoints, and repairs."""

from ..registration import register

register()
