"""The two models as fairseq knows them: with their flags and their named sizes."""

import functools
from argparse import Namespace
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from fairseq.dataclass import FairseqDataclass
from fairseq.models import (
    ARCH_CONFIG_REGISTRY,
    BaseFairseqModel,
    register_model,
    register_model_architecture,
)
from omegaconf import OmegaConf
from torch import Tensor

from ..convert.inheritance import inherited
from ..formats.manifests import kind_of
from ..formats.model_folder import MODEL_FILE
from ..messages import NatlevError
from ..modules.config import SIZES, FertilitySettings, LevenshteinSettings, NetworkSettings
from ..modules.network import Network, Vocabularies
from ..modules.presets import preset_values
from ..registration import LOADERS
from .extensions.assembly import fertility_parts, levenshtein_parts
from .fertility import FertilityNAT
from .levenshtein import LevenshteinTransformer


@dataclass
class NetworkConfig(NetworkSettings, FairseqDataclass):
    pass


@dataclass
class FertilityConfig(FertilitySettings, NetworkConfig):
    pass


@dataclass
class LevenshteinConfig(LevenshteinSettings, NetworkConfig):
    pass


@dataclass
class HostBatch:
    """A batch's tensors that stay on the host: fairseq and DDP do not look inside it."""

    ids: Tensor
    source: Tensor
    target: Tensor
    sides: dict[str, Any]
    """Perhaps fertilities, a draft, and a person's reference where the target is a teacher's."""


class NatlevModel(Network, BaseFairseqModel):
    name: str
    """What fairseq knows it by."""
    config_class: ClassVar[type[NetworkConfig]]
    is_converted = False
    """Whether its weights were just read from a checkpoint of stock fairseq."""

    @classmethod
    def build_model(cls, cfg: Any, task: Any) -> "NatlevModel":
        if getattr(task, "kind", None) != cls.kind:
            raise NatlevError(f"this is a {cls.kind} model: pass --task natlev_{cls.kind}")
        model = cls(cls.config_class.rebuild(cfg), task.vocabularies)
        model.training_text = task.training_text
        if model.cfg.apply_bert_init:
            model.draw_weights_as_bert()
        return model

    def forward(
        self, src_tokens: Tensor, target: Tensor, *args: Any, on_host: Any = None, **inputs: Any
    ) -> Any:
        if on_host is not None:
            src_tokens = on_host.source
            target = on_host.target
            inputs = inputs | on_host.sides
        return super().forward(src_tokens, target, *args, **inputs)

    def set_num_updates(self, num_updates: int) -> None:
        self.num_updates = num_updates

    def prepare_for_inference_(self, cfg: Any) -> None:
        self.eval()

    @classmethod
    def from_pretrained(  # type: ignore[override]
        cls, model_name_or_path: str, checkpoint_file: str = MODEL_FILE, *args: Any, **kwargs: Any
    ) -> Any:
        """For an exported model a `Translator`, which takes the keywords. Else fairseq's hub."""
        if checkpoint_file == MODEL_FILE and kind_of(Path(model_name_or_path)) == "model":
            return LOADERS["translator"](model_name_or_path, **{"backend": "torch"} | kwargs)
        hub = super().from_pretrained(model_name_or_path, checkpoint_file, *args, **kwargs)
        hub.translate = functools.partial(hub.translate, beam=1)
        return hub


Model = TypeVar("Model", bound=NatlevModel)


def register_with_sizes(model: type[Model], name: str | None = None) -> type[Model]:
    """Makes `--arch NAME` and `--arch NAME_SIZE` for every size."""
    model.name = name = name or f"natlev_{model.kind}"
    register_model(name, dataclass=model.config_class)(model)
    ARCH_CONFIG_REGISTRY[name] = functools.partial(_fill_in, model, {})
    for size, values in SIZES.items():
        register_model_architecture(name, f"{name}_{size}")(
            functools.partial(_fill_in, model, values)
        )
    return model


def _fill_in(
    model: type[NatlevModel], size: dict[str, Any], args: Any, is_hydra: bool = False
) -> None:
    """Adds to the flags that were given, or under hydra to the model's group.

    fairseq calls it again whenever it builds the model. The settings then have a `_name`.
    """
    names = [option.name for option in fields(model.config_class)]
    given = {name: getattr(args, name) for name in names if getattr(args, name, None) is not None}

    def command(name: str) -> Any:
        if isinstance(args, Namespace):
            return getattr(args, name, None)
        groups = (OmegaConf.select(args._get_root(), group) for group in ("checkpoint", "task"))
        return next((group[name] for group in groups if group and name in group), None)

    if is_hydra or not hasattr(args, "_name"):
        preset = preset_values(model.kind, command("preset"))
        size = size | inherited(model.config_class, given, size, command)
        size |= {name: value for name, value in preset.items() if name in names}
    for name in size.keys() - given.keys():
        setattr(args, name, size[name])


@register_with_sizes
class FertilityModel(NatlevModel, FertilityNAT):
    config_class = FertilityConfig
    cfg: FertilityConfig

    def __init__(self, cfg: FertilityConfig, vocabularies: Vocabularies) -> None:
        super().__init__(cfg, vocabularies, fertility_parts(cfg))


@register_with_sizes
class LevenshteinModel(NatlevModel, LevenshteinTransformer):
    config_class = LevenshteinConfig
    cfg: LevenshteinConfig

    def __init__(self, cfg: LevenshteinConfig, vocabularies: Vocabularies) -> None:
        super().__init__(cfg, vocabularies, levenshtein_parts(cfg))
