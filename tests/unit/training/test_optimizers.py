"""Muon, the timed schedule, and stock's LevT."""

import copy
import re
from types import SimpleNamespace

import pytest
import torch

from fairseq_natlev.models.extensions.assembly import NETWORKS
from fairseq_natlev.modules.network import Vocabularies
from fairseq_natlev.optimizers import muon, timed
from fairseq_natlev.optimizers.trainer import TRAINER

SETTINGS = {"lr": 0.02, "momentum": 0.95, "weight_decay": 0.1, "betas": (0.9, 0.98), "eps": 1e-8}


def network():
    sizes = {"embed_dim": 8, "ffn_embed_dim": 12, "layers": 2, "attention_heads": 2}
    sizes = {f"{side}_{name}": n for side in ("encoder", "decoder") for name, n in sizes.items()}
    network_class, settings_class = NETWORKS["levenshtein"]
    torch.manual_seed(0)
    return network_class(settings_class(**sizes), Vocabularies(20, 20, True))


def built(kind, *arguments, trainer):
    earlier = TRAINER.set(trainer)
    try:
        return kind(*arguments)
    finally:
        TRAINER.reset(earlier)


@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="needs torch 2.9")
def test_batched_steps_are_those_of_torchs_muon_and_adam():
    torch.manual_seed(0)
    stacked, square, tall, wide, bias = (
        torch.randn(shape) for shape in ((24, 8), (8, 8), (20, 8), (8, 20), (8,))
    )
    groups = {3: [stacked], 1: [square, tall, wide], 0: [bias]}
    ours = muon.BatchedMuon([{"params": w, "matrices": n} for n, w in groups.items()], SETTINGS)
    views = [*stacked.chunk(3), square, tall, wide, bias]
    start, theirs = ([view.clone() for view in views] for _ in range(2))
    references = [
        torch.optim.Muon(theirs[:-1], 0.02, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(theirs[-1:], 0.02, (0.9, 0.98), weight_decay=0),
    ]
    for _ in range(3):
        for weight in (stacked, square, tall, wide, bias):
            weight.grad = torch.randn_like(weight)
        gradients = [*stacked.grad.chunk(3), square.grad, tall.grad, wide.grad, bias.grad]
        for weight, gradient in zip(theirs, gradients, strict=True):
            weight.grad = gradient.clone()
        for optimizer in (ours, *references):
            optimizer.step()
    for found, expected, first in zip(views, theirs, start, strict=True):
        # torch's iterates in bfloat16.
        assert (found - expected).norm() < 0.05 * (expected - first).norm()


def test_only_the_layers_matrices_get_orthogonal_steps():
    model = network()
    counts = muon.matrix_counts(model)
    found = {name: counts.get(weight, 0) for name, weight in model.named_parameters()}
    assert found["decoder.source_input.weight"] == 4
    assert found["encoder.layers.1.self_attention.input.weight"] == 3
    assert found["decoder.layers.0.feed_forward.output.weight"] == 1
    assert not any(n for name, n in found.items() if re.search("table|head|norm|bias", name))


def test_weights_that_lie_end_to_end_get_the_same_steps():
    def optimizer(model, weights):
        cfg = SimpleNamespace(
            common=SimpleNamespace(memory_efficient_fp16=False),
            optimization=SimpleNamespace(lr=[0.02]),
        )
        trainer = SimpleNamespace(cfg=cfg, get_model=lambda: model, get_criterion=torch.nn.Module)
        return built(muon.Muon, muon.MuonConfig(), weights, trainer=trainer)

    model = network()
    flat = torch.nn.Parameter(torch.nn.utils.parameters_to_vector(model.parameters()).detach())
    flat.grad, start = torch.zeros_like(flat), flat.detach().clone()
    both = optimizer(copy.deepcopy(model), [flat]), optimizer(model, [*model.parameters()])
    for _ in range(2):
        for weight in model.parameters():
            weight.grad = torch.randn_like(weight)
        flat.grad.copy_(torch.cat([weight.grad.flatten() for weight in model.parameters()]))
        for each in both:
            each.clip_grad_norm(1.0)
            each.step()
    assert not torch.allclose(flat, start, atol=1e-3)
    assert torch.allclose(flat, torch.nn.utils.parameters_to_vector(model.parameters()), atol=1e-3)


def test_workers_use_only_the_time_that_they_have_agreed_on():
    rates = []
    clock = SimpleNamespace(seconds=900.0)
    optimizer = SimpleNamespace(set_lr=rates.append, get_lr=lambda: rates[-1])
    trainer = SimpleNamespace(
        cfg=SimpleNamespace(optimization=SimpleNamespace(lr=[1.0], stop_time_hours=1)),
        cuda=False,
        data_parallel_world_size=2,
        _cumulative_training_time=None,
        cumulative_training_time=lambda: clock.seconds,
    )
    first, resumed = (
        built(timed.TimedDecay, timed.TimedDecayConfig(warmup_updates=2), None, trainer=trainer)
        for _ in range(2)
    )
    first.optimizer = resumed.optimizer = optimizer
    assert first.step_update(0) == 0.5
    trainer._cumulative_training_time = clock.seconds
    assert first.step_update(1) == 0.75
    trainer._cumulative_training_time = None
    clock.seconds = 1800.0
    resumed.load_state_dict(first.state_dict())
    assert resumed.step_update(1) == 0.75
    trainer._cumulative_training_time = clock.seconds = 4000.0
    assert resumed.step_update(2) == 0


def test_one_worker_on_a_cpu_counts_its_own_cpu_time(monkeypatch):
    clock = SimpleNamespace(seconds=50.0)
    monkeypatch.setattr(timed.time, "thread_time", lambda: clock.seconds)
    trainer = SimpleNamespace(
        cfg=SimpleNamespace(optimization=SimpleNamespace(lr=[1.0], stop_time_hours=1)),
        cuda=False,
        data_parallel_world_size=1,
        _previous_training_time=7.0,
    )
    built(timed.TimedDecay, timed.TimedDecayConfig(), None, trainer=trainer)
    clock.seconds = 53.0
    assert trainer._local_cumulative_training_time() == 10
