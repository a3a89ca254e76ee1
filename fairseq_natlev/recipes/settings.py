"""A recipe's settings. docs/recipes.md describes each."""

from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from ..errors import NatlevError
from ..formats.manifests import Count

Positive = Annotated[int, Meta(ge=1)]
Rate = Annotated[float, Meta(ge=0, le=1e6)]


class Corpus(Struct):
    source: str = "en"
    target: str = "de"
    draft: str = ""
    toy: bool = False
    url: str = ""
    url_splits: list[str] = []
    sentencepiece_size: Count = 0
    sentencepiece_model: Path | None = None
    bpe_merges: Count = 0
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
    new_words: Annotated[float, Meta(ge=0, le=1)] = 0.0
    restyle: bool = False

    @property
    def has_given_subwords(self) -> bool:
        return bool(self.sentencepiece_model or self.bpe_codes or self.vocabulary_from)


class Training(Struct):
    size: Literal["tiny", "iwslt", "base", "big"] = "base"
    shape: str = ""
    tokens_per_update: Count = 4096
    max_tokens: Positive = 8192
    lr: Rate = 0.0005
    warmup: Count = 4000
    average: Positive = 5
    workers: Count = 0
    bfloat16: bool = False
    flags: str = ""


class TeacherSection(Struct):
    path: str = ""
    translations: Path | None = None
    prompt: str = ""
    source_code: str = ""
    target_code: str = ""
    beam: Positive = 4
    engine: Literal["auto", "ctranslate2", "fairseq", "transformers"] = "auto"
    precision: Literal["auto", "float32", "float16", "bfloat16", "int8"] = "auto"
    distill: bool = True
    min_bleu: Rate = 0.1
    updates: Count = 100_000
    flags: str = ""


class Students(Struct):
    init: Literal["auto", "none", "encoder", "all"] = "auto"
    schedule: Literal["inverse_sqrt", "linear"] = "inverse_sqrt"
    warmup: Count = 0
    flags: str = ""
    editor_only: bool = True


class Student(Struct):
    model: Literal["", "fertility", "levenshtein"] = ""
    start: str = "teacher"
    checkpoint: Path | None = None
    updates: Count = 0
    epochs: Rate = 0.0
    lr: Rate = 0.0
    warmup: Count = 0
    flags: str = ""
    decoding: str = ""
    glancing: bool = False
    spare_slots: Rate = 0.0
    decoder_layers: Count = 0
    finetune_updates: Count = 0
    finetune_flags: str = ""
    real_targets: bool = False
    fast: bool = False

    @property
    def is_trained(self) -> bool:
        return bool(self.updates or self.epochs)


TYPED_FLAGS = ("spare_slots", "decoder_layers")
"""A student's settings that stand for the flags of the same names."""
STUDENTS: dict[str, dict[str, Any]] = {
    "fertility": {"model": "fertility", "glancing": True},
    "ctc": {"model": "fertility", "start": "fertility", "spare_slots": 0.4},
    "shallow": {"model": "fertility", "start": "fertility", "decoder_layers": 2, "fast": True},
    "levenshtein": {"model": "levenshtein"},
}
"""The student sections that every recipe has, with their own defaults."""


class Tuning(Struct):
    eos_penalties: list[float] = []
    first_length_scales: list[float] = []
    keep_biases: list[float] = []
    npd_samples: list[Positive] = []


class Report(Struct):
    tokenized_bleu: bool = False
    split_compounds: bool = False
    tests: list[Path] = []
    published: dict[str, float] = {}


class Run(Struct):
    stages: list[str] = []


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
        chosen = {name: own for name, own in self.sections.items() if own.is_trained}
        return {n: own for n, own in chosen.items() if n == "levenshtein" or not self.edits}

    @property
    def edits(self) -> bool:
        is_for_a_memory = self.corpus.memory_drafts and self.students.editor_only
        return bool(self.corpus.draft or is_for_a_memory)

    @property
    def trains_a_teacher(self) -> bool:
        teacher, starts = self.teacher, [own.start for own in self.trained.values()]
        is_needed = teacher.distill or "teacher" in starts
        return is_needed and not (teacher.path or teacher.translations or self.edits)

    @property
    def distills(self) -> bool:
        teacher = self.teacher
        return teacher.distill and bool(
            self.trains_a_teacher or teacher.path or teacher.translations
        )

    @property
    def new_words(self) -> float:
        """Given translations and drafts fit the sources only as those are."""
        is_fixed = self.teacher.translations or self.corpus.draft or self.corpus.memory_drafts
        return 0.0 if is_fixed else self.corpus.new_words

    @property
    def best_fertility_model(self) -> str:
        return "ctc" if "ctc" in self.trained else "fertility"

    def origin(self, name: str) -> str | None:
        """The section whose model a student starts from, if it starts from one."""
        start = self.sections[name].start
        if start == "fertility" and name != "ctc":
            return self.best_fertility_model
        return start if start in self.sections else None

    def check(self) -> None:
        corpus, teacher, names = self.corpus, self.teacher, list(self.trained)
        if not names:
            wanted = (
                "levenshtein.updates" if self.edits else "fertility.updates or levenshtein.updates"
            )
            raise NatlevError(f"set {wanted}: there is no student to train")
        if self.trains_a_teacher and not teacher.updates:
            raise NatlevError("set teacher.path, or teacher.updates to train a teacher")
        has_dictionary = corpus.vocabulary_from or (corpus.dictionary and corpus.has_given_subwords)
        if Path(teacher.path).is_file() and not has_dictionary:
            raise NatlevError(
                "a checkpoint as teacher.path needs its corpus.dictionary and its subwords"
            )
        if not (corpus.has_given_subwords or corpus.sentencepiece_size or corpus.bpe_merges):
            raise NatlevError(
                "set corpus.vocabulary_from, corpus.sentencepiece_size or corpus.bpe_merges"
            )
        if corpus.extra_sources and (
            not self.distills or teacher.translations or self.edits or corpus.memory_drafts
        ):
            raise NatlevError("corpus.extra_sources needs a teacher that translates, and no drafts")
        if "ctc" in names and not self.sections["ctc"].spare_slots:
            raise NatlevError("ctc.spare_slots must be above 0")
        for number, name in enumerate(names):
            start = self.sections[name].start
            if start == "vocabulary_from" and not corpus.vocabulary_from:
                raise NatlevError(
                    f"{name} starts from corpus.vocabulary_from, so set that to a model"
                )
            if (
                start not in ("teacher", "vocabulary_from")
                and self.origin(name) not in names[:number]
            ):
                raise NatlevError(
                    f"{name} starts from {start}, so it needs {start}.updates, before it"
                )
