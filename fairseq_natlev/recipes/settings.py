"""A recipe's settings. docs/recipes.md describes each."""

import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from ..formats.manifests import Count
from ..messages import NatlevError, flag

Flags = dict[str, Any]
"""Values by the name of their flag. True is a switch, and False or None leaves the flag out."""


def split_flags(text: str) -> list[str]:
    """Single quotes group words. Double quotes stay, since JSON needs them."""
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace_split = True
    lexer.quotes = "'"
    lexer.commenters = ""
    lexer.escape = ""
    try:
        return list(lexer)
    except ValueError as error:
        raise NatlevError(f"{text!r}: {error}") from None


def read_flags(given: str | Mapping[str, Any]) -> Flags:
    """From a table, as in `dropout = 0.1`, or from a command line, as in "--dropout 0.1"."""
    if not isinstance(given, str):
        words = {n: v if isinstance(v, bool) else [*map(str, as_list(v))] for n, v in given.items()}
        return {name.replace("-", "_"): value for name, value in words.items()}
    flags = Flags()
    name = None
    for word in split_flags(given):
        if match := re.fullmatch(r"--([a-z][\w-]*)(?:=(.*))?", word, re.DOTALL):
            name = match[1].replace("-", "_")
            flags[name] = True if match[2] is None else [match[2]]
        elif name is None:
            raise NatlevError(f"expected a flag such as --dropout, not {word!r}")
        else:
            flags[name] = [word] if flags[name] is True else [*flags[name], word]
    return flags


def merged(*layers: Flags) -> Flags:
    """A later flag replaces an earlier one, and --no-X removes --X."""
    flags = Flags()
    for name, value in (item for layer in layers for item in layer.items()):
        if not (name.startswith("no_") and flags.pop(name.removeprefix("no_"), None)):
            flags[name] = value
    return flags


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def as_arguments(flags: Flags) -> list[str]:
    arguments = []
    for name, value in flags.items():
        if value is True:
            arguments.append(flag(name))
        elif value is not False and value is not None:
            arguments += [flag(name), *map(str, as_list(value))]
    return arguments


def whole_number(flags: Flags, name: str) -> int:
    """0 if the flag is not given."""
    words = as_arguments({name: flags.get(name)})[1:] or ["0"]
    if not words[0].isdecimal():
        raise NatlevError(f"{flag(name)} must be a whole number, not {words[0]}")
    return int(words[0])


Positive = Annotated[int, Meta(ge=1)]
Rate = Annotated[float, Meta(ge=0, le=1e6)]


class Corpus(Struct):
    name: str = ""
    source: str = "en"
    target: str = "de"
    draft: str = ""
    toy: bool = False
    url: str = ""
    url_splits: list[str] = []
    sentencepiece_size: Count = 0
    sentencepiece_model: Path | None = None
    bpe_merges: Count = 0
    separate_bpe: bool = False
    bpe_codes: Path | None = None
    dictionary: Path | None = None
    vocabulary_from: str = ""
    tokenizer: Literal["", "moses"] = ""
    lowercase: bool = False
    memory_drafts: bool = False
    encoding: str = ""
    target_text: Path | None = None
    max_pairs: Count = 0
    extra_sources: list[Path] = []
    splices: Annotated[float, Meta(ge=0, le=1000)] = 0.0
    new_words: Annotated[float, Meta(ge=0, le=1)] = 0.0
    restyle: bool = False

    @property
    def has_given_subwords(self) -> bool:
        return bool(self.sentencepiece_model or self.bpe_codes or self.vocabulary_from)

    @property
    def has_subwords(self) -> bool:
        return bool(self.has_given_subwords or self.sentencepiece_size or self.bpe_merges)

    @property
    def has_drafts(self) -> bool:
        return bool(self.draft or self.memory_drafts)

    @property
    def is_raw(self) -> bool:
        """Whether it is text as people write it, and not tokenised."""
        has_pieces = self.sentencepiece_size or self.sentencepiece_model or self.vocabulary_from
        return bool(self.tokenizer or has_pieces)


class Training(Struct):
    size: Literal["tiny", "iwslt", "base", "big"] = "base"
    shape: Flags = {}
    tokens_per_update: Count = 4096
    max_tokens: Positive = 8192
    lr: Rate = 0.0005
    warmup: Count = 4000
    average: Positive = 5
    workers: Count = 0
    bfloat16: bool = False
    flags: Flags = {}


