"""`natlev tune`: the decoding settings that do best on a valid set, stored in the model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ..errors import NatlevError, flag
from ..optional import require
from ..options import DecodingOptions
from ..progress import note
from ..runtime import loading
from ..runtime.translator import Translator
from ..scores import Judge
from ..store.formats import write_record
from ..store.tables import Tables
from ..text.reader import read_texts

Grid = dict[str, Sequence[Any]]
Scores = dict[str, Any]

# BLEU hides garbled words, and rewards little for the right length.
_BLEU_PER_GARBLED_PER_CENT = 0.02
_FAIR_LENGTH, _BLEU_PER_LENGTH = 0.03, 50
_ROUNDS = 2


@dataclass
class TuneSettings:
    model: Path
    input: str
    reference: str
    drafts: str | None = None
    memory: str | None = None
    encoding: str | None = None
    device: str | None = None
    threads: int | None = None
    user_dir: str | None = None
    grid: Grid = field(default_factory=dict)
    """Values to try, in place of the usual ones."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """Decoding options that are stored as they are, and not searched."""
    afresh: bool = False
    """Whether to forget what an earlier run chose."""


def judge_for(translator: Translator, sources: Sequence[str], references: Sequence[str]) -> Judge:
    folder, tables = translator.folder, Tables(translator.folder.path)
    known = tables if tables.has("words") else None
    raw, lowercase = folder.pipelines[1].reads_raw_text, folder.text_settings.lowercase
    return Judge(sources, references, folder.target_lang, raw, known, lowercase)


def merit(scores: Scores) -> float:
    unfair_length = max(0, abs(scores["length_ratio"] - 1) - _FAIR_LENGTH)
    garbled = _BLEU_PER_GARBLED_PER_CENT * (scores["garbled"] or 0)
    return float(scores["bleu"] - garbled - _BLEU_PER_LENGTH * unfair_length)


def climb(
    start: DecodingOptions, grid: Grid, score: Callable[[DecodingOptions], Scores]
) -> dict[DecodingOptions, Scores]:
    """One option at a time. Returns what it tried, best first. The best never loses BLEU."""
    tried = {start: score(start)}

    def rank(options: DecodingOptions) -> tuple[bool, float]:
        return tried[options]["bleu"] >= tried[start]["bleu"], merit(tried[options])

    best = start
    for name, values in [*grid.items()] * _ROUNDS:
        if name in ("search_weight", "unknown_word_penalty") and not best.search:
            continue
        if name == "collapse_repeats" and best.search:  # the search merges repeats itself
            continue
        for options in (replace(best, **{name: value}) for value in values):
            if options not in tried:
                tried[options] = score(options)
        best = max(tried, key=rank)
    return {options: tried[options] for options in sorted(tried, key=rank, reverse=True)}


def usual_grid(translator: Translator, has_drafts: bool) -> Grid:
    info, can_search = (
        translator.generator.backend.info,
        Tables(translator.folder.path).has("ngrams"),
    )
    grid: Grid = {"search": [False, True]} if can_search else {}
    blank_penalties = [2, 3, 4, 5, 6] if info.spare_slots else []
    if info.kind == "fertility" and blank_penalties:
        grid["eos_penalty"] = blank_penalties
    elif info.kind == "fertility":
        grid["collapse_repeats"] = [False, True]
        if not info.uniform_copy:
            grid["eos_penalty"] = [0, 0.5, 1, 1.5, 2, 3, 4]
    else:
        is_drafted = has_drafts or translator.drafter is not None
        starts_itself = info.max_fertility is not None and not is_drafted
        if starts_itself:
            grid["first_pass_penalty"] = blank_penalties or [0, 1, 2, 3]
        if is_drafted or starts_itself or translator.memory is not None:
            grid["keep_bias"] = [0, 0.5, 1, 2, 4]
        grid["eos_penalty"] = [0, 0.5, 1, 1.5, 2, 3]
        if not (is_drafted or starts_itself):
            grid["first_length_scale"] = [1, 1.1, 1.2, 1.3]
        if translator.memory is not None:
            grid["memory_threshold"] = [0.2, 0.3, 0.4, 0.5, 0.6, 0.7]
        if translator.drafter is not None:
            grid["edit_subwords"] = [False, True]
    if can_search:
        grid |= {"search_weight": [0.2, 0.3, 0.45, 0.6], "unknown_word_penalty": [3, 5, 8]}
    return grid


def describe(options: DecodingOptions) -> str:
    changed = options.changed().items()
    return " ".join(
        flag(name) if value is True else f"{flag(name)} {value}" for name, value in changed
    )


def tune(settings: TuneSettings) -> dict[DecodingOptions, Scores]:
    """Returns what it tried, best first."""
    paths = [settings.input, settings.reference, *filter(None, [settings.drafts])]
    sources, references, *drafts = read_texts(paths, settings.encoding)
    if not any(sources) or not any(references):
        raise NatlevError(
            f"{settings.reference if any(sources) else settings.input}: holds no text"
        )
    if "decoding" not in loading.open_folders([settings.model])[0].record:
        require(".shipping.export", "tuning a version 1 model").upgrade(settings.model)
    keywords = ("memory", "encoding", "device", "threads", "user_dir")
    given = {name: getattr(settings, name) for name in keywords}
    loaded = Translator.load(settings.model, **given, **settings.options)
    grid = usual_grid(loaded, bool(drafts)) | settings.grid
    grid = {name: values for name, values in grid.items() if name not in settings.options}
    start = loaded.generator.options
    if settings.afresh:
        start = replace(start, **{name: getattr(DecodingOptions, name) for name in grid})
    judge = judge_for(loaded, sources, references)

    def score(options: DecodingOptions) -> Scores:
        translator = loaded.with_options(options)
        scores = judge(translator.translate(sources, drafts[0] if drafts else None))
        garbled = "" if scores["garbled"] is None else f", {scores['garbled']:.0f}% garbled"
        figures = f"BLEU {scores['bleu']:.2f}, chrF {scores['chrf']:.2f}{garbled}"
        scores["summary"] = f"{figures}, length {scores['length_ratio']:.3f}: {describe(options)}"
        note(scores["summary"])
        return scores

    # A given grid is all that may be chosen from.
    start = replace(
        start, **{n: v[0] for n, v in settings.grid.items() if getattr(start, n) not in v}
    )
    tried = climb(start, grid, score)
    best, scores = next(iter(tried.items()))
    print(f"stored {scores['summary']}")
    figures = {name: value for name, value in scores.items() if name != "summary"}
    record = loaded.folder.record | {"decoding": best.changed(), "tuned": figures}
    write_record(settings.model, "model", record)
    return tried
