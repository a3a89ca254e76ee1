"""Narrower feed-forward blocks: keep the units that matter, and let them stand in for the rest."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ...batches import Sentences
from ...copies import uniform_copy_indices
from ...modules.blocks import FeedForward
from ...modules.network import Network, pack
from ..fertility import fertility_pass_of

_PAIRS_AT_ONCE = 32
# Without this share of the mean energy, a rarely active unit could get a huge weight.
_RIDGE = 0.01


@torch.no_grad()
def pruned_weights(
    network: Network, widths: dict[str, int], sources: Sentences, targets: Sentences
) -> dict[str, Tensor]:
    """The weights that change if the encoder's and the decoder's blocks get the given widths."""
    blocks = {
        name: block
        for name, block in network.named_modules()
        if isinstance(block, FeedForward) and widths[name.split(".")[0]] < block.shape.ffn_width
    }
    weights: dict[str, Tensor] = {}
    for name, moments in _moments(network, blocks, sources, targets).items():
        narrowed = _narrowed(blocks[name], moments, widths[name.split(".")[0]])
        weights |= {f"{name}.{key}": weight for key, weight in narrowed.items()}
    return weights


def _narrowed(block: FeedForward, moments: Tensor, width: int) -> dict[str, Tensor]:
    """`moments` [units, units] holds the summed products of the units' activations."""
    outgoing = block.output.weight
    importance = moments.diagonal() * outgoing.square().sum(0)
    kept = importance.topk(width).indices.sort().values
    # Least squares: the kept units take over what they can predict of the others' output.
    among_kept = moments[kept][:, kept]
    among_kept.diagonal().add_(_RIDGE * among_kept.diagonal().mean())
    lost = outgoing.index_fill(1, kept, 0) @ moments[:, kept]
    weights = {"output.weight": outgoing[:, kept] + torch.linalg.solve(among_kept, lost.T).T}
    for key, incoming in block.input.state_dict().items():
        # A gated block has two rows for each unit.
        weights[f"input.{key}"] = incoming.unflatten(0, (-1, len(moments)))[:, kept].flatten(0, 1)
    return weights


def _moments(
    network: Network, blocks: dict[str, FeedForward], sources: Sentences, targets: Sentences
) -> dict[str, Tensor]:
    moments: dict[str, Any] = dict.fromkeys(blocks, 0)

    def recorder(name: str) -> Callable[[Any, Any], None]:
        def record(_: Any, inputs: tuple[Tensor]) -> None:
            moments[name] += inputs[0].T @ inputs[0]

        return record

    hooks = [block.output.register_forward_pre_hook(recorder(n)) for n, block in blocks.items()]
    for start in range(0, len(sources) if blocks else 0, _PAIRS_AT_ONCE):
        part = slice(start, start + _PAIRS_AT_ONCE)
        _read(network.eval(), sources[part], targets[part])
    for hook in hooks:
        hook.remove()
    return moments


def _read(network: Network, sources: Sentences, targets: Sentences) -> None:
    """Runs the network on inputs like those that its decoder usually gets."""
    encoded = network.encode(sources)
    info = network.info
    if info.has_fertility_pass:
        copies = [
            uniform_copy_indices(len(source), len(target) + round(info.spare_slots * len(source)))
            for source, target in zip(sources, targets, strict=True)
        ]
        one_pass = fertility_pass_of(network)
        one_pass.decode(one_pass.slots(encoded, range(len(copies)), copies), encoded.source_cache)
    else:
        tokens, layout = pack([[info.start_token, *target] for target in targets], network.device)
        network.decoder(network.decoder.embed(tokens, layout), layout, encoded.source_cache)
