"""The CPU's own attention and products, against torch's."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from fairseq_natlev.batches import Packing
from fairseq_natlev.modules import Layout, Projection
from fairseq_natlev.modules.cpu import spare_rows
from fairseq_natlev.modules.packed_attention import packed_attention

LENGTHS = st.lists(st.integers(1, 40), min_size=1, max_size=4)


def extents(lengths):
    return Layout(lengths, torch.device("cpu")).extents


def one_by_one(queries, keys, values, query_extents, key_extents, heads, mask_kind):
    mixed = torch.zeros_like(queries)
    for (start, length), (first, count) in zip(query_extents, key_extents, strict=True):
        parts = queries[start : start + length], keys[first:][:count], values[first:][:count]
        by_head = [part.unflatten(1, (heads, -1)).transpose(0, 1) for part in parts]
        mask = torch.from_numpy(Packing([count]).attention_mask(mask_kind))[0]
        found = F.scaled_dot_product_attention(*by_head, mask)
        mixed[start : start + length] = found.transpose(0, 1).flatten(1)
    return mixed


def assert_same_as_torch(query_extents, key_extents, heads, width, mask_kind, dtype):
    torch.manual_seed(0)
    rows = 3 + max(query_extents.sum(1).max(), key_extents.sum(1).max())
    fused = torch.randn(rows, 3 * heads * width).to(dtype).requires_grad_()
    weights = torch.randn(rows, heads * width)
    found = []
    for attend, inputs in ((packed_attention, fused), (one_by_one, fused.float())):
        mixed = attend(*inputs.chunk(3, 1), query_extents, key_extents, heads, mask_kind).float()
        found.append([mixed, torch.autograd.grad(mixed, fused, weights)[0].float()])
    tolerance = 2e-5 if dtype == torch.float32 else 0.04
    torch.testing.assert_close(*found, atol=tolerance, rtol=tolerance)


@given(
    LENGTHS,
    st.integers(1, 3),
    st.sampled_from([1, 16, 19, 32]),
    st.sampled_from(["all", "others", "earlier"]),
    st.sampled_from([torch.float32, torch.bfloat16]),
)
def test_self_attention(lengths, heads, width, mask_kind, dtype):
    both = extents(lengths)
    assert_same_as_torch(both, both, heads, width, mask_kind, dtype)


@given(LENGTHS, LENGTHS, st.integers(1, 3))
def test_attention_over_sources_that_repeat(lengths, source_lengths, threads):
    sources = extents(source_lengths)[np.arange(len(lengths)) % len(source_lengths)]
    usual = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        assert_same_as_torch(extents(lengths), sources, 2, 8, "all", torch.float32)
    finally:
        torch.set_num_threads(usual)


@pytest.mark.parametrize("shape", [(63, 16, 9), (64, 16, 9), (150, 9, 16), (1000, 16, 16)])
def test_a_projection_has_the_values_and_gradients_of_torch(shape):
    rows, inputs, outputs = shape
    layer = Projection(inputs, outputs)
    states = torch.randn(rows, inputs, requires_grad=True)
    weights = torch.randn(rows, outputs)
    found = [
        [result, *torch.autograd.grad(result, [states, *layer.parameters()], weights)]
        for result in (layer(states), F.linear(states, layer.weight, layer.bias))
    ]
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("rows", [0, 1, 7, 70])
def test_a_wide_projection_decodes_with_the_values_of_torch(rows):
    layer = Projection(512, 520)
    states = torch.randn(rows, 512)
    with torch.inference_mode():
        expected = F.linear(states, layer.weight, layer.bias)
        torch.testing.assert_close(layer(states), expected, atol=1e-4, rtol=1e-4)


def test_rows_are_rounded_to_a_few_sizes_that_stay_as_they_are():
    sizes = {rows: rows + spare_rows(rows) for rows in range(1024, 4096)}
    assert len(set(sizes.values())) == 33
    assert all(size <= rows * 17 / 16 and not spare_rows(size) for rows, size in sizes.items())
