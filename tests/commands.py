"""Runs the real commands, through their console-script entry points."""

import contextlib
import functools
import importlib.metadata
import multiprocessing
import os
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from multiprocessing.connection import wait
from pathlib import Path
from types import SimpleNamespace

BIN = Path(sys.executable).parent
ROOT = Path(__file__).parent.parent

# A fork of a process that has only imported us and fairseq starts in a fraction of the time.
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["tests.warm"])

SMALL = """--encoder-embed-dim 48 --encoder-ffn-embed-dim 96 --encoder-layers 2
    --encoder-attention-heads 3 --decoder-embed-dim 48 --decoder-ffn-embed-dim 96
    --decoder-layers 2 --decoder-attention-heads 3 --dropout 0""".split()
OPTIMISER = """--optimizer adam --adam-betas (0.9,0.98) --lr 0.006 --lr-scheduler inverse_sqrt
    --warmup-updates 40 --max-tokens 500 --num-workers 0 --log-format json
    --no-epoch-checkpoints --distributed-world-size 1 --cpu""".split()


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def lines(self):
        return self.out.split("\n")[:-1]

    @property
    def log(self):
        """fairseq logs to either stream, depending on what was imported first."""
        return self.out + self.err

    def numbered(self, letter="D"):
        """For each sentence in order, the last field of its fairseq lines of one kind."""
        found = {}
        for number, text in re.findall(rf"^{letter}-(\d+)\S*\t(?:.*\t)?(.*)$", self.out, re.M):
            found.setdefault(int(number), []).append(text)
        return [found[number] for number in sorted(found)]

    @property
    def best(self):
        return [texts[0] for texts in self.numbered()]


@contextlib.contextmanager
def _trainer(parent, module, arguments, **pipes):
    """A recipe asks `run` for its trainer, to save the imports. test_papers starts a real one."""
    parent.send(arguments)
    result = parent.recv()
    done = {"wait": lambda: None, "terminate": lambda: None, "returncode": result.code}
    yield SimpleNamespace(stdout=result.log.splitlines(keepends=True), **done)


def _child(arguments, folder, cwd, parent):
    os.chdir(cwd)
    for number, name in enumerate(("in", "out", "err")):
        os.dup2(os.open(Path(folder, name), os.O_RDWR | os.O_CREAT), number)
    sys.stdin = open(0, closefd=False)  # noqa: SIM115
    sys.argv = arguments
    if arguments[:2] == ["natlev", "run"]:
        training = importlib.import_module("fairseq_natlev.recipes.training")
        training.start_python = functools.partial(_trainer, parent)
    (script,) = importlib.metadata.entry_points(group="console_scripts", name=arguments[0])
    try:
        code = script.load()()
    except Exception:
        sys.excepthook(*sys.exc_info())
        code = 1
    sys.exit(code)


may_start_processes = True


def needs_a_process():
    assert may_start_processes, "a test that starts a process belongs in tests/integration"


def run(*arguments, stdin="", check=True, cwd=None):
    needs_a_process()
    arguments = list(map(str, arguments))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "in").write_bytes(stdin if isinstance(stdin, bytes) else stdin.encode())
        (child, parent) = _FORKS.Pipe()
        cwd = cwd or folder
        process = _FORKS.Process(target=_child, args=(arguments, folder, cwd, parent))
        process.start()
        while child in wait([child, process.sentinel], 600):
            child.send(run("fairseq-train", *child.recv(), check=False, cwd=cwd))
        process.join(1)
        process.kill()
        out, err = (Path(folder, name).read_bytes().decode() for name in ("out", "err"))
    assert not check or process.exitcode == 0, f"{arguments}\n{out[-3000:]}\n{err[-3000:]}"
    return Result(process.exitcode, out, err)


def spawn(*arguments, check=True, env=(), **options):
    """In a new interpreter, for what depends on how a process starts."""
    needs_a_process()
    environment = {**os.environ, "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", **dict(env)}
    done = subprocess.run(
        list(map(str, arguments)), capture_output=True, text=True, env=environment, **options
    )
    assert not check or done.returncode == 0, f"{done.stdout[-3000:]}\n{done.stderr[-3000:]}"
    return Result(done.returncode, done.stdout, done.stderr)


def natlev(*arguments, **options):
    return run("natlev", *arguments, **options)


def prepare(corpus, destination, *flags, **options):
    """Every split that `corpus` has."""
    splits = [split for split in ("train", "valid", "test") if (corpus / f"{split}.en").exists()]
    prefixes = [part for split in splits for part in (f"--{split}pref", corpus / split)]
    languages = ("-s", "en", "-t", "de")
    return natlev("prepare", *languages, *prefixes, "--destdir", destination, *flags, **options)


def training_flags(data, kind, save_dir, updates, *flags):
    name = f"natlev_{kind}"
    model = ["--task", name, "--arch", f"{name}_tiny", "--criterion", name]
    if kind == "teacher":  # post-norm, which is fairseq's default
        model = ["--arch", "transformer", "--criterion", "cross_entropy", "--share-all-embeddings"]
    run_length = ["--max-update", updates, "--save-dir", save_dir, "--save-interval", 1000]
    plugin = ["--user-dir", "fairseq_natlev", "--validate-interval", 1000]
    return [data, *plugin, *model, *SMALL, *OPTIMISER, *run_length, *flags]


def train(data, kind, save_dir, updates, *flags, on_gpu=False, **options):
    arguments = training_flags(data, kind, save_dir, updates, *flags)
    if on_gpu:
        arguments.remove("--cpu")
    return run("fairseq-train", *arguments, **options)


def generate(data, kind, path, *flags, command="fairseq-generate", **options):
    task = ["--task", f"natlev_{kind}"] if kind else []
    common = ["--user-dir", "fairseq_natlev", "--remove-bpe", "--num-workers", 0, "--cpu"]
    return run(command, data, *common, *task, "--path", path, *flags, **options)


def interactive(model, kind, lines, *flags, **options):
    bpe = ["--bpe", "fastbpe", "--bpe-codes", model / "codes"]
    options |= {"command": "fairseq-interactive", "stdin": text_of(lines)}
    return generate(model, kind, model / "model.pt", *bpe, *flags, **options)


def text_of(lines):
    return "".join(f"{line}\n" for line in lines)


def write(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text_of(lines), "utf-8")
    return path


def lines_of(path):
    return path.read_text("utf-8").split("\n")[:-1]


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def assert_refused(result, *words, one_line=True):
    assert result.code != 0
    assert "Traceback" not in result.err, result.err
    last = result.err.strip().split("\n")[-1]
    assert all(str(word) in last for word in words), result.err
    if one_line:
        assert result.err.count("\n") == 1, result.err
        assert result.out == ""


def assert_fairseq_refused(result, *words):
    """fairseq logs before it gets as far as the refusal."""
    assert_refused(result, *words, one_line=False)


def unpack_run(version, folder):
    """A finished work folder, with the recipe of its release beside it, as the changelog says."""
    shutil.unpack_archive(ROOT / "tests/frozen" / version / "run.tar.xz", folder)
    shutil.copy(ROOT / "tests/frozen/v4/toy.toml", folder)
