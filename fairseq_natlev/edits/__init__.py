"""The edit oracle, and edits on batches. Needs torch but not fairseq."""

from .oracle import MAX_LENGTH, Actions, oracle_actions

__all__ = ["MAX_LENGTH", "Actions", "oracle_actions"]
