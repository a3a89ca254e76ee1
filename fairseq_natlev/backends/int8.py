"""8-bit projections for the torch back end, swapped in at load."""

import copy
from typing import TypeVar

import torch
from torch import Tensor, nn

from ..modules import Projection, TableProjection
from ..modules.network import Network

AnyNetwork = TypeVar("AnyNetwork", bound=Network)
# Without VNNI, x86 adds two products in 16 bits, which 8-bit weights could overflow.
_LARGEST_WEIGHT = 63
_FEWEST_OUTPUTS = 16


def quantize_rows(matrix: Tensor, largest: int = _LARGEST_WEIGHT) -> tuple[Tensor, Tensor]:
    """int8 [N, K], and the scale [N] that brings each row back."""
    scales = matrix.abs().amax(1).clamp(min=1e-12) / largest
    return (matrix / scales[:, None]).round().to(torch.int8), scales


def is_worth_quantizing(module: nn.Module) -> bool:
    return isinstance(module, Projection) and module.out_features >= _FEWEST_OUTPUTS


class Int8Projection(nn.Module):
    """Each token has its own scale, so a sentence does not depend on its batch."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        rounded, self.scales = quantize_rows(weight.detach().float())
        # Without VNNI torch multiplies integers ten times slower than the same numbers as floats.
        self.has_vnni = torch.cpu._is_vnni_supported()
        self.rounded = rounded.T if self.has_vnni else rounded.T.float()
        self.bias = torch.zeros(len(weight)) if bias is None else bias.detach().float()

    def forward(self, states: Tensor, table: Tensor | None = None) -> Tensor:
        rounded, scales = quantize_rows(states, 127)
        if self.has_vnni:
            products = torch._int_mm(rounded, self.rounded)
        else:
            products = rounded.float() @ self.rounded
        return torch.addcmul(self.bias, products * scales[:, None], self.scales)


def with_int8(network: AnyNetwork) -> AnyNetwork:
    """A copy, which leaves the caller's network as it was."""
    network = copy.deepcopy(network).eval()
    for owner in list(network.modules()):
        for name, child in owner.named_children():
            if isinstance(child, TableProjection):
                setattr(owner, name, Int8Projection(*child.weights(network.output_table)))
            elif is_worth_quantizing(child) and name != "position_input":
                assert isinstance(child, Projection)
                setattr(owner, name, Int8Projection(child.weight, child.bias))
    return network
