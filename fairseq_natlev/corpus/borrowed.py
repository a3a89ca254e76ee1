"""`prepare --vocabulary-from`: the subwords and dictionaries of another model."""

import itertools
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from ..formats.manifests import kind_of
from ..formats.model_folder import ModelFolder
from ..formats.vocabulary import Vocabulary
from ..messages import needed_for
from ..text.pieces import PieceTokenizer
from ..text.settings import TextSettings
from .ngrams import listed_words

# A letter that the pieces lack joins the dictionary if it is in so many of the first lines.
_LINES_READ = 100_000
_SHARE_OF_LINES = 1 / 1000


class Borrowed(NamedTuple):
    text: TextSettings
    vocabularies: list[Vocabulary]
    words: list[str]
    """Those that the model's search knows."""


def borrow(name: str, target_lines: Iterable[str]) -> Borrowed:
    """`name` is one of our exports, a Marian model or a T5."""
    if kind_of(Path(name)) == "model":
        model = ModelFolder(name)
        words = listed_words(model.tables) if "words" in model.tables else []
        return Borrowed(model.text_settings, list(model.vocabularies), words)
    with needed_for(f"--vocabulary-from {name}"):
        from ..convert.pretrained import Pretrained
    pretrained = Pretrained(name)
    text = pretrained.text_settings()
    symbols = pretrained.symbols()
    # T5's pieces lack even the French œ and À.
    pieces = PieceTokenizer(text.target_pieces or text.pieces or b"", symbols=symbols)
    lines = list(itertools.islice(target_lines, _LINES_READ))
    counts = Counter(letter for line in lines for letter in set(line) if letter.isalpha())
    common = [letter for letter, count in counts.items() if count > _SHARE_OF_LINES * len(lines)]
    added = sorted(filter(pieces.lacks, common))
    return Borrowed(text, [Vocabulary.from_counts(dict.fromkeys([*symbols, *added], 1))] * 2, [])
