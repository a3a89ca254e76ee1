"""Needs only torch and pytest."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

from fairseq_natlev.backends.int8 import Int8Projection
from fairseq_natlev.modules import (
    Decoder,
    Embedder,
    Encoder,
    Layout,
    Projection,
    StackShape,
    make_table,
)
from fairseq_natlev.modules.scoring import smoothed_cross_entropy

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
SOURCES = [[4, 5, 6, 2], [7, 2], [8, 9, 4, 5, 6, 7, 2]]
TARGETS = [[5], [6, 7, 8, 9, 4], [9, 8]]


def network(pre_norm=True, layers=2, **options):
    torch.manual_seed(0)
    shape = StackShape(32, 45, 2, layers, pre_norm)
    embed = Embedder(make_table(10, 32), 99, False, 0)
    return torch.nn.ModuleList([Encoder(shape, embed), Decoder(shape, embed, 32, **options)]).eval()


def packed(rows, device):
    tokens = torch.tensor([token for row in rows for token in row], device=device)
    return tokens, Layout(list(map(len, rows)), device)


def decode(stacks, sources, targets):
    encoder, decoder = stacks
    device = encoder.embed.table.device
    tokens, layout = packed(sources, device)
    memory = decoder.project_source(encoder(tokens, layout), layout)
    tokens, layout = packed(targets, device)
    return decoder(decoder.embed(tokens, layout), layout, memory)


@pytest.mark.parametrize("pre_norm", [True, False])
@pytest.mark.parametrize("mask_kind", ["all", "others", "earlier"])
def test_a_sentence_does_not_depend_on_its_batch(mask_kind, pre_norm):
    stacks = network(pre_norm, mask_kind=mask_kind, positional_attention=True)
    alone = [decode(stacks, [s], [t]) for s, t in zip(SOURCES, TARGETS, strict=True)]
    assert torch.allclose(decode(stacks, SOURCES, TARGETS), torch.cat(alone), atol=1e-5)


@pytest.mark.parametrize("mask_kind", ["all", "others", "earlier"])
def test_keeping_the_padding_as_a_gpu_does_changes_no_state_or_gradient(mask_kind, monkeypatch):
    stacks = network(mask_kind=mask_kind, positional_attention=True)

    def states_and_gradients():
        states = decode(stacks, SOURCES, TARGETS)
        return states, *torch.autograd.grad(states.sin().sum(), [*stacks.parameters()])

    expected = states_and_gradients()
    rows = []
    monkeypatch.setattr("fairseq_natlev.modules.layout.keeps_padding", lambda device: True)
    monkeypatch.setattr("fairseq_natlev.modules.cpu.is_training", lambda states: False)
    stacks[1].layers[0].feed_forward.register_forward_hook(lambda *call: rows.append(len(call[2])))
    torch.testing.assert_close(states_and_gradients(), expected, atol=1e-5, rtol=1e-4)
    assert rows == [3 * 5]


@pytest.mark.parametrize(
    ("mask_kind", "expected"),
    [("all", [[1, 1], [1, 1]]), ("others", [[0, 1], [1, 0]]), ("earlier", [[1, 0], [1, 1]])],
)
def test_which_positions_attention_reads(mask_kind, expected):
    decoder = network(mask_kind=mask_kind)[1]
    layout = Layout([2], torch.device("cpu"))
    block = decoder.layers[0].self_attention
    jacobian = torch.autograd.functional.jacobian(
        lambda states: block(states, layout) - states, torch.randn(2, 32)
    )
    assert (jacobian.abs().sum((1, 3)) > 1e-3).int().tolist() == expected


@pytest.mark.parametrize(
    "shape", [(0, 8, 8), (1, 1, 1), (7, 13, 2), (200, 278, 507), (13, 600, 25)]
)
@torch.no_grad()
def test_int8_projections_of_any_shape(shape):
    torch.manual_seed(0)
    rows, inputs, outputs = shape
    layer = Projection(inputs, outputs)
    states = torch.randn(inputs, rows).T
    rounded = Int8Projection(layer.weight, layer.bias)(states)
    assert torch.allclose(rounded, layer(states), atol=0.06)
    assert rows < 2 or not torch.allclose(rounded, layer(states), atol=1e-4)


def test_a_pass_without_gradient_does_not_cut_later_ones_from_the_source():
    encoder, decoder = network().train()
    tokens, layout = packed(SOURCES, torch.device("cpu"))
    memory = decoder.project_source(encoder(tokens, layout), layout)
    with torch.no_grad():
        decoder(decoder.embed(tokens, layout), layout, memory)
    decoder(decoder.embed(tokens, layout), layout, memory)[:, 0].sum().backward()
    assert decoder.source_input.weight.grad.abs().sum() > 0


def test_caches_follow_the_weights():
    stacks = network(positional_attention=True)
    for _ in range(2):
        with torch.no_grad():
            cached = decode(stacks, SOURCES, TARGETS)
        assert torch.allclose(cached, decode(stacks, SOURCES, TARGETS), atol=1e-4)
        stacks.load_state_dict({name: 2 * weight for name, weight in stacks.state_dict().items()})


@pytest.mark.parametrize(
    ("device", "dtype"),
    [
        ("cpu", torch.bfloat16),
        ("cpu", torch.float16),
        pytest.param("cuda", torch.bfloat16, marks=needs_gpu),
        pytest.param("cuda", torch.float16, marks=needs_gpu),
    ],
)
def test_masks_give_no_nan_in_half_precision(device, dtype):
    stacks = network(mask_kind="others", positional_attention=True)
    expected = decode(stacks, SOURCES, TARGETS)
    states = decode(stacks.to(device, dtype).train(), SOURCES, TARGETS)
    loss, _ = smoothed_cross_entropy(states, torch.arange(len(states), device=device), 0.1)
    loss.backward()
    assert loss.dtype == torch.float32
    assert torch.allclose(states.float().cpu(), expected, atol=0.15)
    assert all(weight.grad.isfinite().all() for weight in stacks.parameters())


@needs_gpu
@torch.no_grad()
def test_a_decoder_pass_never_waits_for_the_gpu():
    encoder, decoder = network(mask_kind="others", positional_attention=True).cuda().half()
    tokens, layout = packed(SOURCES, torch.device("cuda"))
    memory = decoder.project_source(encoder(tokens, layout), layout)
    expected = decoder(decoder.embed(tokens, layout), layout, memory)
    torch.cuda.set_sync_debug_mode("error")
    try:
        layout = Layout(list(map(len, SOURCES)), tokens.device)
        found = decoder(decoder.embed(tokens, layout), layout, memory)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.equal(found, expected)


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
@pytest.mark.parametrize("rows", [0, 7])
def test_loss_and_gradient_match_torch(smoothing, rows):
    logits = torch.randn(rows, 11, requires_grad=True)
    labels = torch.randint(11, (rows,))
    ours = smoothed_cross_entropy(logits, labels, smoothing)[0]
    theirs = F.cross_entropy(logits, labels, reduction="sum", label_smoothing=smoothing)
    assert torch.allclose(ours, theirs)
    gradients = (torch.autograd.grad(3 * loss, logits)[0] for loss in (ours, theirs))
    assert torch.allclose(*gradients, atol=1e-6)


@pytest.mark.parametrize("rows", [0, 5, 64, 150])
def test_a_projection_under_bfloat16_has_the_values_and_gradients_of_float32(rows):
    torch.manual_seed(0)
    layer = Projection(16, 9)
    states = torch.randn(rows, 16, requires_grad=True)
    weights = torch.randn(rows, 9)
    found = []
    for enabled in (False, True):
        with torch.autocast("cpu", torch.bfloat16, enabled):
            result = layer(states).float()
        found.append([result, *torch.autograd.grad(result, [states, *layer.parameters()], weights)])
    for exact, rounded in zip(*found, strict=True):
        assert (exact - rounded).norm() <= 0.01 * exact.norm()


def test_attention_under_bfloat16_ignores_its_padding():
    stacks = network(mask_kind="others", positional_attention=True)
    for batch in ((SOURCES, TARGETS), (SOURCES[:1], TARGETS[:1])):
        with torch.autocast("cpu", torch.bfloat16):
            rounded = decode(stacks, *batch)
        assert torch.allclose(rounded.float(), decode(stacks, *batch), atol=0.05)


@pytest.mark.parametrize("attention_dropout", [0, 1e-9])
@pytest.mark.parametrize("lengths", [[30, 7, 33], [35, 35]])
def test_a_training_pass_with_spare_rows_gives_the_states_of_decoding(lengths, attention_dropout):
    stacks = network(mask_kind="others", positional_attention=True).train()
    for module in stacks.modules():
        if hasattr(module, "shape"):
            module.shape = replace(module.shape, attention_dropout=attention_dropout)
    rows = [torch.randint(4, 10, (length,)).tolist() for length in lengths]
    found = decode(stacks, rows, rows[::-1])
    with torch.inference_mode():
        torch.testing.assert_close(found, decode(stacks, rows, rows[::-1]), atol=1e-5, rtol=1e-4)
