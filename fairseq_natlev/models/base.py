"""What both models add to their networks for fairseq."""

import functools
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, TypeVar

import torch
from fairseq.models import (
    ARCH_CONFIG_REGISTRY,
    BaseFairseqModel,
    register_model,
    register_model_architecture,
)
from omegaconf import OmegaConf
from torch import Tensor

from ..convert.inheritance import inherited
from ..errors import NatlevError
from ..formats.manifests import kind_of
from ..formats.model_folder import MODEL_FILE
from ..modules.config import SIZES
from ..modules.network import Network
from .config import NetworkConfig
from .hub import HubTranslator


@dataclass
class HostBatch:
    """A batch's tensors that stay on the host: fairseq and DDP do not look inside it."""

    ids: Tensor
    source: Tensor
    target: Tensor
    draft: Tensor | None = None
    reference: Tensor | None = None
    """What a person wrote, where the target is a teacher's."""


class Prediction(NamedTuple):
    logits: Tensor
    """[N, classes]."""
    labels: Tensor
    """[N]."""


class SoftPrediction(NamedTuple):
    """Each row has several labels, whose shares add up to 1."""

    logits: Tensor
    classes: Tensor
    """[N, K]."""
    shares: Tensor
    """[N, K]."""

    @property
    def labels(self) -> Tensor:
        """[N]: the likeliest."""
        return self.classes.gather(1, self.shares.argmax(1, keepdim=True))[:, 0]


class NatlevModel(Network, BaseFairseqModel):
    name: str
    """What fairseq knows it by."""
    config_class: ClassVar[type[NetworkConfig]]
    num_updates = 0
    is_converted = False
    """Whether its weights were just read from a checkpoint of stock fairseq."""

    @classmethod
    def build_model(cls, cfg: Any, task: Any) -> "NatlevModel":
        if getattr(task, "kind", None) != cls.kind:
            raise NatlevError(f"this is a {cls.kind} model: pass --task natlev_{cls.kind}")
        return cls(cls.config_class.rebuild(cfg), task.vocabularies)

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
            kwargs.setdefault("backend", "torch")
            return HubTranslator.load(model_name_or_path, **kwargs)
        hub = super().from_pretrained(model_name_or_path, checkpoint_file, *args, **kwargs)
        hub.translate = functools.partial(hub.translate, beam=1)
        return hub

    @contextmanager
    def as_in_decoding(self, with_dropout: bool = False) -> Iterator[None]:
        """Inside a training step, run with no gradient."""
        was_training = self.training
        self.train(was_training and with_dropout)
        try:
            with torch.no_grad():
                yield
        finally:
            self.train(was_training)
            torch.clear_autocast_cache()  # its casts of the weights have no gradient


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
        size = size | inherited(model.config_class, given, size, command)
    for name in size.keys() - given.keys():
        setattr(args, name, size[name])
