"""The decoding settings that do best on a valid set, stored in the model."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from sacrebleu.metrics import CHRF

from ..formats.data_folder import FIRST_PASS_LANG, MEMORY_LANG, DataFolder
from ..formats.destinations import write_manifest
from ..formats.folder import Folder
from ..formats.model_folder import ModelFolder
from ..messages import NatlevError, note
from ..options import DecodingOptions, Use
from ..options.tuning import best_options, tuning_values
from ..results import Translation
from ..text.metrics import MOST_WORDS_FOR_TER, EditScores, Metrics, ter_metric
from ..translator.plain import PlainTranslator

Texts = Sequence[list[str]]
"""Sources, references and perhaps drafts."""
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


def by_ter(scores: Scores) -> float:
    return -float(scores["ter"])


class Tunable(Protocol):
    """The plain translator, or the public one that a command has put around it."""

    folder: ModelFolder
    options: DecodingOptions

    @property
    def use(self) -> Use: ...

    def remembering(self) -> "Tunable": ...

    def with_options(self, options: DecodingOptions | None = None, **changes: Any) -> "Tunable": ...

    def translate_detailed(
        self, sentences: Sequence[str], drafts: Sequence[str] | None = None, *, steps: bool = False
    ) -> list[Translation]: ...


@dataclass
class Tuning:
    grid: Grid = field(default_factory=dict)
    """Values to choose from, in place of the usual ones."""
    fixed: Collection[str] = ()
    """The options that stay as they are."""
    merit: Callable[[Scores], float] | None = None
    """By default TER if there are drafts, and else `objective`."""
    ter_case_sensitive: bool = False
    is_quick: bool = False


def metrics_for(
    folder: Folder, sources: list[str], references: list[str], is_known: Any = None
) -> Metrics:
    raw = folder.pipelines[1].reads_raw_text
    lowercase = folder.text_settings.lowercase
    return Metrics(sources, references, folder.target_lang, raw, is_known, lowercase)


def edit_scores_for(
    folder: Folder, references: list[str], drafts: list[str], case_sensitive: bool
) -> EditScores:
    metric = ter_metric(folder.target_lang, folder.pipelines[1].reads_raw_text, case_sensitive)
    return EditScores(metric, references, drafts)


def summary(options: DecodingOptions, scores: Scores) -> str:
    ter = f"TER {scores['ter']:.2f} from {scores['ter_of_drafts']:.2f}, " if "ter" in scores else ""
    chrf = "" if scores["chrf"] is None else f", chrF {scores['chrf']:.2f}"
    garbled = "" if scores["garbled"] is None else f", {scores['garbled']:.0f}% garbled"
    length = f"length {scores['length_ratio']:.3f}"
    return f"{ter}BLEU {scores['bleu']:.2f}{chrf}{garbled}, {length}: {options.as_flags()}"


def tune(translator: Tunable, texts: Texts, tuning: Tuning) -> Trials:
    """It starts from the translator's options, and stores nothing."""
    merit_of = tuning.merit or (by_ter if len(texts) > 2 else objective)
    sources, references, *drafts = _short_lines(texts) if merit_of is by_ter else texts
    folder = translator.folder
    edit_scores = None
    if merit_of is by_ter:
        edit_scores = edit_scores_for(folder, references, drafts[0], tuning.ter_case_sensitive)
    is_known = folder.tables.has_word if "words" in folder.tables else None
    metrics = metrics_for(folder, sources, references, is_known)
    if len(sources) <= _MOST_CACHED_LINES:
        translator = translator.remembering()
    grid = {name: sorted(v) for name, v in tuning.grid.items() if name not in tuning.fixed}
    start = translator.options
    if "doubt_below" in tuning.fixed and "verify" not in tuning.fixed:  # it is stored for later
        start = replace(start, verify=folder.manifest.decoding.get("verify", "always"))
    start = replace(start, **{n: v[0] for n, v in grid.items() if getattr(start, n) not in v})

    def values(name: str, options: DecodingOptions) -> Sequence[Any]:
        if name in tuning.fixed:
            return ()
        use = translator.use._replace(options=options, has_drafts=bool(drafts))
        return grid[name] if name in grid else tuning_values(name, use)

    tried: Trials = {}
    runaways: dict[DecodingOptions, int] = {}

    def merit(options: DecodingOptions) -> tuple[bool, float]:
        # The settings are the student's, so the teacher must not hide what they do.
        unverified = translator.with_options(options, verify="never")
        results = unverified.translate_detailed(sources, *drafts, steps=False)
        lines = [result.text for result in results]
        scores = metrics(lines, chrf=not tuning.is_quick)
        scores |= edit_scores(lines) if edit_scores else {}
        ranked = sorted(result.score for result in results if result.match is None) or [0]
        scores["low_score"] = round(ranked[int(_LOW_SHARE * len(ranked))], 3)
        tried[options] = scores
        if not tuning.is_quick:
            note(summary(options, scores))
        # Unless TER decides, what is chosen never has less BLEU than the start.
        is_allowed = edit_scores is not None or scores["bleu"] >= tried[start]["bleu"]
        # A strong length penalty mends the corpus's length while it makes a few lines run away.
        runaways[options] = _runaways(lines, sources, references)
        if merit_of is objective and runaways[options] > runaways[start]:
            is_allowed = False
        return is_allowed, merit_of(scores)

    ranked = best_options(start, values, merit, tuning.is_quick)
    return {options: tried[options] for options in ranked}


