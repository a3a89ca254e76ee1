"""The decoding settings that do best on a valid set, stored in the model."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from sacrebleu.metrics import CHRF

from ..backends.caching import CachingBackend
from ..formats.data_folder import FIRST_PASS_LANG, MEMORY_LANG, DataFolder
from ..formats.destinations import sole_writer, write_manifest
from ..formats.folder import Folder
from ..localization.translator import Translator
from ..messages import NatlevError, note
from ..options import DecodingOptions
from ..options.tuning import best_options, tuning_values
from ..text.metrics import Metrics
from ..text.reader import read_texts

Grid = dict[str, Sequence[Any]]
Scores = dict[str, Any]
Trials = dict[DecodingOptions, Scores]
"""What was tried, best first."""

# BLEU hides garbled words, and rewards little for the right length.
_BLEU_PER_GARBLED_PER_CENT = 0.02
_FAIR_LENGTH = 0.03
_BLEU_PER_LENGTH = 50
# A score is low if so small a share of the valid lines has a lower one.
_LOW_SHARE = 0.05
_SAMPLE_LINES = 300
_INT8_LINES = 200
_MOST_INT8_LOSS = 1.5
# The passes of so many lines are kept between trials. More would take gigabytes.
_MOST_CACHED_LINES = 3000


def objective(scores: Scores) -> float:
    unfair_length = max(0, abs(scores["length_ratio"] - 1) - _FAIR_LENGTH)
    garbled = _BLEU_PER_GARBLED_PER_CENT * (scores["garbled"] or 0)
    return float(scores["bleu"] - garbled - _BLEU_PER_LENGTH * unfair_length)


def by_bleu(scores: Scores) -> float:
    """As the papers choose, and as stock's LevT is tuned."""
    return float(scores["bleu"])


@dataclass
class TuneSettings:
    model: Path
    input: str
    reference: str
    drafts: str | None = None
    memory: str | Sequence[str] | None = None
    encoding: str | None = None
    device: str | None = None
    threads: int | None = None
    user_dir: str | None = None
    grid: Grid = field(default_factory=dict)
    """Values to try, in place of the usual ones."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """Decoding options that are stored as they are, and not searched."""
    start: Mapping[str, Any] | None = None
    """Options to start from, in place of the stored ones."""
    stores: bool = True
    merit: Callable[[Scores], float] = objective


def metrics_for(
    folder: Folder, sources: list[str], references: list[str], is_known: Any = None
) -> Metrics:
    raw = folder.pipelines[1].reads_raw_text
    lowercase = folder.text_settings.lowercase
    return Metrics(sources, references, folder.target_lang, raw, is_known, lowercase)


def summary(options: DecodingOptions, scores: Scores) -> str:
    chrf = "" if scores["chrf"] is None else f", chrF {scores['chrf']:.2f}"
    garbled = "" if scores["garbled"] is None else f", {scores['garbled']:.0f}% garbled"
    length = f"length {scores['length_ratio']:.3f}"
    return f"BLEU {scores['bleu']:.2f}{chrf}{garbled}, {length}: {options.as_flags()}"


def tune(settings: TuneSettings) -> Trials:
    """`natlev tune`. Raises NatlevError for bad input, or if another process writes the model."""
    paths = [settings.input, settings.reference, *filter(None, [settings.drafts])]
    texts = read_texts(paths, settings.encoding)
    for path, lines in zip(paths[:2], texts, strict=False):
        if not any(lines):
            raise NatlevError(f"{path}: holds no text")
    with sole_writer(settings.model):
        keywords = ("memory", "encoding", "device", "threads", "user_dir")
        given = {name: getattr(settings, name) for name in keywords}
        translator = Translator.load(
            settings.model, **given, **settings.options, stored=settings.start
        )
        grid: Grid = {
            name: sorted(v) for name, v in settings.grid.items() if name not in settings.options
        }
        start = translator.options
        # A given grid is all that may be chosen from.
        start = replace(start, **{n: v[0] for n, v in grid.items() if getattr(start, n) not in v})
        grid |= dict.fromkeys(settings.options, ())
        tried = _try_options(translator, start, texts, grid, settings.merit, is_quick=False)
        if settings.stores:
            _store(translator, tried, texts, print)
        return tried


def tune_on_sample(translator: Translator, data: Folder, fixed: Collection[str]) -> None:
    """Tunes a new export quickly."""
    if not (sample := valid_sample(translator, data)):
        note(f"{data.path} has no valid set, so the model is not tuned; run `natlev tune`")
        return
    if translator.generator.backend.info.needs_drafts and len(sample) < 3:
        note(f"{data.path} has no drafts, so the model is not tuned; run `natlev tune --drafts`")
        return
    grid: Grid = dict.fromkeys(["search", *fixed], ())
    tried = _try_options(translator, translator.options, sample, grid, objective, is_quick=True)
    _store(translator, tried, sample, note)


def valid_sample(translator: Translator, data: Folder) -> list[list[str]]:
    """Some sources, references and perhaps drafts. Nothing if there is no valid set."""
    if not (isinstance(data, DataFolder) and data.has("valid", data.target_lang)):
        return []
    model = translator.folder
    draft_lang = data.manifest.draft_lang
    # The model may know subwords or a tokeniser that its data folder does not record.
    texts = [list(data.sources("valid")), data.references("valid")]
    if model.text_settings != data.text_settings:
        sides = (side.block(0, len(side)).sentences() for side in data.read("valid"))
        texts = [[model.as_text(ids, n) for ids in side] for n, side in enumerate(sides)]
    has_drafts = draft_lang not in (None, MEMORY_LANG, FIRST_PASS_LANG)
    if has_drafts and translator.kind == "levenshtein" and not translator.drafter:
        texts.append(list(data.texts("valid", str(draft_lang))))
    step = max(1, len(texts[0]) / _SAMPLE_LINES)
    rows = [int(n * step) for n in range(min(len(texts[0]), _SAMPLE_LINES))]
    return [[side[row] for row in rows] for side in texts]


def check_int8(translator: Translator, texts: list[list[str]]) -> None:
    """A model that stores int8 loses it again if its text, or its teacher's, is much worse so."""
    folder = translator.folder
    if not (texts and folder.manifest.decoding.get("int8")):
        return
    sources, references, *drafts = (side[:_INT8_LINES] for side in texts)
    exact = Translator.load(folder.path, device="cpu", int8=False)

    def chrf(model: Translator, verify: str) -> float:
        lines = model.with_options(verify=verify).translate(sources, next(iter(drafts), None))
        return float(CHRF().corpus_score(lines, [references]).score)

    modes = ["never", "always"] if translator.generator.verifier else ["never"]
    losses = [chrf(exact, verify) - chrf(translator, verify) for verify in modes]
    is_close = max(losses) <= _MOST_INT8_LOSS
    note(f"int8 costs {max(losses):.1f} chrF on valid, so it is {'' if is_close else 'not '}stored")
    if not is_close:
        del folder.manifest.decoding["int8"]
        write_manifest(folder.path, folder.manifest)


