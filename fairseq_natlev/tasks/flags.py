"""The tasks' flags, and what becomes of fairseq's. See docs/flags.md and docs/from-fairseq.md."""

import argparse
import ast
from dataclasses import dataclass, fields, make_dataclass
from typing import Any, Optional

from fairseq.dataclass import ChoiceEnum
from fairseq.dataclass.configs import GenerationConfig
from fairseq.tasks.translation import TranslationConfig
from omegaconf import II

from ..messages import NatlevError, flag
from ..modules.config import TRAINING_ONLY, setting
from ..options import GENERATOR_OPTIONS, OPTIONS, PLUGIN_OPTIONS, type_of
from ..options.flags import parse_decoding_flags

Preset = ChoiceEnum(["paper", "stock"])
TeacherInit = ChoiceEnum(["none", "encoder", "all"])
# The decoding options that fairseq has no flag for.
TASK_OPTIONS = [name for name in GENERATOR_OPTIONS if not OPTIONS[name].fairseq and name != "seed"]
_DecodingFlags: Any = make_dataclass(
    "_DecodingFlags",
    [(name, Optional[type_of(name)], setting(None, OPTIONS[name].help)) for name in TASK_OPTIONS],
    bases=(TranslationConfig,),
)


@dataclass
class TaskConfig(_DecodingFlags):
    """Both tasks take every flag, so that the one it does not suit can refuse it by name.

    A decoding option is None unless it was given.
    """

    preset: Optional[Preset] = setting(  # type: ignore[valid-type]
        None, "the roll-in and the loss of the paper or of stock fairseq; other flags win over it"
    )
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
    eval_ter: bool = setting(False, "validate as --eval-bleu does, and give TER too")
    ter_case_sensitive: bool = setting(False, "with --eval-ter, as post-editing tasks score")
    bf16_autocast: bool = setting(False, "train under bfloat16 autocast, on a CPU or a GPU")
    given_generation_flags: str = setting("", "set by the parser")
    plugin_flags: str = setting("", "set by the parser")
    seed: int = II("common.seed")
    path: Optional[str] = II("common_eval.path")
    model_overrides: str = II("common_eval.model_overrides")
    fp16: bool = II("common.fp16")
    amp: bool = II("common.amp")


FROM_FAIRSEQ = {option.fairseq: name for name, option in OPTIONS.items() if option.fairseq}
LENGTH_LIMITS = ("max_source_positions", "max_target_positions")
# Read by the task or by fairseq's commands, not by the search.
HANDLED_ELSEWHERE = {
    "constraints",
    "iter_decode_with_external_reranker",
    "prefix_size",
    "print_alignment",
    "print_step",
    "retain_iter_history",
}
CANNOT_MATTER = {
    "no_beamable_mm": "switches off a trick of beam search, which does not run",
    "no_early_stop": "fairseq itself no longer reads it",
    "no_seed_provided": "fairseq sets it from --seed; it is no choice of the user's",
}
_BEAM_ADVICE = "use --iter-decode-with-beam or --fertility-decoding npd"
_ADVICE = {
    "beam": _BEAM_ADVICE,
    "sampling": _BEAM_ADVICE,
    "lenpen": "use --iter-decode-eos-penalty",
    "min_len": "use --iter-decode-eos-penalty",
    "sacrebleu": "use --scoring sacrebleu",
}
# Flags of stock fairseq's own non-autoregressive models, with whether each takes a value.
_STOCK_FLAGS = {
    "noise": (True, "drop it: roll-in drops random tokens; see --rollin-beta"),
    "pred_length_offset": (False, "use --uniform-copy with --task natlev_fertility"),
    "src_embedding_copy": (False, "drop it: a fertility model always copies the source"),
    "sg_length_pred": (False, "drop it: the fertility head always trains the encoder too"),
    "length_loss_factor": (
        True,
        "use --fertility-weight, times the mean number of tokens in a target: it weighs a label's "
        "loss against one token's, not against their mean",
    ),
}


def _unsupported(name: str) -> str:
    advice = f"; {_ADVICE[name]}" if name in _ADVICE else ""
    return f"{flag(name)} is not supported by these models{advice}"


def _unsupported_generation_flags(generation: Any) -> list[str]:
    """Those of fairseq's own that were given and that nothing here reads."""
    refusals = []
    for option in fields(GenerationConfig):
        name = option.name
        is_read = name in FROM_FAIRSEQ or name in HANDLED_ELSEWHERE or name in CANNOT_MATTER
        usual = 1 if name == "beam" else option.default
        if name != "_name" and not is_read and getattr(generation, name, usual) != usual:
            refusals.append(_unsupported(name))
    return refusals


def _apply_shards(parsed: argparse.Namespace, generates: bool) -> list[str]:
    """fairseq-generate takes its shard from the workers' flags. Returns what must be refused."""
    count = getattr(parsed, "num_shards", 1)
    shard = getattr(parsed, "shard_id", 0)
    if count == 1 and shard == 0:
        return []
    if not generates:
        return ["--num-shards and --shard-id are for fairseq-generate"]
    if not 0 <= shard < count:
        return [f"--shard-id must be from 0 to {count - 1}"]
    parsed.distributed_world_size = count
    parsed.distributed_rank = shard
    return []