def _runaways(lines: list[str], sources: list[str], references: list[str]) -> int:
    """How many lines are over twice as long as both their source and their reference."""
    rows = zip(lines, sources, references, strict=True)
    return sum(len(line) > 2 * max(len(source), len(wanted)) for line, source, wanted in rows)


def _short_lines(texts: Texts) -> Texts:
    rows = zip(*texts, strict=True)
    kept = [row for row in rows if all(len(line.split()) <= MOST_WORDS_FOR_TER for line in row)]
    if not kept:
        raise NatlevError(f"tuning by TER needs lines of at most {MOST_WORDS_FOR_TER} words")
    return [list(side) for side in zip(*kept, strict=True)]


def store(model: ModelFolder, tried: Trials, texts: Texts, say: Callable[[str], None]) -> None:
    (best, scores) = next(iter(tried.items()))
    say(f"stored {summary(best, scores)}")
    if "ter" in scores and scores["ter"] >= scores["ter_of_drafts"]:
        say("no setting that was tried beats the drafts on valid")
    model.manifest.decoding = best.changed()
    model.manifest.tuned = scores
    write_manifest(model.path, model.manifest)
    check_int8(model, texts)


def tune_on_sample(translator: PlainTranslator, data: Folder, fixed: Collection[str]) -> None:
    """Tunes a new export quickly."""
    sample = valid_sample(translator.folder, data)
    if not sample:
        note(f"{data.path} has no valid set, so the model is not tuned; run `natlev tune`")
    elif translator.use.model.needs_drafts and len(sample) < 3:
        note(f"{data.path} has no drafts, so the model is not tuned; run `natlev tune --drafts`")
    else:
        tried = tune(translator, sample, Tuning(fixed=["search", *fixed], is_quick=True))
        store(translator.folder, tried, sample, note)


def valid_sample(model: ModelFolder, data: Folder) -> Texts:
    """Nothing if there is no valid set."""
    if not (isinstance(data, DataFolder) and data.has("valid", data.target_lang)):
        return []
    draft_lang = data.manifest.draft_lang
    # The model may know subwords or a tokeniser that its data folder does not record.
    texts = [list(data.sources("valid")), data.references("valid")]
    if model.text_settings != data.text_settings:
        sides = (side.block(0, len(side)).sentences() for side in data.read("valid"))
        texts = [[model.as_text(ids, n) for ids in side] for n, side in enumerate(sides)]
    has_drafts = draft_lang not in (None, MEMORY_LANG, FIRST_PASS_LANG)
    if has_drafts and model.manifest.kind == "levenshtein":
        texts.append(list(data.texts("valid", str(draft_lang))))
    step = max(1, len(texts[0]) / _SAMPLE_LINES)
    rows = [int(n * step) for n in range(min(len(texts[0]), _SAMPLE_LINES))]
    return [[side[row] for row in rows] for side in texts]


def check_int8(model: ModelFolder, texts: Texts) -> None:
    """A model that stores int8 loses it again if its text, or its teacher's, is much worse so."""
    if not (texts and model.manifest.decoding.get("int8")):
        return
    sources, references, *drafts = (side[:_INT8_LINES] for side in texts)
    rounded = PlainTranslator.load(model.path)
    exact = PlainTranslator.load(model.path, int8=False)

    def chrf(translator: PlainTranslator, verify: str) -> float:
        results = translator.with_options(verify=verify).translate_detailed(sources, *drafts)
        return float(CHRF().corpus_score([own.text for own in results], [references]).score)

    modes = ["never", "always"] if rounded.generator.verifier else ["never"]
    loss = max(chrf(exact, verify) - chrf(rounded, verify) for verify in modes)
    is_close = loss <= _MOST_INT8_LOSS
    note(f"int8 costs {loss:.1f} chrF on valid, so it is {'' if is_close else 'not '}stored")
    if not is_close:
        del model.manifest.decoding["int8"]
        write_manifest(model.path, model.manifest)
