"""No child outlives its parent, a fork can translate, and nothing reports home."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from commands import BIN, spawn

FORK = """
import os, signal, sys
from fairseq_natlev import Translator
translator = Translator.load(sys.argv[1], backend=sys.argv[2], threads=2)
lines = ["The old dog sees the cat."] * 300
expected = translator.translate(lines, batch_size=300)
if os.fork() == 0:
    signal.alarm(60)
    sys.exit(translator.translate(lines, batch_size=300) != expected)
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""


def until(condition):
    deadline = time.monotonic() + 120
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return value


def children(process, name):
    tasks = Path(f"/proc/{process.pid}/task").glob("*/children")
    found = [int(pid) for task in tasks for pid in task.read_text().split()]
    return [pid for pid in found if name in Path(f"/proc/{pid}/cmdline").read_text()]


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] == "Z"
    except OSError:
        return True


@pytest.fixture
def translating(raw_models):
    """Two workers that have each been started, and a parent that waits for more input."""
    command = [BIN / "natlev", "translate", raw_models["fertility"], "--workers", "2"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as process:
        print("The dog.", file=process.stdin, flush=True)
        assert process.stdout.readline()
        yield process, until(lambda: children(process, "spawn_main"))
        process.kill()


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_workers_end_with_translate(translating, ending):
    process, workers = translating
    process.send_signal(ending)
    until(lambda: all(map(has_ended, workers)))


def test_a_killed_worker_is_one_line(translating):
    process, workers = translating
    os.kill(workers[0], signal.SIGKILL)
    until(lambda: has_ended(workers[0]))
    _, errors = process.communicate("The cat.\n" * 500, timeout=120)
    assert process.returncode != 0
    assert errors.count("\n") == 1
    assert "worker" in errors


def test_a_training_ends_with_its_run(text, tmp_path):
    command = [BIN / "natlev", "run", "toy", "--corpus", text, "--workdir", tmp_path / "work"]
    with subprocess.Popen([*command, "--set", "teacher.updates=1000000"]) as process:
        try:
            (training,) = until(lambda: children(process, "--max-update"))
        finally:
            process.kill()
    until(lambda: has_ended(training))


@pytest.mark.parametrize("backend", ["onnx", "torch"])
def test_a_fork_translates_and_exits(raw_models, backend):
    spawn(sys.executable, "-c", FORK, raw_models["fertility"], backend, timeout=120)


TELEMETRY = """
import os, sys
os.environ.pop("ORT_DISABLE_TELEMETRY")
if sys.argv[2]:
    os.environ["ORT_DISABLE_TELEMETRY"] = sys.argv[2]
def watch(event, arguments):
    if event == "import" and arguments[0] == "onnxruntime":
        print(os.environ.get("ORT_DISABLE_TELEMETRY"))
sys.addaudithook(watch)
from fairseq_natlev import Translator
Translator.load(sys.argv[1], backend="onnx")
"""


@pytest.mark.parametrize(("given", "expected"), [("", "1"), ("true", "true")])
def test_telemetry_is_off_before_onnx_runtime_loads(raw_models, given, expected):
    result = spawn(sys.executable, "-c", TELEMETRY, raw_models["fertility"], given)
    assert result.lines == [expected]
