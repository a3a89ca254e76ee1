"""The tasks' flags."""

from dataclasses import dataclass
from typing import Optional

from fairseq.dataclass import ChoiceEnum
from fairseq.tasks.translation import TranslationConfig
from omegaconf import II

from ..models.config import setting
from ..options import FERTILITY_DECODINGS, HELP, DecodingOptions

TeacherInit = ChoiceEnum(["none", "encoder", "all"])
FertilityDecoding = ChoiceEnum(list(FERTILITY_DECODINGS))


@dataclass
class TaskConfig(TranslationConfig):
    """Both tasks take every flag, so that the one it does not suit can refuse it by name."""

    teacher: Optional[str] = setting(
        None, "a transformer checkpoint to start from or to score with"
    )
    teacher_init: TeacherInit = setting("none", "weights to take from --teacher")  # type: ignore[valid-type]
    draft_lang: Optional[str] = setting(None, "the data folder's side that holds drafts")
    bf16_autocast: bool = setting(False, "train under bfloat16 autocast, on a CPU or a GPU")
    keep_bias: float = setting(DecodingOptions.keep_bias, HELP["keep_bias"])
    first_length_scale: float = setting(
        DecodingOptions.first_length_scale, HELP["first_length_scale"]
    )
    soft_terms: bool = setting(False, HELP["soft_terms"])
    fertility_decoding: FertilityDecoding = setting("argmax", HELP["fertility_decoding"])  # type: ignore[valid-type]
    npd_samples: int = setting(DecodingOptions.npd_samples, HELP["npd_samples"])
    collapse_repeats: bool = setting(False, HELP["collapse_repeats"])
    int8: bool = setting(False, HELP["int8"])
    seed: int = II("common.seed")
