"""Exported models: both back ends, stored settings, tuning, and the light wheel."""

import gzip
import json
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from commands import ROOT, assert_refused, lines_of, natlev, spawn, text_of, write
from sacrebleu import corpus_bleu

from fairseq_natlev import NatlevError, Translator

V2 = ROOT / "tests/frozen/v2"


def test_int8_needs_none_of_the_float32_files(exported, kind, sources, tmp_path):
    unneeded = shutil.ignore_patterns("*.pt", "*float32*")
    model = shutil.copytree(exported(kind), tmp_path / "model", ignore=unneeded)
    expected = Translator.load(exported(kind), int8=True).translate(sources)
    assert natlev("translate", model, "--int8", stdin=text_of(sources)).lines == expected
    assert_refused(natlev("translate", model, check=False), "float32.weights: is missing")


def test_a_stored_number_of_iterations_is_no_reason_for_review(data, exported, sources, tmp_path):
    model = exported("levenshtein")
    natlev(
        "export", data, "--path", model / "model.pt", "--max-iter", 0, "--destdir", tmp_path / "m"
    )
    (given,) = Translator.load(model, max_iter=0).translate_detailed(sources[:1])
    (stored,) = Translator.load(tmp_path / "m").translate_detailed(sources[:1])
    assert (given.text, given.converged) == (stored.text, stored.converged)
    assert "ITERATION_LIMIT" in given.review_codes
    assert "ITERATION_LIMIT" not in stored.review_codes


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
    result = natlev("tune", model, *files, "--try", "eos-penalty=-30,0")
    record = json.loads((model / "natlev.json").read_text())
    found = natlev("translate", model, *files[:2]).lines
    assert record["tuned"]["bleu"] == round(
        corpus_bleu(found, [references], tokenize="none", force=True).score, 2
    )
    assert "eos_penalty" not in record["decoding"]
    assert "--eos-penalty -30" in result.err
    assert "% garbled" in result.out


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
    verified = ("translate", v4 / "model", "--input", v4 / "input.en", "--verify", "doubtful")
    assert light(*verified).lines == lines_of(v4 / "expected.de")
    rounded = zip(light(*verified, "--int8").lines, natlev(*verified, "--int8").lines, strict=True)
    assert sum(theirs == ours for theirs, ours in rounded) >= 4  # of 6
    served = tmp_path / "served"
    source = V2.with_name("v5") / "t5-model"
    natlev("export", source, "--path", source / "model.pt", "--for-serving", "--destdir", served)
    brief = ("--input", v4 / "input.en", "--max-len-b", 8)
    assert light("translate", served, *brief).out == natlev("translate", source, *brief).out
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
    assert all(own.verified for own in found)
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
