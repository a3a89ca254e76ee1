"""The training jobs that a recipe's settings mean. Each is one mapping from flags to values."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ..convert.pretrained import is_hub_model
from ..convert.stock import SIDES
from ..distillation.distill import DistillSettings
from ..distillation.teachers import TeacherOptions
from ..formats.data_folder import FIRST_PASS_LANG, MEMORY_LANG
from ..formats.model_folder import MODEL_FILE, ModelFolder
from ..messages import NatlevError
from ..modules.config import SIZES
from ..registration import import_plugin
from ..tasks.checkpoints import load_state
from .settings import FRESH_STARTS, TYPED_FLAGS, Flags, Recipe, merged, renamed, unseeded
from .training import Job
from .work import Work

START = "start.pt"
"""A stock student's first weights, in its folder of checkpoints."""
_TRANSFORMER = {
    "arch": "transformer",
    "share_all_embeddings": True,
    "ddp_backend": "legacy_ddp",  # stock layers hold unused weights
    "criterion": "label_smoothed_cross_entropy",
    "skip_invalid_size_inputs_valid_test": True,
}
_STOCK_LEVENSHTEIN = {
    "task": "translation_lev",
    "arch": "levenshtein_transformer",
    "criterion": "nat_loss",
    "noise": "random_delete",
}
_GLANCING_SCHEDULE = ("glancing_final_ratio", "glancing_updates")
_NEEDED_BY = {
    "glancing_ratio": _GLANCING_SCHEDULE,
    "eval_bleu": (
        "best_checkpoint_metric",
        "maximize_best_checkpoint_metric",
        "eval_tokenized_bleu",
    ),
}
_FINETUNING_RATE = {"lr": 2e-5, "lr_scheduler": "fixed", "warmup_updates": 0}
_FINETUNING = {
    "criterion": "natlev_fertility_finetune",
    "glancing_ratio": 0,
    "glancing_final_ratio": 0,
    "glancing_updates": 1,
}


