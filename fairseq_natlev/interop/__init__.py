"""Repairs to fairseq, and reading its checkpoints."""

from .. import register

register()
