"""From a teacher's answers to targets that a student should learn."""

from collections import Counter
from collections.abc import Sequence

from ..errors import NatlevError
from ..formats.data_folder import DataFolder
from ..text.languages import ATOM
from ..text.reader import clean
from .base import Dropped, Source, Teacher

# A phrase of up to this many tokens that repeats this often in a row is a loop.
_LOOP_PERIOD, _LOOP_REPEATS = 8, 4
_LEAST_WORDS_TO_TELL = 40

Target = list[int] | Dropped


def translate(teacher: Teacher, sources: Sequence[Source], data: DataFolder) -> list[str]:
    """As text, for scoring. A source that has no translation gets an empty one."""
    answers = iter(teacher.translate([source for source in sources if source.ids]))
    found = (next(answers) if source.ids else "" for source in sources)
    return [
        "" if isinstance(a, Dropped) else clean(a) if isinstance(a, str) else data.as_text(a)
        for a in found
    ]


def targets(teacher: Teacher, sources: Sequence[Source], data: DataFolder) -> list[Target]:
    answers = iter(teacher.translate([source for source in sources if source.ids]))

    def target(source: Source) -> Target:
        answer = next(answers) if source.ids else Dropped.EMPTY
        if isinstance(answer, Dropped):
            return answer
        ids = data.as_ids(clean(answer)) if isinstance(answer, str) else answer
        if not ids:
            return Dropped.EMPTY
        if len(ids) > data.manifest.max_length:
            return Dropped.OVERLONG
        return Dropped.LOOPING if has_loop(ids) and not has_loop(source.ids) else ids

    return list(map(target, sources))


def has_loop(tokens: Sequence[int]) -> bool:
    for period in range(1, _LOOP_PERIOD + 1):
        run = 0
        for earlier, token in zip(tokens, tokens[period:], strict=False):
            run = run + 1 if token == earlier else 0
            if run >= period * (_LOOP_REPEATS - 1):
                return True
    return False


def check_language(translations: Sequence[str], references: Sequence[str], name: str) -> None:
    """Raises NatlevError if a teacher's words are mostly foreign to the references.

    The yardstick is the share of the references' words that they have more than once.
    """
    written, known = (Counter(_words(lines)) for lines in (translations, references))
    if min(written.total(), known.total()) < _LEAST_WORDS_TO_TELL:
        return
    share = sum(count for word, count in written.items() if word in known) / written.total()
    usual = sum(count for count in known.values() if count > 1) / known.total()
    if share < usual / 2:
        raise NatlevError(
            f"{name}: seems to write another language than that of valid's references, such as "
            f"{max(translations[:8], key=len)[:80]!r}; check --prompt and --target-code"
        )


def _words(lines: Sequence[str]) -> list[str]:
    return [word for line in lines for word in ATOM.findall(line.lower()) if word.isalpha()]
