"""A recipe's settings. docs/recipes.md describes each."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from ..errors import NatlevError


@dataclass
class Corpus:
    source: str = "en"
    target: str = "de"
    draft: str = ""
    toy: bool = False
    sentencepiece_size: int = 0
    sentencepiece_model: Path | None = None
    bpe_merges: int = 0
    bpe_codes: Path | None = None
    dictionary: Path | None = None
    vocabulary_from: str = ""
    tokenizer: Literal["", "moses"] = ""
    lowercase: bool = False
    memory_drafts: bool = False
    encoding: str = ""


@dataclass
class Training:
    size: Literal["tiny", "iwslt", "base", "big"] = "base"
    shape: str = ""
    tokens_per_update: int = 4096
    max_tokens: int = 8192
    lr: float = 0.0005
    warmup: int = 4000
    average: int = 5
    workers: int = 0
    bfloat16: bool = False
    flags: str = ""


@dataclass
class Teacher:
    path: str = ""
    translations: Path | None = None
    prompt: str = ""
    source_code: str = ""
    target_code: str = ""
    beam: int = 4
    engine: Literal["auto", "fairseq", "ctranslate2"] = "auto"
    distill: bool = True
    updates: int = 100_000
    flags: str = ""


@dataclass
class Students:
    init: Literal["auto", "none", "encoder", "all"] = "auto"
    schedule: Literal["inverse_sqrt", "linear"] = "inverse_sqrt"
    warmup: int = 0
    flags: str = ""


@dataclass
class Student:
    updates: int = 0
    lr: float = 0.0
    warmup: int = 0
    flags: str = ""
    decoding: str = ""


@dataclass
class Fertility(Student):
    glancing: bool = True
    finetune_updates: int = 0


@dataclass
class Ctc(Student):
    spare_slots: float = 0.4


@dataclass
class Levenshtein(Student):
    start: Literal["teacher", "fertility"] = "teacher"
    checkpoint: Path | None = None


@dataclass
class Shallow(Student):
    decoder_layers: int = 2


@dataclass
class Tuning:
    eos_penalties: list[float] = field(default_factory=list)
    first_length_scales: list[float] = field(default_factory=list)
    keep_biases: list[float] = field(default_factory=list)
    npd_samples: list[int] = field(default_factory=list)


@dataclass
class Run:
    stages: list[str] = field(default_factory=list)


@dataclass
class Recipe:
    corpus: Corpus = field(default_factory=Corpus)
    training: Training = field(default_factory=Training)
    teacher: Teacher = field(default_factory=Teacher)
    students: Students = field(default_factory=Students)
    fertility: Fertility = field(default_factory=Fertility)
    ctc: Ctc = field(default_factory=Ctc)
    levenshtein: Levenshtein = field(default_factory=Levenshtein)
    shallow: Shallow = field(default_factory=Shallow)
    tuning: Tuning = field(default_factory=Tuning)
    run: Run = field(default_factory=Run)

    @property
    def edits(self) -> bool:
        """Whether it trains one editor on drafts, in place of the students."""
        return bool(self.corpus.draft or self.corpus.memory_drafts)

    @property
    def trains_a_teacher(self) -> bool:
        return not (self.teacher.path or self.teacher.translations or self.edits)

    @property
    def one_pass(self) -> str:
        """The stage whose model later ones start from."""
        return "ctc" if self.ctc.updates else "fertility"

    def check(self) -> None:
        corpus, teacher = self.corpus, self.teacher
        given = corpus.sentencepiece_model or corpus.bpe_codes or corpus.vocabulary_from
        faults = {
            "set fertility.updates or levenshtein.updates: there is no student to train": not (
                self.fertility.updates or self.levenshtein.updates
            ),
            "an editor needs levenshtein.updates": self.edits and not self.levenshtein.updates,
            "give teacher.path or teacher.translations, not both": teacher.path
            and teacher.translations,
            "teacher.updates must be above 0, or give teacher.path": self.trains_a_teacher
            and not teacher.updates,
            "a checkpoint as teacher.path needs its corpus.dictionary and its subwords": (
                Path(teacher.path).is_file() and not (corpus.dictionary and given)
            ),
            "set corpus.sentencepiece_size or corpus.bpe_merges": not (
                given or corpus.sentencepiece_size or corpus.bpe_merges
            ),
            "ctc.updates and shallow.updates need fertility.updates": (
                (self.ctc.updates or self.shallow.updates) and not self.fertility.updates
            ),
            "ctc.spare_slots must be above 0": not self.ctc.spare_slots,
            'levenshtein.start = "fertility" needs fertility.updates': (
                self.levenshtein.updates
                and self.levenshtein.start == "fertility"
                and not self.fertility.updates
            ),
            "teacher.beam, training.average and training.max_tokens must be above 0": not (
                teacher.beam and self.training.average and self.training.max_tokens
            ),
        }
        for fault, found in faults.items():
            if found:
                raise NatlevError(fault)
