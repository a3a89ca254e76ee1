"""On a GPU, one kernel for all parameters where fairseq's optimizers launch one for each.

The arithmetic and the stored state stay fairseq's, so checkpoints resume either way.
"""

import math
from typing import Any

import torch
from fairseq.optim import adam, fp16_optimizer
from torch import Tensor


def batch_parameter_updates() -> None:
    step = adam.Adam.step
    mixin = fp16_optimizer._FP16OptimizerMixin
    gather = mixin._sync_fp16_grads_to_fp32
    scatter = mixin._sync_fp32_params_to_fp16

    def adam_step(optimizer: Any, closure: Any = None) -> Any:
        groups = optimizer.param_groups
        plain = all(p.is_cuda and p.dtype == torch.float32 for g in groups for p in g["params"])
        if closure or not plain or any(group.get("amsgrad") for group in groups):
            return step(optimizer, closure)
        return batched_adam_step(optimizer)

    def gather_gradients(optimizer: Any) -> None:
        if not (optimizer._needs_sync and _is_flat_on_a_gpu(optimizer)):
            return gather(optimizer)  # type: ignore[no-any-return]
        return batched_gather(optimizer)

    def scatter_weights(optimizer: Any) -> None:
        (batched_scatter if _is_flat_on_a_gpu(optimizer) else scatter)(optimizer)

    adam.Adam.step = adam_step
    mixin._sync_fp16_grads_to_fp32 = gather_gradients
    mixin._sync_fp32_params_to_fp16 = scatter_weights


@torch.no_grad()
def batched_adam_step(optimizer: Any) -> None:
    for group in optimizer.param_groups:
        weights = [weight for weight in group["params"] if weight.grad is not None]
        if not weights:
            continue
        states = [optimizer.state[weight] for weight in weights]
        for weight, state in zip(weights, states, strict=True):
            state["step"] = state.get("step", 0) + 1
            for name in ("exp_avg", "exp_avg_sq"):
                state[name] = state[name].to(weight) if name in state else torch.zeros_like(weight)
        gradients = [weight.grad for weight in weights]
        means, squares = ([state[name] for state in states] for name in ("exp_avg", "exp_avg_sq"))
        (beta1, beta2) = group["betas"]
        rate = group["lr"]
        torch._foreach_lerp_(means, gradients, 1 - beta1)
        torch._foreach_mul_(squares, beta2)
        torch._foreach_addcmul_(squares, gradients, gradients, 1 - beta2)
        spreads = torch._foreach_sqrt(squares)
        torch._foreach_add_(spreads, group["eps"])
        if group["weight_decay"]:
            torch._foreach_mul_(weights, 1 - group["weight_decay"] * rate)
        steps = (state["step"] for state in states)
        sizes = [-rate * math.sqrt(1 - beta2**n) / (1 - beta1**n) for n in steps]
        torch._foreach_addcdiv_(weights, means, spreads, sizes)


def _is_flat_on_a_gpu(optimizer: Any) -> bool:
    flat = optimizer.has_flat_params and len(optimizer.fp32_params) == 1
    return bool(flat and optimizer.fp16_params[0].is_cuda)


def _sides(optimizer: Any) -> tuple[list[Tensor], Tensor]:
    """The half-precision weights, and the one float32 tensor that holds them end to end."""
    (whole,) = optimizer.fp32_params.values()
    return [weight for weight in optimizer.fp16_params if weight.requires_grad], whole


@torch.no_grad()
def batched_gather(optimizer: Any) -> None:
    weights, whole = _sides(optimizer)
    gradients = (torch.zeros_like(w) if w.grad is None else w.grad for w in weights)
    assert whole.grad is not None
    whole.grad.copy_(torch.cat([gradient.reshape(-1) for gradient in gradients]))
    optimizer._needs_sync = False


@torch.no_grad()
def batched_scatter(optimizer: Any) -> None:
    weights, whole = _sides(optimizer)
    parts = whole.to(weights[0].dtype).split([weight.numel() for weight in weights])
    torch._foreach_copy_(weights, [p.view_as(w) for p, w in zip(parts, weights, strict=True)])
