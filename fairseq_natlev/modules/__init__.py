"""The network and both models' heads, in plain torch. Needs no fairseq.

States are packed: [tokens, width] with no padding. Only attention sees a padded batch.
"""

from .embedding import Embedder, make_table
from .layout import Layout, send, to_device
from .prefixes import SharedPrefixes
from .projection import Projection, TableProjection
from .source_cache import SourceCache
from .stacks import Decoder, Encoder, StackShape

__all__ = [
    "Decoder",
    "Embedder",
    "Encoder",
    "Layout",
    "Projection",
    "SharedPrefixes",
    "SourceCache",
    "StackShape",
    "TableProjection",
    "make_table",
    "send",
    "to_device",
]