class Jobs:
    def __init__(self, recipe: Recipe, work: Work) -> None:
        self.recipe = recipe
        self.work = work

    @property
    def teacher_path(self) -> str:
        teacher = self.recipe.teacher
        trained = self.work.checkpoints("teacher") / f"checkpoint_{teacher.checkpoint}.pt"
        return str(trained) if self.recipe.trains_a_teacher else teacher.path

    @property
    def teacher_is_a_checkpoint(self) -> bool:
        return self.recipe.trains_a_teacher or Path(self.teacher_path).is_file()

    @property
    def teacher_key(self) -> Path | str | None:
        """What a stage that uses the teacher depends on, beside the stage "teacher"."""
        teacher = self.recipe.teacher
        if self.recipe.trains_a_teacher:
            return "last" if teacher.checkpoint == "last" else None
        return Path(teacher.path or "none")

    def teacher_settings(self) -> DistillSettings:
        teacher = self.recipe.teacher
        names = ("prompt", "source_code", "target_code")
        texts: dict[str, Any] = {name: getattr(teacher, name) or None for name in names}
        options = TeacherOptions(teacher.engine, teacher.beam, precision=teacher.precision, **texts)
        settings = DistillSettings(Path(self.teacher_path), self.work.distilled, options)
        return replace(settings, overwrite=True, min_bleu=teacher.min_bleu)

    @property
    def teacher_init(self) -> str:
        """Which of the teacher's weights a student starts from."""
        recipe = self.recipe
        if recipe.students.init != "auto":
            return recipe.students.init
        path = recipe.teacher.path
        shares_vocabulary = path and path == recipe.corpus.vocabulary_from
        return "all" if self.teacher_is_a_checkpoint or shares_vocabulary else "none"

    def kind(self, name: str) -> str:
        """A section that names no model has that of what it starts from."""
        settings = self.recipe.sections[name]
        origin = self.recipe.origin(name)
        if settings.model or settings.start in FRESH_STARTS:
            return settings.model or "fertility"
        return self.kind(origin) if origin else self._shipped.manifest.kind

    def has_fertility_pass(self, name: str) -> bool:
        settings = self.recipe.sections[name]
        if self._given(name).get("fertility_start") is False:
            return False
        if settings.start == "vocabulary_from" and (graphs := self._shipped.manifest.network):
            return graphs.info.has_fertility_pass
        origin = self.recipe.origin(name)
        goes_on = origin is not None and self.has_fertility_pass(origin)
        return (
            self.kind(name) == "fertility"
            or goes_on
            or bool(self._given(name).get("fertility_start"))
        )

    def needs_fertilities(self, name: str) -> bool:
        given = self._given(name)
        is_plain_ctc = given.get("uniform_copy") and given.get("spare_slots")
        return self.has_fertility_pass(name) and not (is_plain_ctc or self.edits_in_one_pass(name))

    def edits_in_one_pass(self, name: str) -> bool:
        return bool(self._given(name).get("one_pass_edits"))

    def is_finetuned(self, name: str) -> bool:
        return bool(self.recipe.sections[name].finetune_updates) and self.teacher_is_a_checkpoint

    def shipped(self, name: str) -> Path | None:
        """The shipped model that a student goes back to."""
        if origin := self.recipe.origin(name):
            return self.shipped(origin)
        is_shipped = self.recipe.sections[name].start == "vocabulary_from"
        return Path(self.recipe.corpus.vocabulary_from) if is_shipped else None

    def data(self, name: str) -> Path:
        is_distilled = self.recipe.distills and not self.recipe.sections[name].real_targets
        return self.work.distilled if is_distilled else self.work.data

    def teacher(self) -> Job:
        training = self.recipe.training
        settings = self.recipe.teacher
        flags = {
            "lr": training.lr,
            "lr_scheduler": "timed_decay" if settings.minutes else "inverse_sqrt",
            "warmup_updates": training.warmup,
            **_TRANSFORMER,
            **SIZES[training.size],
            **merged(training.flags, training.shape, settings.flags),
        }
        job = Job("teacher", self.work, self.work.data, training, flags, {}, settings.updates)
        job.minutes = settings.minutes
        job.switched_off = [name for name, value in flags.items() if value is False]
        return job

    def stock_student(self, name: str) -> Job:
        """fairseq's own model in the teacher's size, trained as the other students are."""
        recipe = self.recipe
        settings = self.recipe.sections[name]
        files = Flags()
        flags = self.teacher().flags | self._rate(name)
        if self.teacher_is_a_checkpoint and not recipe.trains_a_teacher:
            stored = load_state(self.teacher_path)["cfg"].model
            flags |= {key: getattr(stored, key) for key in (*SIZES["tiny"], "share_all_embeddings")}
            flags.pop("post_norm", None)  # our flag for what the teacher's settings say already
        flags["decoder_layers"] = settings.decoder_layers or flags["decoder_layers"]
        starts_from_the_teacher = self.teacher_is_a_checkpoint and settings.start == "teacher"
        if settings.model == "stock_levenshtein":
            starts_from_the_teacher &= self.teacher_init == "all"
            flags |= _STOCK_LEVENSHTEIN
        if starts_from_the_teacher:
            files["finetune_from_model"] = self.work.checkpoints(name) / START
        return self._job(name, name, merged(flags, settings.flags), files)

    def student(self, name: str) -> Job:
        recipe = self.recipe
        settings = self.recipe.sections[name]
        if settings.finetune:
            if not self.teacher_is_a_checkpoint or self.kind(name) != "fertility":
                raise NatlevError(f"{name}.finetune needs a fertility model and a fairseq teacher")
            job = self._finetuning(name, name, str(recipe.origin(name)))
            job.flags["lr"] = settings.lr or job.flags["lr"]
            return job
        flags = self._merged(name, self._common(name) | self._defaults(name))
        files: Flags = {}
        if settings.checkpoint is not None:
            files["finetune_from_model"] = settings.checkpoint
        elif origin := recipe.origin(name):
            files["start_from"] = self.work.model(origin) / MODEL_FILE
        elif settings.start == "vocabulary_from":
            files["start_from"] = self._shipped.path / MODEL_FILE
        elif settings.start == "teacher" and (
            self.teacher_init != "none" or "teacher_init" in flags
        ):
            files["teacher"] = self.teacher_path
            flags.setdefault("teacher_init", self.teacher_init)
            if recipe.teacher.prompt and is_hub_model(self.teacher_path):
                flags.setdefault("prompt", recipe.teacher.prompt)
        if "teacher" not in files:
            flags.pop("teacher_init", None)
        edits_matches = recipe.corpus.memory_drafts and self.kind(name) == "levenshtein"
        job = self._job(recipe.model_name(name), name, flags, files)
        job.switched_off = [flag for flag, value in self._given(name).items() if value is False]
        job.data_flags = {"draft_lang": MEMORY_LANG} if edits_matches else {}
        if settings.plugin is not None:
            import_plugin(settings.plugin)  # it may add decoding flags, which planning reads
            job.plugin = settings.plugin
        return job

    def _merged(self, name: str, usual: Flags) -> Flags:
        """The usual flags under the given ones. One that is removed takes those that need it."""
        given = self._given(name)
        flags = merged(usual, given)
        for needed, others in _NEEDED_BY.items():
            if needed in usual and flags.get(needed) in (None, False, ["0"]):
                flags = {n: v for n, v in flags.items() if n not in others or n in given}
        return {n: v for n, v in flags.items() if given.get(n) is not False}

    def _job(self, name: str, section: str, flags: Flags, files: Flags) -> Job:
        settings = self.recipe.sections[section]
        length = settings.updates, settings.epochs, settings.minutes
        return Job(name, self.work, self.data(section), self.recipe.training, flags, files, *length)

    def finetuned(self, name: str) -> Job:
        """The paper's fine-tuning of a student."""
        updates = self.recipe.sections[name].finetune_updates
        job = self._finetuning(finetuned_name(name), name, name)
        return replace(job, updates=updates, epochs=0, minutes=0)

    def _finetuning(self, model: str, name: str, start: str) -> Job:
        flags = self._merged(name, self._common(name) | self._defaults(name) | _FINETUNING_RATE)
        flags |= _FINETUNING | self.recipe.sections[name].finetune_flags
        flags.pop("teacher_init", None)
        weights = self.work.model(start) / MODEL_FILE
        files = {"teacher": self.teacher_path, "finetune_from_model": weights}
        return self._job(model, name, flags, files)

    @cached_property
    def _shipped(self) -> ModelFolder:
        return ModelFolder(self.recipe.corpus.vocabulary_from)

    def is_pretrained(self, name: str) -> bool:
        """Whether its weights go back to a T5, a Marian model or a shipped model."""
        if origin := self.recipe.origin(name):
            return self.is_pretrained(origin)
        start = self.recipe.sections[name].start
        if start != "teacher":
            return start == "vocabulary_from"
        return self.teacher_init != "none" and not self.teacher_is_a_checkpoint

    def _rate(self, name: str) -> Flags:
        recipe = self.recipe
        settings = self.recipe.sections[name]
        training = self.recipe.training
        scheduler = "polynomial_decay" if recipe.students.schedule == "linear" else "inverse_sqrt"
        return {
            "lr": settings.lr or training.lr,
            "lr_scheduler": "timed_decay" if settings.minutes else scheduler,
            "warmup_updates": settings.warmup or recipe.students.warmup or training.warmup,
        }

    def _common(self, name: str) -> Flags:
        recipe = self.recipe
        kind = self.kind(name)
        flags = self._rate(name) | {
            "task": f"natlev_{kind}",
            "arch": f"natlev_{kind}_{recipe.training.size}",
            "criterion": f"natlev_{kind}",
            "eval_bleu": True,
            "best_checkpoint_metric": "bleu",
            "maximize_best_checkpoint_metric": True,
            "eval_tokenized_bleu": not recipe.corpus.is_raw,
        }
        if self.is_pretrained(name):
            flags["optimizer"] = "relative_adam"
        return flags

    def _continued(self, name: str) -> str | None:
        """A fertility model goes on with the flags of the one that it starts from."""
        origin = self.recipe.origin(name)
        return origin if origin and self.kind(origin) == self.kind(name) == "fertility" else None

    def _defaults(self, name: str) -> Flags:
        """What a section's start and its settings imply. Any flag that is given wins."""
        settings = self.recipe.sections[name]
        origin = self.recipe.origin(name)
        flags = Flags()
        if earlier := self._continued(name):
            flags = self._defaults(earlier)
            flags |= {"glancing_ratio": 0.3} if flags.get("glancing_ratio") else {}
        elif (origin is not None and self.kind(origin) == "fertility") or (
            settings.start == "vocabulary_from" and self.kind(name) != self._shipped.manifest.kind
        ):
            flags = {"fertility_start": True, "rollin_own": 0}
        if settings.glancing:
            flags |= {
                "copy_encoder_states": self.kind(name) == "fertility",
                "glancing_ratio": 0.5,
                "glancing_final_ratio": 0.3,
            }
            flags["glancing_updates"] = settings.updates or None
        if settings.minutes:  # the ratio cannot fall over updates whose number is unknown
            flags = {n: v for n, v in flags.items() if n not in _GLANCING_SCHEDULE}
        if self.recipe.corpus.draft:
            flags["draft_lang"] = self.recipe.corpus.draft
        elif self.recipe.teacher.post_edit and self.kind(name) == "levenshtein":
            flags["draft_lang"] = FIRST_PASS_LANG
        return flags

    def _given(self, name: str) -> Flags:
        """From the most general section to the student's own."""
        recipe = self.recipe
        settings = self.recipe.sections[name]
        flags = merged(recipe.training.flags, recipe.training.shape, recipe.students.flags)
        if earlier := self._continued(name):
            flags = self._given(earlier)
        flags |= {key: getattr(settings, key) for key in TYPED_FLAGS if getattr(settings, key)}
        if settings.ffn_width:
            flags |= {f"{side}_ffn_embed_dim": settings.ffn_width for side in SIDES}
        is_frozen = merged(flags, settings.flags).get("freeze_encoder")
        if settings.prunes_the_encoder and is_frozen and self.kind(name) == "fertility":
            flags["imitate_encoder"] = True
        return merged(flags, settings.flags)


def finetuned_name(name: str) -> str:
    return renamed(name, "finetuned") if unseeded(name) == "fertility" else f"{name}-finetuned"


def finetuning_stage(name: str) -> str:
    return "finetune" if name == "fertility" else f"finetune-{name}"
