"""Datasets for fairseq's trainer and generator."""

from .. import register

register()

from .pairs import PairDataset, usable_rows

__all__ = ["PairDataset", "usable_rows"]
