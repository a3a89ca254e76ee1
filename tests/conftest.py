"""Small trained models that the tests share. Nothing here imports fairseq."""

import contextlib
import fcntl
import gc
import os
import shutil
from pathlib import Path

import pytest

os.environ.update(OMP_NUM_THREADS="1", GLOO_SOCKET_IFNAME="lo", ORT_DISABLE_TELEMETRY="1")

import commands

with contextlib.suppress(ImportError):  # the GPU tests also run where it is missing
    from hypothesis import settings

    settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
    settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Collecting tests imports torch, whose objects are never garbage."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(autouse=True)
def keep_unit_tests_quick(request, monkeypatch):
    if request.path.is_relative_to(commands.ROOT / "tests/unit"):
        assert "built" not in request.fixturenames, "a test of a trained model is no unit test"
        monkeypatch.setattr(commands, "may_start_processes", False)


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("NATLEV_DATA"):
        pytest.skip("NATLEV_DATA is not set; docs/development.md says what it holds")
    return Path(os.environ["NATLEV_DATA"]).resolve()


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """built(name, make) is a folder that `make` has filled, once for all xdist workers."""
    root = tmp_path_factory.getbasetemp()
    root = root.parent if "PYTEST_XDIST_WORKER" in os.environ else root
    root = Path(os.environ.get("NATLEV_TEST_MODELS", root))  # kept between runs, for quick ones

    def build(name, make):
        with (root / f"{name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (root / f"{name}.done").exists():
                shutil.rmtree(root / name, ignore_errors=True)
                make(root / name)
                (root / f"{name}.done").touch()
        return root / name

    return build


@pytest.fixture(scope="session")
def corpus(built):
    """The toy corpus with 40 lines to decode, and drafts that lack a word and repeat another."""

    def make(folder):
        commands.natlev("toy", "--destdir", folder, "--pairs", 1500)
        for path in [*folder.glob("valid.*"), *folder.glob("test.*")]:
            commands.write(path, commands.lines_of(path)[:40])
        for path in folder.glob("*.de"):
            drafts = []
            for number, line in enumerate(commands.lines_of(path)):
                words = line.split()
                del words[number % len(words)]
                words.insert(number % 5, words[number % 3])
                drafts.append(" ".join(words))
            commands.write(path.with_suffix(".mt"), drafts)

    return built("corpus", make)


@pytest.fixture(scope="session")
def sources(corpus):
    return commands.lines_of(corpus / "test.en")


@pytest.fixture(scope="session")
def references(corpus):
    return commands.lines_of(corpus / "test.de")


@pytest.fixture(scope="session")
def data(built, corpus):
    def make(folder):
        commands.prepare(corpus, folder, "--bpe-merges", 190, "--draft-lang", "mt")
        commands.natlev("align", folder)

    return built("data", make)


def _checkpoint(built, data, kind, updates, *flags):
    flags = ("--optimizer", "muon", *flags)
    folder = built(kind, lambda folder: commands.train(data, kind, folder, updates, *flags))
    return folder / "checkpoint_last.pt"


@pytest.fixture(scope="session")
def teacher(built, data):
    return _checkpoint(built, data, "teacher", 200)


@pytest.fixture(scope="session")
def checkpoint(built, data):
    """checkpoint(kind) is a partly trained model: it makes sentences, and errors too."""
    flags = {"levenshtein": ["--draft-lang", "mt"], "fertility": []}
    # After 200 updates the NAT's BLEU depends on the seed and the CPU too much for the tests.
    updates = {"levenshtein": 200, "fertility": 260}
    return lambda kind: _checkpoint(built, data, kind, updates[kind], *flags[kind])


@pytest.fixture(scope="session")
def exported(built, data, checkpoint):
    def export(kind):
        command = ("export", data, "--path", checkpoint(kind), "--no-tune", "--destdir")
        return built(f"{kind}-model", lambda folder: commands.natlev(*command, folder))

    return export


@pytest.fixture(scope="session")
def raw_models(tmp_path_factory):
    """Models of the toy corpus as raw text, in today's format. No CPU has to learn them."""
    from fairseq_natlev.export.model import upgrade

    editor = tmp_path_factory.mktemp("raw") / "model"
    upgrade(commands.ROOT / "tests/frozen/v2/raw-model", editor)
    return {"levenshtein": editor, "fertility": editor / "drafter"}


@pytest.fixture(scope="session")
def hub_model(built, corpus):
    """hub_model(family) is the folder of a tiny Hugging Face model with random weights."""
    pytest.importorskip("transformers")
    import hub

    return lambda family: built(f"hub {family}", lambda folder: hub.make(family, corpus, folder))


@pytest.fixture(scope="session")
def t5_small():
    """The real model, from the hub or its cache."""
    hub = pytest.importorskip("huggingface_hub")
    files = ["config.json", "model.safetensors", "spiece.model", "tokenizer*.json"]
    try:
        return hub.snapshot_download("google-t5/t5-small", allow_patterns=files)
    except OSError as error:
        pytest.skip(f"t5-small cannot be downloaded: {error}")


@pytest.fixture
def text(corpus, tmp_path):
    """A small copy of the corpus, for a test to change."""
    for path in corpus.iterdir():
        lines = commands.lines_of(path)[: 100 if "train" in path.name else 6]
        commands.write(tmp_path / "some text" / path.name, lines)
    return tmp_path / "some text"


@pytest.fixture(params=["levenshtein", "fertility"])
def kind(request):
    return request.param
