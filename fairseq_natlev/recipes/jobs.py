"""The training jobs that a recipe's settings mean."""

import itertools
import shlex
from pathlib import Path
from typing import Any

from ..errors import NatlevError
from ..modules.config import SIZES
from ..teachers.marian import marian_settings
from .settings import Recipe, Student
from .training import Job, as_flags


def split_flags(text: str) -> list[str]:
    """Quotes group words, except the double ones, which JSON needs."""
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace_split, lexer.quotes, lexer.commenters, lexer.escape = True, "'", "", ""
    try:
        return list(lexer)
    except ValueError as error:
        raise NatlevError(f"{text!r}: {error}") from None


class Jobs:
    def __init__(self, recipe: Recipe, work: Path, data: Path) -> None:
        """`data` is what the students train on."""
        self.recipe, self.work, self.data = recipe, work, data

    @property
    def teacher_path(self) -> str:
        trained = self.work / "checkpoints/teacher/checkpoint_best.pt"
        return str(trained) if self.recipe.trains_a_teacher else self.recipe.teacher.path

    @property
    def teacher_is_a_checkpoint(self) -> bool:
        return self.recipe.trains_a_teacher or Path(self.teacher_path).is_file()

    @property
    def lent(self) -> str:
        """Which of the teacher's weights a student starts from."""
        recipe = self.recipe
        is_marian = (
            bool(recipe.teacher.path) and recipe.teacher.path == recipe.corpus.vocabulary_from
        )
        possible = "all" if self.teacher_is_a_checkpoint or is_marian else "none"
        return possible if recipe.students.init == "auto" else recipe.students.init

    def model_file(self, name: str) -> Path:
        return self.work / "models" / name / "model.pt"

    def _job(
        self,
        name: str,
        data: Path,
        updates: int,
        schedule: dict[str, Any],
        flags: list[str],
        **files: Any,
    ) -> Job:
        training = self.recipe.training
        everything = [*split_flags(training.flags), *flags]
        chosen = [b for a, b in itertools.pairwise(everything) if a == "--lr-scheduler"]
        if chosen and chosen[-1] != schedule["lr_scheduler"]:
            schedule = {"lr": schedule["lr"]}  # another scheduler would not know our flags
        return Job(name, self.work, data, updates, as_flags(schedule) + everything, files, training)

    def teacher(self) -> Job:
        training, teacher = self.recipe.training, self.recipe.teacher
        schedule = {
            "lr": training.lr,
            "lr_scheduler": "inverse_sqrt",
            "warmup_updates": training.warmup,
        }
        # Stock layers hold unused weights, which pytorch_ddp refuses.
        flags = """--arch transformer --share-all-embeddings --ddp-backend legacy_ddp
            --criterion label_smoothed_cross_entropy
            --skip-invalid-size-inputs-valid-test""".split()
        flags += as_flags(SIZES[training.size]) + split_flags(f"{training.shape} {teacher.flags}")
        return self._job("teacher", self.work / "data", teacher.updates, schedule, flags)

    def _student(self, name: str, kind: str, own: Student, flags: str, **files: Any) -> Job:
        training, students = self.recipe.training, self.recipe.students
        warmup = own.warmup or students.warmup or training.warmup
        schedule = {
            "lr": own.lr or training.lr,
            "lr_scheduler": "inverse_sqrt",
            "warmup_updates": warmup,
        }
        if students.schedule == "linear":
            schedule |= {"lr_scheduler": "polynomial_decay", "total_num_update": own.updates}
            schedule["warmup_updates"] = min(warmup, own.updates // 2)
        fixed = f"""--task natlev_{kind} --arch natlev_{kind}_{training.size}
            --criterion natlev_{kind} --eval-bleu --best-checkpoint-metric bleu
            --maximize-best-checkpoint-metric""".split()
        corpus = self.recipe.corpus
        if not (
            corpus.tokenizer
            or corpus.sentencepiece_size
            or corpus.sentencepiece_model
            or corpus.vocabulary_from
        ):
            fixed.append("--eval-tokenized-bleu")
        if self.lent != "none" and not self.teacher_is_a_checkpoint:
            fixed += as_flags(marian_settings(self.teacher_path))
        shared = students.flags
        if not files and (self.lent != "none" or "--teacher-init" in shared):
            files = {"teacher": self.teacher_path}
            fixed += ["--teacher-init", self.lent]
        elif "finetune_from_model" in files and "teacher" in files:
            shared = ""
        text = f"{training.shape} {shared} {flags}"
        return self._job(name, self.data, own.updates, schedule, fixed + split_flags(text), **files)

    def _fertility_flags(self) -> str:
        own = self.recipe.fertility
        glancing = f"""--copy-encoder-states --glancing-ratio 0.5 --glancing-final-ratio 0.3
            --glancing-updates {own.updates}"""
        return f"{glancing * own.glancing} {own.flags}"

    def fertility(self) -> Job:
        return self._student(
            "fertility", "fertility", self.recipe.fertility, self._fertility_flags()
        )

    def finetuned(self) -> Job:
        flags = f"""{self._fertility_flags()} --criterion natlev_fertility_finetune --lr 2e-5
            --lr-scheduler fixed --warmup-updates 0 --glancing-ratio 0 --glancing-final-ratio 0
            --glancing-updates 1"""
        own = Student(self.recipe.fertility.finetune_updates)
        files = {"teacher": self.teacher_path, "finetune_from_model": self.model_file("fertility")}
        job = self._student("finetuned", "fertility", own, flags, **files)
        while "--total-num-update" in job.flags:  # the fixed scheduler does not know it
            place = job.flags.index("--total-num-update")
            del job.flags[place : place + 2]
        return job

    def _spare_slots(self) -> str:
        own = self.recipe.ctc
        return f"--spare-slots {own.spare_slots}" * bool(own.updates)

    def _going_on(self, name: str, own: Student, lender: str, flags: str = "") -> Job:
        glancing = "--glancing-ratio 0.3" * self.recipe.fertility.glancing
        flags = f"{self._fertility_flags()} {glancing} {self._spare_slots()} {flags} {own.flags}"
        return self._student(name, "fertility", own, flags, start_from=self.model_file(lender))

    def ctc(self) -> Job:
        return self._going_on("ctc", self.recipe.ctc, "fertility")

    def shallow(self) -> Job:
        own = self.recipe.shallow
        layers = f"--decoder-layers {own.decoder_layers}"
        return self._going_on("shallow", own, self.recipe.one_pass, layers)

    def levenshtein(self) -> Job:
        own, draft = self.recipe.levenshtein, self.recipe.corpus.draft
        name = "editor" if self.recipe.edits else "levenshtein"
        flags, files = f"--draft-lang {draft} " * bool(draft) + own.flags, {}
        if own.checkpoint is not None:
            files = {"finetune_from_model": own.checkpoint}
        elif own.start == "fertility":
            flags = f"--fertility-start --rollin-own 0 {self._spare_slots()} {flags}"
            files = {"start_from": self.model_file(self.recipe.one_pass)}
        return self._student(name, "levenshtein", own, flags, **files)
