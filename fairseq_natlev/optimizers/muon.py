"""`--optimizer muon` (Jordan et al. 2024): orthogonal steps for the layers' matrices, and Adam.

The arithmetic is that of `torch.optim.Muon` with `adjust_lr_fn="match_rms_adamw"`. That class takes
one matrix at a time, which at the base size would launch more kernels than the rest of a step.
"""

import ast
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from fairseq.dataclass import FairseqDataclass
from fairseq.optim import FairseqOptimizer, register_optimizer
from torch import Tensor, nn
from torch.optim.adamw import adamw

from ..messages import NatlevError
from ..modules.config import require_range, setting
from ..modules.cpu import has_fast_bfloat16
from .trainer import TRAINER

_IN_A_LAYER = re.compile(r"\blayers\w*\.\d+\.|\bsource_input$")
_NEWTON_SCHULZ_STEPS = 5
_LINEAR = 3.4445
_CUBIC = -4.7750
_QUINTIC = 2.0315
# Adam's steps have about this root mean square, so one rate suits both.
_STEP_SIZE = 0.2


@dataclass
class MuonConfig(FairseqDataclass):
    muon_momentum: float = setting(0.95, "momentum of the layers' matrices")
    weight_decay: float = setting(0.1, "weight decay of the layers' matrices; the rest has none")
    adam_betas: str = setting("(0.9, 0.98)", "betas for embeddings, heads, norms and biases")
    adam_eps: float = setting(1e-8, "epsilon for those")


@register_optimizer("muon", dataclass=MuonConfig)
class Muon(FairseqOptimizer):
    def __init__(self, cfg: MuonConfig, weights: Sequence[Tensor]) -> None:
        super().__init__(cfg)
        require_range(cfg, 0, 1, "muon_momentum", "weight_decay")
        trainer = TRAINER.get()
        if trainer.cfg.common.memory_efficient_fp16:
            raise NatlevError("--optimizer muon cannot have --memory-efficient-fp16; use --fp16")
        self._rate = trainer.cfg.optimization.lr[0]
        self._given = list(weights)
        modules = nn.ModuleList([trainer.get_model(), trainer.get_criterion()])
        trained = [weight for weight in modules.parameters() if weight.requires_grad]
        counts = matrix_counts(modules)
        groups = defaultdict(list)
        for original, weight in zip(trained, _unflattened(self._given, trained), strict=True):
            groups[counts.get(original, 0)].append(weight)
        self._optimizer = BatchedMuon(
            [{"params": members, "matrices": count} for count, members in groups.items()],
            self.optimizer_config,
        )

    @property
    def optimizer_config(self) -> dict[str, Any]:
        return {
            "lr": self._rate,
            "momentum": self.cfg.muon_momentum,
            "weight_decay": self.cfg.weight_decay,
            "betas": tuple(ast.literal_eval(str(self.cfg.adam_betas))),
            "eps": self.cfg.adam_eps,
        }

    @property
    def params(self) -> Iterator[Tensor]:
        """What fairseq scales and clips. With `--fp16` that is one tensor, and so one kernel."""
        return iter(self._given)

    @property
    def supports_flat_params(self) -> bool:
        return True


def matrix_counts(model: nn.Module) -> dict[Tensor, int]:
    """The layers' weights, each with the number of projections that it stacks."""
    return {
        module.weight: getattr(module, "parts", 1)
        for name, module in model.named_modules()
        if isinstance(module, nn.Linear) and _IN_A_LAYER.search(name)
    }


def _unflattened(given: list[Tensor], trained: list[nn.Parameter]) -> list[Tensor]:
    """With `--fp16` fairseq gives all the weights end to end, and keeps their gradient in place."""
    if len(given) == len(trained):
        return given
    (flat,) = given
    assert flat.grad is not None
    sizes = [weight.numel() for weight in trained]
    parts = zip(trained, flat.data.split(sizes), flat.grad.split(sizes), strict=True)
    views = []
    for original, values, gradient in parts:
        view = values.view(original.shape)
        view.grad = gradient.view(original.shape)
        views.append(view)
    return views


class BatchedMuon(torch.optim.Optimizer):
    """A group's `matrices` says how many each of its tensors stacks. With 0 it gets Adam."""

    def __init__(self, groups: list[dict[str, Any]], settings: dict[str, Any]) -> None:
        # With `fused`, torch loads Adam's step counts onto the weights' device.
        super().__init__(groups, settings | {"fused": True})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        by_shape = defaultdict(list)
        for group in self.param_groups:
            weights = [weight for weight in group["params"] if weight.grad is not None]
            if not group["matrices"]:
                self._adam_step(weights, group)
                continue
            for weight in weights:
                rows, columns = weight.shape
                by_shape[rows // group["matrices"], columns].append(weight)
        for shape, weights in by_shape.items():
            self._muon_step(weights, shape, self.param_groups[0])

    def _moments(self, weights: list[Tensor], name: str) -> list[Tensor]:
        for weight in weights:
            if name not in self.state[weight]:
                is_count = name == "step"
                self.state[weight][name] = weight.new_zeros(() if is_count else weight.shape)
        return [self.state[weight][name] for weight in weights]

    def _adam_step(self, weights: list[Tensor], settings: dict[str, Any]) -> None:
        adamw(
            weights,
            _gradients(weights),
            self._moments(weights, "exp_avg"),
            self._moments(weights, "exp_avg_sq"),
            [],
            self._moments(weights, "step"),
            fused=True,
            amsgrad=False,
            beta1=settings["betas"][0],
            beta2=settings["betas"][1],
            lr=settings["lr"],
            weight_decay=0,
            eps=settings["eps"],
            maximize=False,
        )

    def _muon_step(
        self, weights: list[Tensor], shape: tuple[int, int], settings: dict[str, Any]
    ) -> None:
        """All the matrices of one shape at once, with Nesterov's momentum."""
        gradients = _gradients(weights)
        means = self._moments(weights, "exp_avg")
        torch._foreach_lerp_(means, gradients, 1 - settings["momentum"])
        directions = torch._foreach_lerp(gradients, means, settings["momentum"])
        steps = orthogonalised(torch.cat(directions).view(-1, *shape))
        each = steps.view(-1, shape[1]).split([len(weight) for weight in weights])
        rate = settings["lr"]
        torch._foreach_mul_(weights, 1 - rate * settings["weight_decay"])
        torch._foreach_add_(weights, each, alpha=-rate * _STEP_SIZE * math.sqrt(max(shape)))


def _gradients(weights: list[Tensor]) -> list[Tensor]:
    return [weight.grad for weight in weights if weight.grad is not None]


def orthogonalised(matrices: Tensor) -> Tensor:
    """[N, rows, columns], with every singular value moved near 1 by a Newton-Schulz iteration."""
    is_tall = matrices.shape[1] > matrices.shape[2]
    norms = torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True)
    result = matrices / norms.clamp_(min=1e-7)
    if has_fast_bfloat16(matrices.device):
        result = result.bfloat16()
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = result.mT @ result if is_tall else result @ result.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=_CUBIC, alpha=_QUINTIC)
        factors = (result, polynomial) if is_tall else (polynomial, result)
        result = torch.baddbmm(result, *factors, beta=_LINEAR)
    return result.to(matrices.dtype)