class TeacherSection(Struct):
    path: str = ""
    translations: Path | None = None
    prompt: str = ""
    source_code: str = ""
    target_code: str = ""
    beam: Positive = 4
    engine: Literal["auto", "ctranslate2", "natlev", "fairseq", "transformers"] = "auto"
    precision: Literal["auto", "float32", "float16", "bfloat16", "int8"] = "auto"
    distill: bool = True
    post_edit: bool = False
    min_bleu: Rate = 0.1
    updates: Count = 100_000
    minutes: Rate = 0.0
    checkpoint: Literal["best", "last"] = "best"
    flags: Flags = {}


class Students(Struct):
    init: Literal["auto", "none", "encoder", "all"] = "auto"
    schedule: Literal["inverse_sqrt", "linear"] = "inverse_sqrt"
    warmup: Count = 0
    flags: Flags = {}
    editor_only: bool = True


class Student(Struct):
    model: Literal["", "fertility", "levenshtein", "autoregressive", "stock_levenshtein"] = ""
    start: str = "teacher"
    checkpoint: Path | None = None
    plugin: Path | None = None
    updates: Count = 0
    epochs: Rate = 0.0
    minutes: Rate = 0.0
    lr: Rate = 0.0
    warmup: Count = 0
    flags: Flags = {}
    decoding: str = ""
    glancing: bool = False
    spare_slots: Rate = 0.0
    decoder_layers: Count = 0
    encoder_layers: Count = 0
    ffn_width: Count = 0
    skip_prompt: bool = False
    finetune: bool = False
    finetune_updates: Count = 0
    finetune_flags: Flags = {}
    real_targets: bool = False
    fast: bool = False
    seeds: Positive = 1

    @property
    def is_trained(self) -> bool:
        return bool(self.updates or self.epochs or self.minutes)

    @property
    def prunes_the_encoder(self) -> bool:
        return bool(self.encoder_layers or self.ffn_width or self.skip_prompt)


FRESH_STARTS = ("teacher", "scratch")
STOCK_MODELS = ("autoregressive", "stock_levenshtein")
"""The students that are fairseq's own, and are not exported."""
TYPED_FLAGS = ("spare_slots", "decoder_layers", "encoder_layers", "skip_prompt")
"""A student's settings that stand for the flags of the same names."""
STUDENTS: dict[str, dict[str, Any]] = {
    "fertility": {"model": "fertility", "glancing": True},
    "ctc": {"model": "fertility", "start": "fertility", "spare_slots": 0.4},
    "shallow": {"model": "fertility", "start": "fertility", "decoder_layers": 2, "fast": True},
    "levenshtein": {"model": "levenshtein"},
    "autoregressive": {"model": "autoregressive", "decoder_layers": 1},
}
"""The student sections that every recipe has, with their own defaults."""


class Tuning(Struct):
    eos_penalties: list[float] = []
    first_length_scales: list[float] = []
    keep_biases: list[float] = []
    npd_samples: list[Positive] = []
    store_alone: bool = False
    ter_case_sensitive: bool = False


class Report(Struct):
    split: Literal["test", "valid"] = "test"
    tokenized_bleu: bool = False
    split_compounds: bool = False
    tests: list[Path] = []
    latency: bool = False
    published: dict[str, float] = {}


class Run(Struct):
    stages: list[str] = []
    side_by_side: Positive = 1


