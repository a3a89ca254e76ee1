"""Adam with a rate for each tensor, in proportion to its size.

A pretrained model's tensors differ a hundredfold in size, so no single rate suits them all.
"""

import ast
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from fairseq.optim import FairseqOptimizer, register_optimizer
from fairseq.optim.adam import FairseqAdamConfig
from torch import nn

from ..messages import NatlevError

# So that a tensor that starts at zero can move.
_LEAST_SCALE = 0.01


@dataclass
class RelativeAdamConfig(FairseqAdamConfig):
    pass


def _scale(weight: nn.Parameter) -> float:
    size = vars(weight).get("scale") or float(weight.detach().square().mean().sqrt())
    return max(size, _LEAST_SCALE)


@register_optimizer("relative_adam", dataclass=RelativeAdamConfig)
class RelativeAdam(FairseqOptimizer):
    """`--lr` is the share of a tensor's root mean square by which one step can move it."""

    def __init__(self, cfg: RelativeAdamConfig, weights: Iterable[nn.Parameter]) -> None:
        super().__init__(cfg)
        groups = [{"params": [weight], "scale": _scale(weight)} for weight in weights]
        if len(groups) == 1:
            raise NatlevError("--optimizer relative_adam cannot have --fp16; use --bf16-autocast")
        self._optimizer = torch.optim.AdamW(groups, **self.optimizer_config, fused=True)
        self.set_lr(cfg.lr[0])

    @property
    def optimizer_config(self) -> dict[str, Any]:
        betas = ast.literal_eval(str(self.cfg.adam_betas))
        return {
            "betas": tuple(betas),
            "eps": self.cfg.adam_eps,
            "weight_decay": self.cfg.weight_decay,
        }

    def get_lr(self) -> float:
        return self._rate

    def set_lr(self, lr: float) -> None:
        self._rate = lr
        for group in self.param_groups:
            group["lr"] = lr * group["scale"]
