"""The released home of `runtime.trace`."""

from .runtime.trace import as_text, page

__all__ = ["as_text", "page"]
