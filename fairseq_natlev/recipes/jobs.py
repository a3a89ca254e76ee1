"""The training jobs that a recipe's settings mean. Each is one mapping from flags to values."""

import re
import shlex
from pathlib import Path

from ..errors import NatlevError
from ..formats.model_folder import MODEL_FILE, ModelFolder
from ..modules.config import SIZES
from ..text.hub import is_hub_model
from .settings import Recipe
from .training import Flags, Job
from .work import Work

_FINETUNING = {
    "criterion": "natlev_fertility_finetune",
    "lr": 2e-5,
    "lr_scheduler": "fixed",
    "warmup_updates": 0,
    "glancing_ratio": 0,
    "glancing_final_ratio": 0,
    "glancing_updates": 1,
}


def split_flags(text: str) -> list[str]:
    """Single quotes group words. Double quotes stay, since JSON needs them."""
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace_split, lexer.quotes, lexer.commenters, lexer.escape = True, "'", "", ""
    try:
        return list(lexer)
    except ValueError as error:
        raise NatlevError(f"{text!r}: {error}") from None


def parse_flags(*texts: str) -> Flags:
    """A switch has the value True. A later flag replaces an earlier one."""
    flags, name = Flags(), None
    for word in (word for text in texts for word in split_flags(text)):
        if match := re.fullmatch(r"--([a-z][\w-]*)(?:=(.*))?", word, re.DOTALL):
            name = match[1].replace("-", "_")
            flags[name] = True if match[2] is None else [match[2]]
        elif name is None:
            raise NatlevError(f"expected a flag such as --dropout, not {word!r}")
        else:
            flags[name] = [word] if flags[name] is True else [*flags[name], word]
    return flags


