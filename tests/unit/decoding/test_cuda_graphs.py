"""The padded passes give the plain ones' numbers: on a CPU as they are, on a GPU as graphs."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from fairseq_natlev.backends.cuda_graphs import GraphedBackend, can_capture
from fairseq_natlev.backends.torch import TorchBackend
from fairseq_natlev.backends.torch_loading import torch_backend
from fairseq_natlev.backends.torch_steps import GraphedCache
from fairseq_natlev.backends.torch_teacher import TorchTeacher
from fairseq_natlev.models.extensions.assembly import NETWORKS
from fairseq_natlev.modules.network import Vocabularies

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]
# Source and target lengths: one token, both sides of a bucket's edge, and beyond the last bucket.
LENGTHS = [(1, 1), (5, 9), (31, 32), (32, 33), (7, 70), (300, 4), (4, 300), (6, 8)]


def network(kind, device, **settings):
    sizes = {"embed_dim": 32, "ffn_embed_dim": 32, "layers": 2, "attention_heads": 2}
    sizes = {f"{side}_{name}": n for side in ("encoder", "decoder") for name, n in sizes.items()}
    network_class, settings_class = NETWORKS[kind]
    torch.manual_seed(0)
    made = network_class(settings_class(**sizes, **settings), Vocabularies(40, 40, True))
    return made.eval().to(device)


def every_output(backend, lengths):
    random = np.random.default_rng(lengths)
    source, target = (random.integers(4, 40, length).tolist() for length in lengths)
    encoding = backend.encode([source])
    found = []
    backend.encode([source[::-1]])  # a later sentence must leave this encoding alone
    if backend.info.max_fertility is not None:
        copies = sorted(random.integers(0, len(source), len(target)).tolist())
        found += [backend.plan_logits(encoding), backend.copy_pass(encoding, [0], [copies])]
        found += [backend.copy_pass(encoding, [0, 0], [copies, copies[:1]])]
    if backend.info.kind == "levenshtein":
        found += [backend.fill_pass(encoding, [0], [target], [0, len(target) - 1])]
        for head in ("deletion", "placeholder"):
            found += backend.edit_pass(encoding, [0], [target], head)
        found += [backend.attention(encoding, target, are_copies=False)]
    return torch.cat([torch.as_tensor(part).cpu().flatten() for part in found])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("fertility", {}),
        ("fertility", {"copy_encoder_states": True, "source_bos": True}),
        ("fertility", {"uniform_copy": True}),
        ("levenshtein", {"early_exit": "1,2", "no_share_discriminator": True}),
        ("levenshtein", {"fertility_start": True}),
        (
            "levenshtein",
            {
                "fertility_start": True,
                "t5_layers": True,
                "adapt_copies": True,
                "prompt_ids": "9 8",
                "output_bias": True,
            },
        ),
    ],
)
def test_padding_changes_no_number(kind, settings, device):
    model = network(kind, device, **settings)
    graphed = GraphedBackend(model)
    plain = TorchBackend(model)
    for lengths in LENGTHS:
        found = every_output(graphed, lengths)
        expected = every_output(plain, lengths)
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


@needs_gpu
def test_graphs_serve_threads_and_follow_the_weights():
    model = network("levenshtein", "cuda", fertility_start=True)
    graphed = torch_backend(model)
    plain = TorchBackend(model)
    assert isinstance(graphed, GraphedBackend)
    for change in (lambda: None, lambda: model.output_table.data.mul_(2), model.double):
        change()
        with ThreadPoolExecutor(4) as pool:
            found = list(pool.map(lambda lengths: every_output(graphed, lengths), LENGTHS * 3))
        expected = [every_output(plain, lengths) for lengths in LENGTHS * 3]
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("settings", [{}, {"t5_layers": True, "prompt_ids": "9 8"}])
@pytest.mark.parametrize("is_encoded", [False, True])
def test_a_teachers_steps_are_those_of_one_pass(settings, is_encoded, device, monkeypatch):
    monkeypatch.setattr("fairseq_natlev.backends.torch_teacher.has_graphs", lambda device: True)
    model = network("teacher", device, **settings)
    if model.decoder.relative_positions is not None:
        torch.nn.init.normal_(model.decoder.relative_positions.table)
    teacher = TorchTeacher(model, shares_encoder=True)
    random = np.random.default_rng(0)
    sources = [random.integers(4, 40, length).tolist() for length in (5, 7, 40)]
    targets = random.integers(4, 40, (3, 72))
    states = [model.encode([source]).states if is_encoded else None for source in sources]
    caches = [teacher.begin([source], [s]) for source, s in zip(sources, states, strict=True)]
    assert all(isinstance(cache, GraphedCache) for cache in caches)
    inputs = np.insert(targets, 0, model.start_token, 1)
    found = np.zeros((3, 72))
    # The lines take turns on the same graphs, outgrow their room, and read some tokens twice.
    for start, end in [(0, 1), (1, 2), (2, 10), (5, 13), (13, 60), (60, 68), (68, 72)]:
        for row, cache in enumerate(caches):
            given = (side[row : row + 1, start:end] for side in (inputs, targets))
            (verdicts,) = cache.step(next(given), [start], next(given), 0)
            found[row, start:end] = [guess_score for _, _, guess_score in verdicts]
    expected = teacher.read(sources).token_scores(range(3), targets.tolist())
    np.testing.assert_allclose(found, np.array(expected)[:, :-1], atol=1e-3)


def test_a_plugin_keeps_the_graphs_unless_its_code_would_run_in_them():
    def plugin(*names):
        model = network("levenshtein", "cpu")
        model.__class__ = type("Plugin", (type(model),), dict.fromkeys(names, lambda *_: None))
        return model

    class Block(torch.nn.Module):
        pass

    assert can_capture(plugin("corrupted_targets", "gap_logits", "word_logits"))
    assert not can_capture(plugin("read"))
    with_a_block = plugin()
    with_a_block.decoder.layers[1].feed_forward = Block()
    assert not can_capture(with_a_block)
