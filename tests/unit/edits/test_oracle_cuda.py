"""Needs only torch and pytest."""

import sys

import pytest
import torch

from fairseq_natlev.edits import oracle, oracle_actions

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def batch(size, width, vocabulary, seed):
    generator = torch.Generator().manual_seed(seed)
    tokens = torch.randint(4, 4 + vocabulary, (size, width), generator=generator)
    lengths = torch.randint(2, width + 1, (size, 1), generator=generator)
    lengths[0] = width
    tokens[:, 0] = 0
    return tokens.scatter(1, lengths - 1, 2).masked_fill(torch.arange(width) >= lengths, 1)


@needs_gpu
@pytest.mark.parametrize("vocabulary", [1, 5, 3000])
@pytest.mark.parametrize("shape", [(1, 2, 2), (999, 33, 40), (64, 66, 131), (150, 4096, 4096)])
def test_same_labels_as_the_cpu(shape, vocabulary):
    hypothesis, reference = (batch(shape[0], shape[i], vocabulary, i) for i in (1, 2))
    expected = oracle_actions(hypothesis, reference)
    for index in range(torch.cuda.device_count()):
        device = torch.device("cuda", index)
        assert oracle.cuda_fault(device) is None
        found = oracle_actions(hypothesis.to(device), reference.to(device))
        assert all(
            b.device == device and torch.equal(a, b.cpu())
            for a, b in zip(expected, found, strict=True)
        )


@needs_gpu
def test_runs_on_the_current_stream_without_waiting():
    hypothesis = batch(256, 100, 9, 1).cuda()
    reference = batch(256, 100, 9, 2).cuda()
    expected = oracle_actions(hypothesis, reference)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        late = torch.zeros_like(hypothesis)
        torch.cuda._sleep(200_000_000)
        late.copy_(hypothesis)
        found = oracle_actions(late, reference)
        assert not torch.cuda.current_stream().query()
    torch.cuda.synchronize()
    assert all(map(torch.equal, expected, found))


@needs_gpu
def test_mixed_devices_are_refused():
    with pytest.raises(ValueError, match="devices differ"):
        oracle_actions(batch(1, 5, 3, 0), batch(1, 5, 3, 0).cuda())


def test_a_missing_kernel_is_announced_once(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "_natlev_cuda", None)
    stand_in = torch.device("meta")  # takes the path of any device but the CPU
    assert "not built" in oracle.cuda_fault(stand_in)
    assert "not built" in oracle.cuda_fault(stand_in)
    assert caplog.text.count("labelling on the CPU instead") == 1
