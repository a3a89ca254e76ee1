"""The released home of `teachers.checkpoint`."""

from .backends.torch_scoring import Reading
from .teachers.checkpoint import Teacher, is_teacher

__all__ = ["Reading", "Teacher", "is_teacher"]
