"""The generator for fairseq's commands, from their flags and from what an export stores."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from ..backends.base import Scorer
from ..backends.caching import CachingBackend
from ..corpus.tables import cached_tables
from ..formats.data_folder import DataFolder
from ..formats.folder import Folder
from ..formats.model_folder import ModelFolder
from ..formats.tables import Tables
from ..generators import Generator, Request, WordBoundaries, make_generator
from ..options import OPTIONS, DecodingOptions, Use, check_given, overriding
from ..translator.loading import carried_teacher

logger = logging.getLogger(__name__)

_CALIBRATION_LINES, _BISECTIONS = 128, 6
_BLANK_PENALTIES = (-2.0, 10.0)
_USUAL_BLANK_PENALTY = 2.0


def build_generator(
    models: Sequence[Any],
    given: Mapping[str, Any],
    seed: int,
    folder: Folder,
    export: ModelFolder | None,
    teacher: Scorer | None,
    calibrates: bool = True,
) -> Generator:
    """`export` is the model whose `model.pt` the first of `models` is, if it is one."""
    info, device = models[0].info, models[0].device
    stored = {} if export is None else _usable_settings(export, given, device.type)
    options = overriding(stored, {**given, "seed": seed})
    tables = Tables() if export is None else export.tables
    if (options.search or options.shortlist) and not tables and isinstance(folder, DataFolder):
        tables = cached_tables(folder)
    carried = None if export is None else carried_teacher(export, models[0])
    boundaries = WordBoundaries.of((export or folder).joiners[1], folder.symbols[1])
    generator = make_generator(models, options, boundaries, teacher, tables, carried)
    use = Use(info, options)
    check_given(given, use)
    name = "first_pass_penalty" if info.kind == "levenshtein" else "eos_penalty"
    writes_too_little = export is None and info.spare_slots and use.makes_a_fertility_pass
    if calibrates and writes_too_little and name not in given:
        options = overriding(
            options.changed(), {name: _blank_penalty(generator, name, folder, tables)}
        )
        logger.info("for the right length, decoding with %s", options.as_flags())
        generator = make_generator([generator.backend], options, boundaries, teacher, tables)
    return generator


def _usable_settings(export: ModelFolder, given: Mapping[str, Any], device: str) -> dict[str, Any]:
    stored = export.manifest.decoding
    unusable = {name for name in stored if name in OPTIONS and OPTIONS[name].needs_text}
    unusable |= {"int8"} if device != "cpu" else set()
    usable = {name: value for name, value in stored.items() if name not in unusable}
    applied = DecodingOptions(
        **{name: value for name, value in usable.items() if name not in given}
    )
    logger.info(
        "settings stored in %s: using %s; overridden by flags: %s; only for natlev translate: %s",
        export.path,
        applied.as_flags() or "none",
        ", ".join(sorted(usable.keys() & given.keys())) or "none",
        ", ".join(sorted(unusable & stored.keys()) + ["its drafter"] * export.manifest.drafter)
        or "none",
    )
    return usable


def _blank_penalty(generator: Generator, name: str, folder: Folder, tables: Tables) -> float:
    """A pass with CTC writes too little. This penalty gives valid the length of its references."""
    if not (isinstance(folder, DataFolder) and folder.has("valid", folder.target_lang)):
        return _USUAL_BLANK_PENALTY
    sources, references = (
        side.block(0, _CALIBRATION_LINES).sentences() for side in folder.read("valid")
    )
    requests, backend = list(map(Request, sources)), CachingBackend(generator.backend)
    one_candidate = {"nbest": 1, "candidates": 1, "fertility_decoding": "argmax"}
    plain = overriding(generator.options.changed(), one_candidate)
    low, high = _BLANK_PENALTIES
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        trial = make_generator(
            [backend],
            overriding(plain.changed(), {name: middle}),
            generator.boundaries,
            None,
            tables,
        )
        found = [ranked[0].tokens for ranked in trial.generate(requests)]
        if _words(found, folder) < _words(references, folder):
            low = middle
        else:
            high = middle
    return round((low + high) / 2, 2)


def _words(sentences: Sequence[list[int]], folder: Folder) -> int:
    return sum(len(folder.as_text(ids).split()) for ids in sentences)