def _refuse_all_at_once(parser: argparse.ArgumentParser, decodes: bool) -> None:
    """So that a command from stock fairseq is mended in one go."""
    parse = parser.parse_known_args

    def parse_known_args(*args: Any, **kwargs: Any) -> Any:
        parsed, unknown = parse(*args, **kwargs)
        refusals = [
            f"{flag(name)} is stock fairseq's; {advice}"
            for name, (_, advice) in _STOCK_FLAGS.items()
            if getattr(parsed, f"stock_{name}", None)
        ]
        if getattr(parsed, "bf16", False):
            refusals.append("--bf16 is for a TPU; use --bf16-autocast")
        if decodes:
            refusals += _unsupported_generation_flags(parsed)
        refusals += _apply_shards(parsed, generates=decodes and "buffer_size" not in parsed)
        if refusals:
            refusals += [f"{word} is unknown" for word in unknown if word.startswith("--")]
            raise NatlevError(". ".join(refusals))
        return parsed, unknown

    parser.parse_known_args = parse_known_args  # type: ignore[method-assign]


class _Record(argparse.Action):
    """Notes that a flag was given, since a default's value must override a stored one too."""

    def __call__(self, parser: Any, namespace: Any, value: Any, option: str | None = None) -> None:
        setattr(namespace, self.dest, True if self.nargs == 0 else value)
        namespace.given_generation_flags += f" {self.dest}"


class _Forward(argparse.Action):
    """A plugin's option comes too late to be a field, so its flag is kept as text."""

    def __call__(self, parser: Any, namespace: Any, value: Any, option: str | None = None) -> None:
        namespace.plugin_flags += f" {option}" if self.nargs == 0 else f" {option}={value}"


def adjust_parser(parser: argparse.ArgumentParser) -> None:
    """Later, `--beam 5` looks like the default, and fairseq has tripped over other flags."""
    actions = parser._option_string_actions
    for name in TASK_OPTIONS:
        if actions[flag(name)].nargs == 0:
            parser.add_argument(flag(f"no_{name}"), dest=name, action="store_false", default=None)
            parser.set_defaults(**{name: None})
    actions["--given-generation-flags"].help = actions["--plugin-flags"].help = argparse.SUPPRESS
    for name in PLUGIN_OPTIONS:
        count = 0 if type_of(name) is bool else None
        parser.add_argument(flag(name), action=_Forward, nargs=count, help=OPTIONS[name].help)
    for name, (takes_a_value, _) in _STOCK_FLAGS.items():
        if flag(name) not in actions:
            action = "store" if takes_a_value else "store_true"
            hidden = argparse.SUPPRESS
            parser.add_argument(
                flag(name), dest=f"stock_{name}", action=action, default=hidden, help=hidden
            )
    if "--rollin-argmax" in actions:
        parser.add_argument(
            "--sampling-for-deletion",
            dest="rollin_argmax",
            action="store_false",
            default=argparse.SUPPRESS,
            help="sample the fills, also with --preset stock",
        )
    decodes = parser.get_default("beam") is not None
    _refuse_all_at_once(parser, decodes)
    if not decodes:
        return
    parser.set_defaults(beam=1)
    for name in (*FROM_FAIRSEQ, *LENGTH_LIMITS):
        stock: Any = actions[flag(name)]
        actions[flag(name)] = _Record([flag(name)], name, stock.nargs, type=stock.type)


def given_options(generation: Any, task: Any, kind: str) -> dict[str, Any]:
    """The decoding options that flags give. Raises for every flag that would have no effect."""
    values = {name: getattr(task, name) for name in TASK_OPTIONS if getattr(task, name) is not None}
    values |= parse_decoding_flags(task.plugin_flags.split())
    for option in fields(GenerationConfig):
        value = getattr(generation, option.name, option.default)
        is_given = value != option.default or option.name in task.given_generation_flags.split()
        if is_given and option.name in FROM_FAIRSEQ:
            values[FROM_FAIRSEQ[option.name]] = value
    if refusals := _unsupported_generation_flags(generation):
        raise NatlevError(". ".join(refusals))
    for name in ("constraints", "prefix_size"):
        if getattr(generation, name, None) and kind != "levenshtein":
            raise NatlevError(f"{flag(name)} needs a Levenshtein model")
    if str(getattr(generation, "constraints", None)) not in ("None", "ordered"):
        given = generation.constraints
        raise NatlevError(f"--constraints {given} is not supported: terms keep their order")
    alignment = str(getattr(generation, "print_alignment", None))
    if alignment != "None" and (alignment != "hard" or kind != "fertility"):
        raise NatlevError("--print-alignment needs a fertility model, whose links are hard")
    if task.soft_terms and kind == "levenshtein" and not getattr(generation, "constraints", None):
        raise NatlevError("--soft-terms needs --constraints")
    return values


def check_model_overrides(text: str, settings: Any) -> None:
    """fairseq passes over a key that the checkpoint lacks, or that decoding never reads."""
    given = ast.literal_eval(text)
    names = [name for name in given if name not in ("data", "model")] + [*given.get("model", ())]
    for name in names:
        if name in OPTIONS or name in FROM_FAIRSEQ:
            raise NatlevError(f"--model-overrides: {name} is no part of a model; pass {flag(name)}")
        if not hasattr(settings, name) or TRAINING_ONLY.fullmatch(name):
            raise NatlevError(f"--model-overrides: {name} is no setting that decoding reads")
