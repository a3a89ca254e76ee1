"""The layers that both models are made of, in plain torch. Needs no fairseq.

States are packed: [tokens, width] with no padding. On a CPU only attention sees a padded batch,
and on a GPU all the layers of a stack do.
"""

from .blocks import StackShape
from .layout import Layout, SourceCache, send, to_device
from .projection import Projection, TableProjection
from .stacks import Decoder, Embedder, Encoder, make_table

__all__ = [
    "Decoder",
    "Embedder",
    "Encoder",
    "Layout",
    "Projection",
    "SourceCache",
    "StackShape",
    "TableProjection",
    "make_table",
    "send",
    "to_device",
]
