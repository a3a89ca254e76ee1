"""How many slots a model with `--uniform-copy` gets, beyond its one likeliest length."""

from ...copies import copy_indices, fixed_multiple, uniform_copy_indices
from ...options import GeneratorOptions
from ..fertility import Fertilities


class LengthBeam(Fertilities):
    """`--candidates N` tries the N lengths around the likeliest, as stock fairseq's NAT does."""

    def copies(self, fertilities: list[int], source_length: int, uniform: bool) -> list[list[int]]:
        count = self.options.candidates
        shortest = fertilities[0] - count // 2
        return [copy_indices([shortest + n], source_length, uniform) for n in range(count)]


class FixedMultiple(Fertilities):
    """With CTC the length follows from the blanks, so the slots depend on the source alone."""

    def __init__(self, options: GeneratorOptions, spare: float) -> None:
        super().__init__(options)
        self.spare = spare

    def copies(self, fertilities: list[int], source_length: int, uniform: bool) -> list[list[int]]:
        return [uniform_copy_indices(source_length, fixed_multiple(source_length, self.spare))]
