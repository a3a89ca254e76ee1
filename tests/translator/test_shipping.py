"""Exported models: both back ends, stored settings, tuning, and the light wheel."""

import gzip
import json
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from commands import ROOT, assert_refused, lines_of, natlev, spawn, text_of, write
from hypothesis import given, settings
from hypothesis import strategies as st
from sacrebleu import corpus_bleu

from fairseq_natlev import NatlevError, Translator
from fairseq_natlev.backends.base import Restrictions, Shortlist
from fairseq_natlev.backends.onnx import OnnxBackend
from fairseq_natlev.backends.torch import TorchBackend
from fairseq_natlev.export.graphs import write_graphs
from fairseq_natlev.export.tuning import objective
from fairseq_natlev.formats.model_files import ModelFiles, file_checksum
from fairseq_natlev.formats.tables import Tables
from fairseq_natlev.models.extensions.assembly import NETWORKS
from fairseq_natlev.modules import Layout
from fairseq_natlev.modules.config import SIZES
from fairseq_natlev.modules.network import Vocabularies
from fairseq_natlev.options import DecodingOptions
from fairseq_natlev.options.tuning import best_options
from fairseq_natlev.symbols import FIRST_WORD

V2 = Path(__file__).parents[1] / "frozen/v2"
SOURCES = [[4, 5, 6], [7], [8, 9, 4, 5, 6, 7]]
SEQUENCES = [[0, 5, 2], [0, 2], [0, 6, 40, 8, 9, 2]]

T5 = {
    "t5_layers": True,
    "attention_head_dim": 24,
    "output_bias": True,
    "prompt_ids": "9 8",
    "adapt_copies": True,
}


def network(kind, **settings):
    torch.manual_seed(0)
    network_class, settings_class = NETWORKS[kind]
    sizes = {"encoder_layers": 1, "decoder_layers": 2, "max_target_positions": 20}
    made = network_class(
        settings_class(**SIZES["tiny"] | sizes | settings), Vocabularies(40, 40, True)
    )
    for weight in made.parameters():
        weight.data += 0.03 * torch.randn_like(weight)  # biases and norms start trivial
    return made.eval()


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


@pytest.mark.parametrize(("fine_tables", "error"), [(True, 1e-3), (False, 0.08)])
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
    assert sizes[0] - sizes[1] == pytest.approx(2 * 40 * 128, abs=256)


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
    # Random T5 layers lose up to 0.1. The trained students are measured in docs/results.md.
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


def test_int8_needs_none_of_the_float32_files(exported, kind, sources, tmp_path):
    unneeded = shutil.ignore_patterns("*.pt", "*float32*")
    model = shutil.copytree(exported(kind), tmp_path / "model", ignore=unneeded)
    expected = Translator.load(exported(kind), int8=True).translate(sources)
    assert natlev("translate", model, "--int8", stdin=text_of(sources)).lines == expected
    assert_refused(natlev("translate", model, check=False), "float32.weights: is missing")


def test_a_flag_overrides_what_is_stored(raw_models):
    stored = Translator.load(raw_models["levenshtein"])
    assert (stored.generator.options.keep_bias, stored.drafter.generator.options.search) == (
        0.5,
        True,
    )
    plain = Translator.load(
        raw_models["levenshtein"], keep_bias=0.0, search=False, draft_model=False
    )
    assert plain.generator.options.changed() == {"protect": True, "split_sentences": True}
    assert plain.drafter is None
    trace = natlev(
        "translate",
        raw_models["levenshtein"],
        "--no-draft-model",
        "--from-nothing",
        "--trace",
        stdin="The dog.",
    ).err
    assert "start" not in trace


def test_pickles_threads_and_workers_give_the_same_text(raw_models):
    translator = Translator.load(raw_models["levenshtein"], int8=True)
    lines = lines_of(V2 / "raw.en") * 4
    expected = translator.translate(lines)
    assert pickle.loads(pickle.dumps(translator)).translate(lines) == expected
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda line: translator.translate([line])[0], lines)) == expected
    flags = ("--int8", "--workers", 2, "--batch-size", 1)
    assert (
        spawn("natlev", "translate", raw_models["levenshtein"], *flags, input=text_of(lines)).lines
        == expected
    )


