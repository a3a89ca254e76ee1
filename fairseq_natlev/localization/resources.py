"""A translator's glossaries and memories, read from the files that the user names."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from ..messages import NatlevError
from .files.entries import Entry, Reading
from .glossary import Glossary, without_habitual_capitals

if TYPE_CHECKING:
    from .memory import Memory

logger = logging.getLogger(__name__)

Files = str | Path | Sequence[str | Path] | None
_HOMONYMS_SHOWN = 100


@dataclass
class Resources:
    glossary: Glossary | None = None
    memory: "Memory | None" = None
    readings: list[Reading] = field(default_factory=list)

    @classmethod
    def read(
        cls,
        glossaries: Files | Mapping[str, str],
        memories: Files,
        languages: Sequence[str],
        encoding: str | None,
        columns: str | Sequence[str] | None,
    ) -> "Resources":
        resources = cls()

        def each(files: str | Path | Sequence[str | Path]) -> Iterator[Iterator[Entry]]:
            from .files.reading import read_entries

            for path in map(Path, [files] if isinstance(files, str | Path) else files):
                resources.readings.append(Reading(path, languages, encoding, columns))
                entries = read_entries(resources.readings[-1])
                yield (entry._replace(origin=path.name) for entry in entries)

        if columns and not (glossaries or memories):
            raise NatlevError("--columns needs --glossary or --memory")
        if isinstance(glossaries, Mapping):
            if not all(
                isinstance(t, str) and t.strip() for pair in glossaries.items() for t in pair
            ):
                raise NatlevError("a glossary must map each source term to one target, as text")
            resources.glossary = Glossary(glossaries.items())
        elif glossaries:
            files = ([entry[:2] for entry in entries] for entries in each(glossaries))
            resources.glossary = Glossary(chain(*map(without_habitual_capitals, files)))
            if homonyms := resources.glossary.homonyms():
                listed = ", ".join(map(repr, homonyms[:_HOMONYMS_SHOWN]))
                advice = "have several targets, so the model picks one or stays free"
                logger.warning("warning: %d terms %s: %s", len(homonyms), advice, listed)
        if memories:
            from .memory import Memory

            resources.memory = Memory(chain.from_iterable(each(memories)))
        return resources
