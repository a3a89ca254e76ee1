"""The released home of `runtime.stream`."""

from .runtime.stream import StreamSettings, translate_stream

__all__ = ["StreamSettings", "translate_stream"]
