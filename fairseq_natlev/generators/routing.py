"""Which lines the student drafts, and which of them its teacher verifies."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..backends.base import States, Teacher
from ..utils.batching import by_length
from .hypotheses import Hypothesis, Request
from .verifying import verify

if TYPE_CHECKING:
    from .base import Generator

# A teacher's pass reads one token of each line, so it needs more lines than a student's.
_TEACHERS_BATCHES = 3


def decode(
    student: "Generator", requests: Sequence[Request], trace: bool
) -> list[list[Hypothesis]]:
    """Ranked hypotheses for each request. A doubtful one is verified, or else marked."""
    is_new = [_is_unfamiliar(student, request) for request in requests]
    if student.verifier is not None:
        return _with_the_teacher(student, student.verifier, requests, is_new, trace)
    return _draft(student, requests, is_new, trace)[0]


def _draft(
    student: "Generator", requests: Sequence[Request], is_new: Sequence[bool], trace: bool
) -> tuple[list[list[Hypothesis]], States]:
    """With the encoding of the sources."""
    encoding = student.backend.encode([request.source for request in requests])
    ranked = student.search(requests, encoding, trace)
    for request, new, (best, *_) in zip(requests, is_new, ranked, strict=True):
        best.is_doubtful = new or _has_a_low_score(student, request, best)
    return ranked, encoding


def _with_the_teacher(
    student: "Generator",
    teacher: Teacher,
    requests: Sequence[Request],
    is_new: list[bool],
    trace: bool,
) -> list[list[Hypothesis]]:
    options, backend = student.options, student.backend
    allowed = [row for row, request in enumerate(requests) if _can_verify(teacher, request)]
    certain = {row for row in allowed if is_new[row] or options.verify == "always"}
    # A draft is of no use where the teacher writes its own text, one token in each pass.
    wants_drafts = trace or options.verify_margin or teacher.lookahead(len(requests)) > 1
    drafted = [row for row in range(len(requests)) if wants_drafts or row not in certain]
    ranked, states = [[Hypothesis([], [0.0], 0)] for _ in requests], dict[int, States]()
    for rows in _batches(requests, drafted, backend.tokens_at_once):
        batch = [requests[row] for row in rows]
        drafts, encoding = _draft(student, batch, [is_new[row] for row in rows], trace)
        for number, row in enumerate(rows):
            ranked[row], states[row] = drafts[number], backend.encoder_states(encoding, number)

    doubted = [row for row in allowed if row in certain or ranked[row][0].is_doubtful]
    for rows in _batches(requests, doubted, _TEACHERS_BATCHES * backend.tokens_at_once):
        sources, encoded = [requests[row].source for row in rows], [states.get(row) for row in rows]
        limits = [options.length_limit(len(source), teacher.limits[1]) for source in sources]
        best = [ranked[row][0] for row in rows]
        verified = verify(teacher, sources, encoded, best, limits, options.verify_margin, trace)
        for row, hypothesis in zip(rows, verified, strict=True):
            ranked[row] = [hypothesis]
    return ranked


def _batches(requests: Sequence[Request], rows: list[int], tokens: int) -> list[list[int]]:
    lengths = [max(len(requests[row].source), len(requests[row].draft)) + 1 for row in rows]
    return [[rows[n] for n in batch] for batch in by_length(lengths, tokens, len(rows))]


def _is_edited(request: Request) -> bool:
    return bool(request.draft) and not request.is_own_draft


def _can_verify(teacher: Teacher, request: Request) -> bool:
    """The teacher knows nothing of a user's draft or terms, and would write over them."""
    is_given = request.terms or request.prefix or _is_edited(request)
    return not is_given and len(request.source) <= teacher.limits[0]


def _is_unfamiliar(student: "Generator", request: Request) -> bool:
    known = student.known_text
    return known is not None and not _is_edited(request) and not known.is_like(request.source)


def _has_a_low_score(student: "Generator", request: Request, found: Hypothesis) -> bool:
    """The scores of an edited draft, and those of a teacher that ranks, have other scales."""
    if student.known_text is None or request.draft or request.terms or student.teacher:
        return False
    return found.score < student.options.doubt_below