def test_tune_stores_the_best_and_the_model_then_needs_no_flags(
    exported, corpus, references, tmp_path
):
    model = shutil.copytree(exported("fertility"), tmp_path / "model")
    files = ("--input", corpus / "test.en", "--reference", corpus / "test.de")
    result = natlev("tune", model, *files, "--try", "eos-penalty=-9,0,30")
    record = json.loads((model / "natlev.json").read_text())
    found = natlev("translate", model, *files[:2]).lines
    assert record["tuned"]["bleu"] == round(
        corpus_bleu(found, [references], tokenize="none", force=True).score, 2
    )
    assert "eos_penalty" not in record["decoding"]
    assert "--eos-penalty 30" in result.err
    assert "% garbled" in result.out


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


def test_importing_changes_nothing_and_fairseq_still_registers():
    code = """
import sys
before = (sys.excepthook, list(sys.meta_path))
import fairseq_natlev
assert not {"numpy", "torch", "fairseq"} & set(sys.modules)
assert (sys.excepthook, sys.meta_path) == before
import fairseq
assert "natlev_fertility" in fairseq.tasks.TASK_REGISTRY
"""
    spawn(sys.executable, "-c", code)


def test_the_light_wheel_translates_with_the_lowest_versions_and_no_torch(raw_models, tmp_path):
    (wheel,) = spawn(sys.executable, ROOT / "tools/light_wheel.py", tmp_path).lines
    venv = tmp_path / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    pip = (sys.executable, "-m", "pip", "--python", venv / "bin/python", "install", "--no-compile")
    lowest = [line.replace(">=", "==") for line in lines_of(ROOT / "requirements/runtime.txt")[1:]]
    assert all("==" in line for line in lowest)
    spawn(*pip, "--only-binary", ":all:", "--constraint", write(tmp_path / "pins", lowest), wheel)
    assert not [path for name in ("torch", "fairseq") for path in venv.glob(f"lib/*/*/{name}")]
    model = shutil.copytree(
        raw_models["levenshtein"], tmp_path / "model", ignore=lambda *_: ["model.pt"]
    )

    def light(*arguments, **options):
        return spawn(venv / "bin/natlev", *arguments, cwd=tmp_path, **options)

    assert light("translate", model, "--input", V2 / "raw.en").lines == lines_of(
        V2 / "raw.expected.de"
    )
    memory = write(tmp_path / "past.po", ['msgid "Hello."', 'msgstr "Servus."'])
    (tmp_path / "input").write_bytes(gzip.compress(b"Hello.\n"))
    assert light("translate", model, "--memory", memory, "--input", "input", "--int8").lines == [
        "Servus."
    ]
    v4 = V2.with_name("v4")
    verified = ("translate", v4 / "model", "--input", v4 / "input.en")
    assert light(*verified).lines == lines_of(v4 / "expected.de")
    rounded = zip(light(*verified, "--int8").lines, natlev(*verified, "--int8").lines, strict=True)
    assert sum(theirs == ours for theirs, ours in rounded) >= 4  # of 6
    assert "light install" in light("doctor").out
    write(tmp_path / "text", ["a"])
    for command in (
        ("export", model, "--path", "x.pt", "--destdir", "out"),
        ("run", "toy", "--workdir", "work"),
        ("translate", V2.with_name("v1") / "fertility-model", "--input", "text"),
    ):
        assert_refused(light(*command, check=False), "full fairseq_natlev package")


def test_a_carried_teacher_ranks_as_its_checkpoint_does(
    data, checkpoint, exported, teacher, sources, tmp_path
):
    npd = {"fertility_decoding": "npd", "npd_samples": 5}
    command = ("export", data, "--path", checkpoint("fertility"), "--no-tune", "--teacher", teacher)
    natlev(
        *command, "--fertility-decoding", "npd", "--npd-samples", 5, "--destdir", tmp_path / "model"
    )
    expected = Translator.load(exported("fertility"), teacher=teacher, **npd).translate(sources)
    assert expected != Translator.load(exported("fertility")).translate(sources)
    for backend in ("onnx", "torch"):
        assert Translator.load(tmp_path / "model", backend=backend).translate(sources) == expected


