"""`natlev distill --post-edit`: a student's drafts, each as its teacher verifies it.

A verified draft differs only where the teacher objects. The teacher's own translation differs in
its wording too, and no editor can learn to predict that.
"""

from collections.abc import Sequence
from pathlib import Path

import torch

from ..batches import by_length
from ..formats.data_folder import DataFolder
from ..formats.manifests import kind_of
from ..generators import Hypothesis, Request
from ..generators.extensions.verifying import verify
from ..messages import NatlevError
from ..symbols import UNK
from ..translator.plain import PlainTranslator
from .teachers import Answer, Dropped, Source, length_limit

# The teacher keeps a token whose logit is so near its best. At 4, broken sentences get through.
_MARGIN = 2.0


class PostEditor:
    engine = "natlev"

    def __init__(self, student: Path, data: DataFolder, device: torch.device) -> None:
        if kind_of(student) != "model":
            raise NatlevError(f"{student}: --post-edit needs an exported student")
        translator = PlainTranslator.load(student, device, verify="never")
        if translator.folder.symbols != data.symbols:
            raise NatlevError(f"{data.path}: prepare it with --vocabulary-from {student}")
        self.student = translator.generator
        teacher = translator.networks.carried
        if teacher is None or not teacher.can_verify:
            raise NatlevError(f"{student}: carries no teacher; see `natlev export --teacher`")
        self.teacher = teacher

    def with_drafts(self, sources: Sequence[Source]) -> list[Source]:
        drafted = list(sources)
        for rows in self._batches(sources):
            ranked = self.student.generate([Request(sources[row].ids) for row in rows])
            for row, (best, *_) in zip(rows, ranked, strict=True):
                drafted[row] = sources[row]._replace(draft=best.tokens)
        return drafted

    def translate(self, sources: Sequence[Source]) -> list[Answer]:
        if any(source.draft is None for source in sources):
            sources = self.with_drafts(sources)
        answers: list[Answer] = [Dropped.OVERLONG] * len(sources)
        for rows in self._batches(sources):
            ids = [sources[row].ids for row in rows]
            most = self.teacher.limits[1]
            drafts = [Hypothesis(sources[row].draft or [], [], 0) for row in rows]
            limits = [length_limit(len(source), most) for source in ids]
            found = verify(self.teacher, ids, [None] * len(ids), drafts, limits, _MARGIN, False)
            for row, draft, verified in zip(rows, drafts, found, strict=True):
                answers[row] = self._answer(draft.tokens, verified)
        return answers

    def _batches(self, sources: Sequence[Source]) -> list[list[int]]:
        limit = min(self.student.source_limit, self.teacher.limits[0])
        rows = [row for row, source in enumerate(sources) if len(source.ids) <= limit]
        lengths = [len(sources[row].ids) + 1 for row in rows]
        batches = by_length(lengths, self.student.tokens_at_once, len(rows))
        return [[rows[number] for number in batch] for batch in batches]

    def _answer(self, draft: list[int], verified: Hypothesis) -> Answer:
        """The teacher writes <unk> for a letter that it lacks, so those come from the draft."""
        if verified.hit_length_limit:
            return Dropped.LOOPING
        letters = [token for token in draft if token in self.teacher.unknown_tokens]
        if verified.tokens.count(UNK) not in (0, len(letters)):
            return Dropped.UNSPELLED
        return [letters.pop(0) if token == UNK else token for token in verified.tokens]