class Recipe(Struct):
    corpus: Corpus
    training: Training
    teacher: TeacherSection
    students: Students
    tuning: Tuning
    report: Report
    run: Run
    sections: dict[str, Student]
    """Every student section, in the order of training."""

    @property
    def trained(self) -> dict[str, Student]:
        """The students that it trains. A recipe with drafts trains only an editor."""
        chosen = {name: student for name, student in self.sections.items() if student.is_trained}
        return {n: chosen[n] for n in chosen if unseeded(n) == "levenshtein" or not self.edits}

    @property
    def edits(self) -> bool:
        is_for_a_memory = self.corpus.memory_drafts and self.students.editor_only
        return bool(self.corpus.draft or is_for_a_memory)

    @property
    def trains_a_teacher(self) -> bool:
        teacher = self.teacher
        starts = [student.start for student in self.trained.values()]
        is_needed = teacher.distill or "teacher" in starts
        is_given = teacher.path or teacher.translations or teacher.post_edit
        # An editor gets a teacher only if it asks for its weights.
        is_allowed = not self.edits or self.students.init in ("encoder", "all")
        return is_needed and is_allowed and not is_given

    @property
    def distills(self) -> bool:
        is_given = self.teacher.path or self.teacher.translations or self.teacher.post_edit
        return self.teacher.distill and bool(is_given or self.trains_a_teacher)

    @property
    def may_change_sources(self) -> bool:
        """Given translations and drafts fit the sources only as those are."""
        has_drafts = self.corpus.has_drafts or self.teacher.post_edit
        return self.distills and not (self.teacher.translations or has_drafts)

    def model_name(self, section: str) -> str:
        return renamed(section, "editor") if self.edits else section

    def stage_name(self, section: str) -> str:
        return renamed(section, "train") if self.edits else section

    def origin(self, name: str) -> str | None:
        """The section whose model a student starts from, if it starts from one."""
        start = self.sections[name].start
        if start == "fertility" and unseeded(name) != "ctc" and not self.sections[name].finetune:
            return "ctc" if "ctc" in self.trained else start
        return start if start in self.sections else None

    def add_seeds(self) -> None:
        """A section with several seeds gets a twin for each further one, such as `ctc-seed2`."""
        sections = {}
        for name, student in self.sections.items():
            sections[name] = student
            origin = self.origin(name)
            for number in range(2, student.seeds + 1):
                # It starts from the model with the same number, if there is one.
                start = f"{origin}-seed{number}"
                start = start if start in sections else origin or student.start
                flags = student.flags | {"seed": [str(self._highest_seed(name) + number - 1)]}
                twin = replace(student, start=start, flags=flags, seeds=1)
                sections[f"{name}-seed{number}"] = twin
        self.sections = sections

    def _highest_seed(self, name: str) -> int:
        """Of those that a section's flags may give it."""
        tables = (self.training, self.teacher, self.students, self.sections[name])
        seeds = [whole_number(table.flags, "seed") for table in tables]
        origin = self.origin(name)
        return max(*seeds, self._highest_seed(origin) if origin else 1)

    def place_of(self, key: str) -> tuple[Struct, str]:
        """The section and the field of a key such as corpus.source."""
        section, name = key.split(".")
        return self.sections.get(section) or getattr(self, section), name

    def check(self) -> None:
        corpus = self.corpus
        teacher = self.teacher
        names = list(self.trained)
        if not names:
            others = "" if self.edits else "fertility.updates or "
            raise NatlevError(f"set {others}levenshtein.updates: there is no student to train")
        if self.trains_a_teacher and not (teacher.updates or teacher.minutes):
            raise NatlevError("set teacher.path, or teacher.updates to train a teacher")
        if teacher.minutes and teacher.updates:
            raise NatlevError("teacher.minutes needs teacher.updates=0")
        has_dictionary = corpus.vocabulary_from or (corpus.dictionary and corpus.has_given_subwords)
        if Path(teacher.path).is_file() and not has_dictionary:
            needed = "its corpus.dictionary and its subwords"
            raise NatlevError(f"a checkpoint as teacher.path needs {needed}")
        if teacher.post_edit and not corpus.vocabulary_from:
            raise NatlevError("teacher.post_edit needs a student as corpus.vocabulary_from")
        if teacher.post_edit and (teacher.path or teacher.translations or corpus.has_drafts):
            raise NatlevError("teacher.post_edit has its own teacher and drafts, so give no others")
        if not corpus.has_subwords:
            ways = "corpus.vocabulary_from, corpus.sentencepiece_size or corpus.bpe_merges"
            raise NatlevError(f"set {ways}")
        for key in ("extra_sources", "splices"):
            if getattr(corpus, key) and not self.may_change_sources:
                raise NatlevError(f"corpus.{key} needs a teacher that translates, and no drafts")
        if "ctc" in names and not self.sections["ctc"].spare_slots:
            raise NatlevError("ctc.spare_slots must be above 0")
        for number, name in enumerate(names):
            student = self.sections[name]
            start = student.start
            if student.minutes and (student.updates or student.epochs):
                raise NatlevError(f"{name}.minutes needs {name}.updates=0 and {name}.epochs=0")
            if start == "vocabulary_from":
                if not corpus.vocabulary_from:
                    raise NatlevError(f"{name} starts from corpus.{start}, so set that to a model")
            elif start not in FRESH_STARTS and self.origin(name) not in names[:number]:
                raise NatlevError(f"{name} starts from {start}, so it needs {start}.updates first")
            origin = self.origin(name)
            models = {self.sections[section].model for section in (name, origin or name)}
            if start not in FRESH_STARTS and (stock := models.intersection(STOCK_MODELS)):
                raise NatlevError(f"{name}: the {min(stock)} model starts from no student")
            if self.sections[name].finetune and origin is None:
                raise NatlevError(f"{name}.finetune needs a fertility model as {name}.start")


def unseeded(name: str) -> str:
    """The same name for every seed of a section, a model or a row."""
    return re.sub(r"-seed\d+", "", name)


def renamed(name: str, stem: str) -> str:
    """It keeps its seed: `levenshtein-seed2` with the stem `editor` is `editor-seed2`."""
    return stem + name.removeprefix(unseeded(name))