def test_target_text_gives_an_old_model_the_search(tmp_path):
    old = V2.with_name("v1") / "fertility-model"
    text = write(tmp_path / "text", ["der wauwau ."] * 3)
    with pytest.raises(NatlevError, match="--target-text"):
        Translator.load(old, search=True)
    flags = ("--target-text", text, "--search", "--destdir", tmp_path / "model")
    natlev("export", old, "--path", old / "model.pt", *flags)
    translator = Translator.load(tmp_path / "model")
    assert translator.folder.tables.has_word("wauwau")
    assert not translator.folder.tables.has_word("katze")
    assert all(translator.translate(["the dog ."]))


def test_a_compact_model_has_only_weights_and_subwords_and_can_be_upgraded(kind, tmp_path):
    sample = ROOT / "tests/frozen/v3"
    full = sample / f"{kind}-model"
    natlev("export", full, "--path", full / "model.pt", "--compact", "--destdir", tmp_path)
    names = {path.name for path in tmp_path.iterdir()}
    assert names == {"natlev.json", "model.pt", "codes", "dict.en.txt", "dict.de.txt"}
    assert (tmp_path / "model.pt").stat().st_size < 0.7 * (full / "model.pt").stat().st_size
    sources = lines_of(sample / "input.en")
    expected = lines_of(sample / f"{kind}.expected.de")
    found = Translator.load(tmp_path).translate(sources)
    assert sum(map(str.__eq__, found, expected)) >= 10  # of 12, since rounding can tip a near tie
    natlev("upgrade", tmp_path)
    assert Translator.load(tmp_path, backend="onnx").translate(sources) == found


@pytest.mark.parametrize("precision", ["--int8", "--no-int8"])
def test_a_model_for_serving_has_only_what_onnx_runtime_reads(tmp_path, precision):
    sample = ROOT / "tests/frozen/v4"
    command = ("export", sample / "model", "--path", sample / "model/model.pt", precision)
    natlev(*command, "--for-serving", "--destdir", tmp_path)
    names = [path.name for path in tmp_path.rglob("*")]
    assert not any(name.endswith(".pt") for name in names)
    assert any("float32" in name for name in names) == (precision == "--no-int8")
    sources = lines_of(sample / "input.en")
    found = Translator.load(tmp_path).translate_detailed(sources)
    assert sum(own.verified for own in found) == 3
    natlev(*command, "--destdir", tmp_path / "whole")
    assert [own.text for own in found] == Translator.load(tmp_path / "whole").translate(sources)


def test_review_codes_in_python_and_json_and_a_glossary_as_a_mapping():
    model = ROOT / "tests/frozen/v4/model"
    line = "the dog sees the zebra ."
    translator = Translator.load(model, verify="never", glossary={"dog": "waldi"})
    (found,) = pickle.loads(pickle.dumps(translator)).translate_detailed([line])
    assert "waldi" in found.text.split()
    assert "DOUBTFUL" in found.review_codes
    printed = json.loads(natlev("translate", model, "--verify", "never", "--json", stdin=line).out)
    assert printed["review_codes"][0] == "DOUBTFUL"
    assert printed["review"][0].startswith("the model is unsure")
    with pytest.raises(NatlevError, match="glossary"):
        Translator.load(model, glossary={"dog": None})


def test_a_stored_int8_gives_way_to_the_users_gpu(tmp_path, monkeypatch):
    shutil.unpack_archive(ROOT / "tests/frozen/v4/pruned.tar.xz", tmp_path)
    model = tmp_path / "model"
    natlev("export", model, "--path", model / "model.pt", "--int8", "--destdir", tmp_path / "m")
    monkeypatch.setattr("fairseq_natlev.backends.torch_loading.place", lambda network, *_: network)
    assert Translator.load(tmp_path / "m", device="cpu").options.int8
    assert not Translator.load(tmp_path / "m", device="cuda", fp16=True).options.int8
