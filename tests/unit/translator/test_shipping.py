"""Exported models: both back ends, stored settings, tuning, and the light wheel."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support.shipping import network

from fairseq_natlev.backends.base import Restrictions, Shortlist
from fairseq_natlev.backends.onnx import OnnxBackend
from fairseq_natlev.backends.torch import TorchBackend
from fairseq_natlev.export.onnx_files import write_graphs
from fairseq_natlev.export.tuning import objective
from fairseq_natlev.formats.model_files import ModelFiles, file_checksum
from fairseq_natlev.formats.tables import Tables
from fairseq_natlev.modules import Layout
from fairseq_natlev.options import DecodingOptions
from fairseq_natlev.options.tuning import best_options
from fairseq_natlev.symbols import FIRST_WORD

SOURCES = [[4, 5, 6], [7], [8, 9, 4, 5, 6, 7]]
SEQUENCES = [[0, 5, 2], [0, 2], [0, 6, 40, 8, 9, 2]]

T5 = {
    "t5_layers": True,
    "attention_head_dim": 24,
    "output_bias": True,
    "prompt_ids": "9 8",
    "adapt_copies": True,
}


def in_onnx(model, folder, int8=False, fine_tables=False):
    folder.mkdir(exist_ok=True)
    graphs = write_graphs(model, folder / "onnx", fine_tables=fine_tables)[0]
    files = ModelFiles(folder, {f"onnx/{p.name}": file_checksum(p) for p in folder.glob("*/*")})
    return OnnxBackend(files, "onnx", graphs, (40, 40), int8)


def every_output(backend):
    encoding = backend.encode(SOURCES)
    rows = [2, 0, 0]
    found = []
    if backend.info.max_fertility is not None:
        found.append(backend.plan_logits(encoding)[2])
        states = backend.copy_pass(encoding, rows, [[0, 0, 3, 5], [1], [0, 2]])
        found += [
            backend.word_logits(states, slice(1, 6)),
            backend.word_logits(states, slice(7), np.array([0, 9])),
        ]
        found.append(backend.attention(backend.encode(SOURCES[:1]), [0, 2, 2], are_copies=True))
    if backend.info.kind == "levenshtein":
        found += [
            backend.edit_pass(encoding, rows, SEQUENCES, head)[n]
            for n, head in enumerate(("deletion", "placeholder"))
        ]
        found.append(
            backend.word_logits(backend.fill_pass(encoding, rows, SEQUENCES, [7]), slice(1))
        )
    return [np.asarray(part) for part in found]


@pytest.mark.parametrize("count", [1, 8])
def test_the_native_shortlist_chooses_as_torch_does(count, tmp_path):
    model = network("levenshtein", fertility_start=True, no_share_embeddings=True, output_bias=True)
    random = np.random.default_rng(0)
    copies = [[0, 1, 2] * 6, [0], [5, 0, 3]]
    shortlist = Shortlist(np.arange(37) < 9, random.integers(0, 37, (40, 3), np.int32))

    def choices(backend):
        states = backend.copy_pass(backend.encode(SOURCES), range(3), copies)
        return backend.best_listed(states, [18, 1, 3], SOURCES, shortlist, count, Restrictions(2))

    expected = choices(TorchBackend(model))
    found = choices(in_onnx(model, tmp_path))
    assert found.classes.tolist() == expected.classes.tolist()
    assert np.allclose(found.scores, expected.scores, atol=1e-4)
    assert set(found.classes[18]) <= {*range(9), *shortlist.translations[7]}


@pytest.mark.parametrize(("fine_tables", "error"), [(True, 0.08 / 16), (False, 0.08)])
def test_the_shortlist_and_the_embeddings_read_a_rounded_table(fine_tables, error, tmp_path):
    model = network("fertility", **T5, copy_encoder_states=True)
    model.output_table.data *= torch.linspace(0.2, 1, 40)[:, None]  # each row needs its own unit
    exact = in_onnx(model, tmp_path / "exact")
    rounded = in_onnx(model, tmp_path / "rounded", True, fine_tables)
    shortlist = Shortlist(np.ones(37, bool), np.zeros((40, 1), np.int32))
    states = np.random.default_rng(0).standard_normal((3, 128), np.float32)

    def read(backend):
        best = backend.best_listed(states, [3], SOURCES[:1], shortlist, 8, Restrictions())
        return best.scores, backend.look_up("source", np.arange(40))

    for expected, found in zip(read(exact), read(rounded), strict=True):
        assert error / 100 < np.abs(found - expected).max() < error


def test_with_no_teacher_the_int8_file_holds_its_one_table_once(tmp_path):
    model = network("fertility", **T5, copy_encoder_states=True)
    sizes = []
    for fine_tables in (True, False):
        in_onnx(model, tmp_path / str(fine_tables), True, fine_tables)
        sizes.append((tmp_path / f"{fine_tables}/onnx/int8.weights").stat().st_size)
    assert sizes[0] - sizes[1] == pytest.approx(40 * 128 / 2, abs=256)  # four more bits for each


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(1, 40)), min_size=1), st.integers(1, 20))
@settings(max_examples=25)
def test_a_shortlist_comes_back_from_its_runs(tmp_path_factory, runs, columns):
    values, counts = zip(*runs, strict=True)
    shortlist = np.repeat(np.int32(values), counts)[:, None].repeat(columns, 1)
    folder = tmp_path_factory.mktemp("runs")
    Tables(frequent=np.ones(4, bool), shortlist=shortlist).write(folder)
    files = {path.stem: path.read_bytes() for path in folder.glob("tables/*")}
    found = Tables.parse(files, (len(shortlist), 4 + FIRST_WORD), folder)["shortlist"]
    assert found.tolist() == shortlist.tolist()
    assert len(files["shortlist"]) < 140 + 5 * (len(runs) + shortlist.size / 255)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("fertility", {"copy_encoder_states": True, "source_bos": True}),
        ("fertility", {"uniform_copy": True, "post_norm": True, "activation_fn": "swish"}),
        ("fertility", T5 | {"copy_encoder_states": True}),
        ("levenshtein", T5 | {"fertility_start": True, "activation_fn": "gated-gelu"}),
        ("levenshtein", {"fertility_start": True, "no_share_embeddings": True}),
        (
            "levenshtein",
            {"early_exit": "1,2", "no_share_discriminator": True, "activation_fn": "gelu"},
        ),
    ],
)
def test_the_graphs_match_torch_and_int8_stays_close(kind, settings, tmp_path):
    model = network(kind, **settings)
    expected = every_output(TorchBackend(model))

    def error(backend):
        pairs = zip(every_output(backend), expected, strict=True)
        return max(np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs)

    assert error(in_onnx(model, tmp_path / "float")) < 1e-5
    # Random T5 layers lose up to 0.1. The trained students are measured in docs/pretrained.md.
    most = 0.12 if "t5_layers" in settings else 0.05
    assert 1e-4 < error(in_onnx(model, tmp_path / "int8", int8=True)) < most
    assert 1e-4 < error(TorchBackend(model, int8=True)) < most


def test_in_int8_an_outlier_spoils_no_other_line(tmp_path):
    model = network("fertility", **T5)
    model.encoder.embed.table.data[31, 0] = 20
    backend = in_onnx(model, tmp_path, int8=True)
    alone, beside = (backend.encode(own).states[:3] for own in ([[5, 6]], [[5, 6], [31, 31]]))
    exact = model.encode([[5, 6]]).states.detach().numpy()[:3]
    assert np.allclose(alone, beside, atol=1e-5)
    assert np.linalg.norm(alone - exact) < 0.1 * np.linalg.norm(exact)


def test_in_int8_an_outlier_weight_spoils_no_other_output(tmp_path):
    model = network("fertility", **T5)
    model.decoder.source_input.weight.data[0, 0] *= 1000
    exact = model.encode(SOURCES[:1]).source_cache.padded.parts[1].detach().numpy()
    found = in_onnx(model, tmp_path, int8=True).encode(SOURCES[:1]).source_cache["memory1"]
    assert 1e-4 < np.linalg.norm(found - exact) / np.linalg.norm(exact) < 0.1


def test_torch_export_of_the_encoder_and_each_head():
    class Passes(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = network("levenshtein", fertility_start=True)

        def forward(self, source, target):
            model = self.model
            layouts = [Layout(n, source.device) for n in ([3, 2], [2, 4])]
            encoded = model.encoder(source, layouts[0])
            memory = model.decoder.project_source(encoded, layouts[0])
            states = model.read(target, layouts[1], memory, model.token_layers)
            heads = (model.deletion_logits, model.gap_logits, model.word_logits)
            return encoded, model.plan_head(encoded), *(head(states) for head in heads)

    passes, traced_on, other = (
        Passes(),
        *([torch.randint(4, 40, (n,)) for n in (5, 6)] for _ in "ab"),
    )
    program = torch.export.export(passes, tuple(traced_on)).module()
    for found, expected in zip(program(*other), passes(*other), strict=True):
        assert torch.allclose(found, expected, atol=1e-5)


def test_settings_are_ranked_by_bleu_garbled_lines_and_length():
    table = {0: (20, 50, 1), 1: (21.2, 60, 1), 2: (21, 10, 1), 3: (22, 10, 0.9), 4: (19.9, 0, 1)}

    def merit(options):
        bleu, garbled, length = table[options.eos_penalty]
        return objective({"bleu": bleu, "garbled": garbled, "length_ratio": length})

    def values(name, options):
        return [1, 2, 3, 4] * (name == "eos_penalty")

    assert len(best_options(DecodingOptions(eos_penalty=2), values, merit, is_quick=True)) == 3
    ranked = best_options(DecodingOptions(), values, merit, is_quick=False)
    assert [options.eos_penalty for options in ranked] == [2, 1, 4, 0, 3]
