"""What one of our checkpoints knows, in the places where today's code and fairseq look for it."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from omegaconf import OmegaConf, open_dict

from ..formats.data_folder import FIRST_PASS_LANG, MEMORY_LANG
from ..formats.manifests import LANGUAGES
from .flags import TaskConfig

# The task's settings that a validation loss depends on.
_OF_THE_LOSS = ("seed", "draft_lang", "preset")


def as_mapping(group: Any) -> dict[str, Any]:
    """A group of a stored configuration, which is a namespace or a mapping, or is missing."""
    if OmegaConf.is_config(group):
        group = OmegaConf.to_container(group, resolve=True, enum_to_str=True)
    return dict(group if isinstance(group, Mapping) else vars(group)) if group else {}


def complete(state: dict[str, Any]) -> None:
    """An export stores few settings, and an older checkpoint lacks the newer ones.

    fairseq-validate reads them all, and lets a flag override only one that is there.
    """
    cfg = state["cfg"]
    task = as_mapping(cfg.task)
    model = as_mapping(cfg.model)
    defaults = {
        option.name: getattr(TaskConfig, option.name, None) for option in fields(TaskConfig)
    }
    # These would come from groups that an export lacks.
    defaults = {name: None if str(value)[:2] == "${" else value for name, value in defaults.items()}
    defaults |= {"seed": 1, "train_subset": "train", "required_seq_len_multiple": 1}
    defaults |= {"fp16": False, "amp": False, "model_overrides": "{}"}
    defaults |= {name: model[name] for name in model.keys() & defaults if name.startswith("max_")}
    with open_dict(cfg):
        cfg.task = defaults | task
        if not cfg.get("criterion"):
            cfg.criterion = {"_name": task["_name"], "sentence_avg": False}
    if _never_started_from_nothing(task, model):
        with open_dict(cfg):
            cfg.model.needs_drafts = True
    if task.get("source_lang") and task.get("target_lang"):
        state["task_state"].setdefault(LANGUAGES, [task["source_lang"], task["target_lang"]])


def _never_started_from_nothing(task: Mapping[str, Any], model: Mapping[str, Any]) -> bool:
    """A pair with no match has an empty draft, and a first pass writes its own."""
    has_users_drafts = task.get("draft_lang") not in (None, MEMORY_LANG, FIRST_PASS_LANG)
    return has_users_drafts and model.get("draft_dropout") == 0 and not model.get("fertility_start")


def settings_of_the_loss(state: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """The groups with which an export gives its training's validation loss."""
    task = as_mapping(state["cfg"].task)
    criterion = as_mapping(state["cfg"].criterion)
    if criterion["_name"] == "natlev_fertility_finetune":  # it would need the teacher
        kept = ("label_smoothing", "fertility_weight", "sentence_avg")
        criterion = {"_name": "natlev_fertility"} | {name: criterion[name] for name in kept}
    return {"task": {name: task[name] for name in _OF_THE_LOSS}, "criterion": criterion}
