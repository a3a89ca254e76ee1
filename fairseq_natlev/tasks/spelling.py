"""Letters that fairseq-generate would print as <unk>, though `natlev translate` knows them."""

import functools
from collections.abc import Sequence
from typing import Any

from ..formats.data_folder import DataFolder
from ..formats.folder import Folder
from ..formats.model_folder import ModelFolder
from ..generators import Hypothesis, Request
from ..symbols import UNK
from ..text.rare_letters import UNKNOWN
from ..translator.codec import Codec, EncodedText, Sentence


class Spelling:
    """It adds such tokens to fairseq's `dictionary`, as fairseq itself does while it scores."""

    def __init__(self, dictionary: Any, folder: Folder, export: ModelFolder | None) -> None:
        self._dictionary = dictionary
        self._folder = folder
        self._export = export
        self._unknown_in_drafts = functools.cache(self._read_unknown)

    def _read_unknown(self, split: str) -> dict[int, list[str]]:
        return self._folder.unknown_in_drafts(split) if isinstance(self._folder, DataFolder) else {}

    def mark_unknown(self, request: Request, split: str, row: int) -> None:
        """Gives the draft's unknown tokens negative ids, so that they come back as they are."""
        ids = [-self._add(token) for token in self._unknown_in_drafts(split).get(row, ())]
        if len(ids) != list(request.draft).count(UNK):  # an older folder does not say
            return
        boundary = self._folder.joiners[1].boundary
        request.unknown_boundaries = {i: boundary(self._dictionary[-i]) for i in ids}
        unknown = iter(ids)
        request.draft = [next(unknown) if token == UNK else token for token in request.draft]

    def tokens(self, request: Request, found: Hypothesis) -> Sequence[int]:
        """A teacher writes <unk> for a letter that it lacks, which a known word may show."""
        if not (found.verified and UNK in found.tokens and self._export):
            return [abs(token) for token in found.tokens]
        source = Sentence(self._export.as_text(list(request.source), 0))
        text = self._codec.decode(EncodedText(source, [], request), found)
        if UNKNOWN in text:
            return found.tokens
        return [self._add(token) for token in self._export.pipelines[1].encode(text)]

    def _add(self, token: str) -> int:
        return int(self._dictionary.add_symbol(token, n=0))

    @functools.cached_property
    def _codec(self) -> Codec:
        assert self._export is not None
        return Codec(self._export)