class Jobs:
    def __init__(self, recipe: Recipe, work: Work) -> None:
        self.recipe, self.work = recipe, work

    @property
    def teacher_path(self) -> str:
        trained = self.work.checkpoints("teacher") / "checkpoint_best.pt"
        return str(trained) if self.recipe.trains_a_teacher else self.recipe.teacher.path

    @property
    def teacher_is_a_checkpoint(self) -> bool:
        return self.recipe.trains_a_teacher or Path(self.teacher_path).is_file()

    @property
    def teacher_init(self) -> str:
        """Which of the teacher's weights a student starts from."""
        recipe = self.recipe
        if recipe.students.init != "auto":
            return recipe.students.init
        shares_vocabulary = (
            recipe.teacher.path and recipe.teacher.path == recipe.corpus.vocabulary_from
        )
        return "all" if self.teacher_is_a_checkpoint or shares_vocabulary else "none"

    def kind(self, name: str) -> str:
        """A section that names no model has that of what it starts from."""
        own, origin = self.recipe.sections[name], self.recipe.origin(name)
        if own.model or own.start == "teacher":
            return own.model or "fertility"
        return self.kind(origin) if origin else self._shipped().manifest.kind

    def has_fertility_pass(self, name: str) -> bool:
        own = self.recipe.sections[name]
        if own.start == "vocabulary_from" and (graphs := self._shipped().manifest.network):
            return graphs.info.has_fertility_pass
        origin = self.recipe.origin(name)
        goes_on = origin is not None and self.has_fertility_pass(origin)
        return self.kind(name) == "fertility" or goes_on or "--fertility-start" in own.flags

    def data(self, name: str) -> Path:
        is_distilled = self.recipe.distills and not self.recipe.sections[name].real_targets
        return self.work.distilled if is_distilled else self.work.data

    def teacher(self) -> Job:
        training, own = self.recipe.training, self.recipe.teacher
        flags = {
            "lr": training.lr,
            "lr_scheduler": "inverse_sqrt",
            "warmup_updates": training.warmup,
            "arch": "transformer",
            "share_all_embeddings": True,
            "ddp_backend": "legacy_ddp",  # stock layers hold unused weights
            "criterion": "label_smoothed_cross_entropy",
            "skip_invalid_size_inputs_valid_test": True,
            **SIZES[training.size],
            **parse_flags(training.flags, training.shape, own.flags),
        }
        return Job("teacher", self.work, self.work.data, training, flags, {}, own.updates)

    def student(self, name: str) -> Job:
        recipe, own = self.recipe, self.recipe.sections[name]
        flags = self._common(name) | parse_flags(recipe.students.flags) | self._own_flags(name)
        files: Flags = {}
        if own.checkpoint is not None:
            files["finetune_from_model"] = own.checkpoint
        elif origin := recipe.origin(name):
            files["start_from"] = self.work.model(origin) / MODEL_FILE
        elif own.start == "vocabulary_from":
            files["start_from"] = self._shipped().path / MODEL_FILE
        elif self.teacher_init != "none" or "teacher_init" in flags:
            files["teacher"] = self.teacher_path
            flags.setdefault("teacher_init", self.teacher_init)
            if recipe.teacher.prompt and is_hub_model(self.teacher_path):
                flags.setdefault("prompt", recipe.teacher.prompt)
        if "teacher" not in files:
            flags.pop("teacher_init", None)
        folder = "editor" if recipe.edits else name
        return Job(
            folder,
            self.work,
            self.data(name),
            recipe.training,
            flags,
            files,
            own.updates,
            own.epochs,
        )

    def finetuned(self, name: str) -> Job:
        """The paper's fine-tuning of a student."""
        flags = self._common(name) | self._own_flags(name) | _FINETUNING
        files = {
            "teacher": self.teacher_path,
            "finetune_from_model": self.work.model(name) / MODEL_FILE,
        }
        updates = self.recipe.sections[name].finetune_updates
        return Job(
            finetuned_name(name),
            self.work,
            self.data(name),
            self.recipe.training,
            flags,
            files,
            updates,
        )

    def _shipped(self) -> ModelFolder:
        return ModelFolder(self.recipe.corpus.vocabulary_from)

    def _is_pretrained(self, name: str) -> bool:
        """Whether its weights go back to a T5, a Marian model or a shipped model."""
        if origin := self.recipe.origin(name):
            return self._is_pretrained(origin)
        if self.recipe.sections[name].start == "vocabulary_from":
            return True
        return self.teacher_init != "none" and not self.teacher_is_a_checkpoint

    def _common(self, name: str) -> Flags:
        recipe, own, kind = self.recipe, self.recipe.sections[name], self.kind(name)
        training, corpus = recipe.training, recipe.corpus
        is_linear = recipe.students.schedule == "linear"
        flags: Flags = {
            "lr": own.lr or training.lr,
            "lr_scheduler": "polynomial_decay" if is_linear else "inverse_sqrt",
            "warmup_updates": own.warmup or recipe.students.warmup or training.warmup,
            "task": f"natlev_{kind}",
            "arch": f"natlev_{kind}_{training.size}",
            "criterion": f"natlev_{kind}",
            "eval_bleu": True,
            "best_checkpoint_metric": "bleu",
            "maximize_best_checkpoint_metric": True,
            "eval_tokenized_bleu": not (
                corpus.tokenizer
                or corpus.sentencepiece_size
                or corpus.sentencepiece_model
                or corpus.vocabulary_from
            ),
        }
        if self._is_pretrained(name):
            flags["optimizer"] = "relative_adam"
        return flags | parse_flags(training.flags, training.shape)

    def _own_flags(self, name: str) -> Flags:
        """A fertility model goes on with the flags of the one that it starts from."""
        own, origin, flags = self.recipe.sections[name], self.recipe.origin(name), Flags()
        if origin is not None and self.kind(origin) == "fertility":
            earlier = self._own_flags(origin)
            if self.kind(name) == "fertility":
                flags = earlier | ({"glancing_ratio": 0.3} if earlier.get("glancing_ratio") else {})
            else:
                flags = {"fertility_start": True, "rollin_own": 0}
        elif own.start == "vocabulary_from" and self.kind(name) != self._shipped().manifest.kind:
            flags = {"fertility_start": True, "rollin_own": 0}
        if own.glancing:
            flags |= {
                "copy_encoder_states": self.kind(name) == "fertility",
                "glancing_ratio": 0.5,
                "glancing_final_ratio": 0.3,
            }
            flags["glancing_updates"] = own.updates or None
        typed = {"spare_slots": own.spare_slots, "decoder_layers": own.decoder_layers}
        flags |= {key: value for key, value in typed.items() if value}
        if self.recipe.corpus.draft:
            flags["draft_lang"] = self.recipe.corpus.draft
        return flags | parse_flags(own.flags)


def finetuned_name(name: str) -> str:
    return "finetuned" if name == "fertility" else f"{name}-finetuned"
