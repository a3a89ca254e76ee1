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
        None,
        "a transformer checkpoint to start from or to score with, or a Marian model to start from",
    )
    teacher_init: TeacherInit = setting("none", "weights to take from --teacher")  # type: ignore[valid-type]
    start_from: Optional[str] = setting(
        None, "one of our checkpoints, of either kind, to take weights from"
    )
    upsample_primary: int = setting(1, "how often an epoch has train, beside train1 and so on")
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
    from_nothing: bool = setting(False, HELP["from_nothing"])
    first_pass_penalty: float = setting(
        DecodingOptions.first_pass_penalty, HELP["first_pass_penalty"]
    )
    seed: int = II("common.seed")
