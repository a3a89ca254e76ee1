"""The released home of `teachers.engines`."""

from ..teachers.engines import Search, load_ctranslate2, make_engine

__all__ = ["Search", "load_ctranslate2", "make_engine"]