def _try_options(
    translator: Translator,
    start: DecodingOptions,
    texts: list[list[str]],
    grid: Grid,
    merit_of: Callable[[Scores], float],
    is_quick: bool,
) -> Trials:
    (sources, references, *drafts) = texts
    folder = translator.folder
    is_known = folder.tables.has_word if "words" in folder.tables else None
    metrics = metrics_for(folder, sources, references, is_known)
    if len(sources) <= _MOST_CACHED_LINES:
        for model in filter(None, [translator, translator.drafter]):
            model.generator.backend = CachingBackend(model.generator.backend)
        if translator.drafter is not None:  # its generator's parts still hold the plain back end
            translator.drafter = translator.drafter.with_options()

    def values(name: str, options: DecodingOptions) -> Sequence[Any]:
        use = translator.use._replace(options=options, has_drafts=bool(drafts))
        return grid[name] if name in grid else tuning_values(name, use)

    tried: Trials = {}

    def merit(options: DecodingOptions) -> tuple[bool, float]:
        # The settings are the student's, so the teacher must not hide what they do.
        alone = translator.with_options(options, verify="never")
        results = alone.translate_detailed(sources, drafts[0] if drafts else None, steps=False)
        scores = tried[options] = metrics([result.text for result in results], chrf=not is_quick)
        ranked = sorted(result.score for result in results if result.match is None) or [0]
        scores["low_score"] = round(ranked[int(_LOW_SHARE * len(ranked))], 3)
        if not is_quick:
            note(summary(options, scores))
        # What is chosen never has less BLEU than the start.
        return scores["bleu"] >= tried[start]["bleu"], merit_of(scores)

    return {options: tried[options] for options in best_options(start, values, merit, is_quick)}


def _store(
    translator: Translator, tried: Trials, texts: list[list[str]], say: Callable[[str], None]
) -> None:
    (best, scores) = next(iter(tried.items()))
    folder = translator.folder
    say(f"stored {summary(best, scores)}")
    folder.manifest.decoding = best.changed()
    folder.manifest.tuned = scores
    write_manifest(folder.path, folder.manifest)
    check_int8(translator.with_options(best), texts)
