"""The tasks' flags."""

from dataclasses import dataclass, make_dataclass
from typing import Any, Optional

from fairseq.dataclass import ChoiceEnum
from fairseq.tasks.translation import TranslationConfig
from omegaconf import II

from ..models.config import setting
from ..options import OPTIONS, DecodingOptions

TeacherInit = ChoiceEnum(["none", "encoder", "all"])
# The decoding options that fairseq has no flag for.
TASK_OPTIONS = [
    name
    for name, option in OPTIONS.items()
    if not (option.fairseq or option.needs_text or name == "seed")
]
_DecodingFlags: Any = make_dataclass(
    "_DecodingFlags",
    [
        (name, Optional[type(getattr(DecodingOptions, name))], setting(None, OPTIONS[name].help))
        for name in TASK_OPTIONS
    ],
    bases=(TranslationConfig,),
)


@dataclass
class TaskConfig(_DecodingFlags):
    """Both tasks take every flag, so that the one it does not suit can refuse it by name.

    A decoding option is None unless it was given.
    """

    teacher: Optional[str] = setting(
        None, "a transformer checkpoint to start from or score with; a T5 or Marian to start from"
    )
    teacher_init: TeacherInit = setting("none", "weights to take from --teacher")  # type: ignore[valid-type]
    prompt: Optional[str] = setting(
        None, "what a pretrained --teacher reads before a source (default: as in distillation)"
    )
    start_from: Optional[str] = setting(
        None, "one of our checkpoints, of either kind, to take weights from"
    )
    upsample_primary: int = setting(1, "how often an epoch has train, beside train1 and so on")
    draft_lang: Optional[str] = setting(None, "the data folder's side that holds drafts")
    bf16_autocast: bool = setting(False, "train under bfloat16 autocast, on a CPU or a GPU")
    given_generation_flags: str = setting("", "set by the parser")
    seed: int = II("common.seed")
    path: Optional[str] = II("common_eval.path")
    fp16: bool = II("common.fp16")
