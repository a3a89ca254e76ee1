"""The start-up hook, `--user-dir` by name, and `natlev doctor`."""

import os
import shutil
import sys

import pytest
from commands import ROOT, natlev, spawn

USER_DIR = """
import argparse, sys
{before}
from fairseq import tasks, utils
utils.import_user_module(argparse.Namespace(user_dir=sys.argv[1]))
assert "natlev_levenshtein" in tasks.TASK_REGISTRY
"""


def python(code, *arguments, **options):
    return spawn(sys.executable, "-c", code, *arguments, **options)


def test_the_hook_is_light_and_has_an_off_switch():
    probe = (
        "import sys; print({'torch', 'fairseq', 'dataclasses'} & set(sys.modules), sys.meta_path)"
    )
    assert "Repairing" in python(probe).out
    assert python(probe).out.startswith("set()")
    assert "Repairing" not in python(probe, env={"NATLEV_NO_BOOT": "1"}).out


@pytest.mark.parametrize(("before", "count"), [("import fairseq_natlev", "3000"), ("", "None")])
def test_our_threads_soon_stop_spinning_and_other_programs_keep_theirs(before, count):
    code = f"import os\nos.environ.pop('GOMP_SPINCOUNT', 0)\n{before}\nimport torch\n"
    assert python(code + "print(os.environ.get('GOMP_SPINCOUNT'))").lines == [count]


@pytest.mark.parametrize("is_a_command", [True, False])
def test_only_a_command_skips_collecting_while_torch_loads(is_a_command):
    code = f"import gc, fairseq_natlev{'.cli' * is_a_command}, torch\n"
    code += "print(gc.isenabled(), gc.get_freeze_count() > 0)"
    assert python(code).lines == [f"True {is_a_command}"]


def test_fairseq_imports_and_other_dataclasses_are_untouched(tmp_path):
    code = """
import dataclasses, sys
import fairseq, omegaconf
assert "fairseq_natlev" not in sys.modules
assert dataclasses.dataclass.__module__ == "dataclasses"
assert omegaconf.base.Metadata.__hash__ is None
"""
    python(code, cwd=tmp_path)


def test_a_process_exits_cleanly_while_fairseq_reads_ahead():
    code = """
import torch
from fairseq.data.iterators import BufferedIterator, CountingIterator

def batches():
    yield 0
    while True:
        yield [torch.ones(300, 300).mm(torch.ones(300, 300)).sum() for _ in range(300)]

next(BufferedIterator(10, CountingIterator(batches(), total=99)))
"""
    assert python(USER_DIR.format(before="") + code, "fairseq_natlev", check=False).code == 0


@pytest.mark.parametrize(
    "case", ["elsewhere", "checkout", "imported before", "symlink", "namesake"]
)
def test_the_plugin_is_found(tmp_path, case):
    name = "fairseq_natlev"
    before = ""
    if case in ("imported before", "symlink"):
        before = "import fairseq_natlev"
    if case == "symlink":
        name = tmp_path / "link" / name
        name.parent.mkdir()
        name.symlink_to(ROOT / "fairseq_natlev")
    if case == "namesake":
        (tmp_path / name).mkdir()
        before = "sys.path.pop(0)"  # as for a console script
    python(USER_DIR.format(before=before), name, cwd=ROOT if case == "checkout" else tmp_path)


def test_the_oracle_and_the_network_run_without_fairseq():
    code = """
import sys
sys.modules["fairseq"] = None
import torch
import fairseq_natlev.modules
from fairseq_natlev.edits import oracle_actions
print(oracle_actions(torch.tensor([[0, 2]]), torch.tensor([[0, 5, 2]])).placeholders.item())
"""
    assert python(code).out == "1\n"


def test_a_teacher_runs_on_a_development_build_of_torch(data, teacher):
    code = """
import sys, torch
torch.__version__ = "2.6.0a0+abc"
import fairseq_natlev
from fairseq import checkpoint_utils
(model,), _ = checkpoint_utils.load_model_ensemble([sys.argv[1]])
print(*model.eval().encoder(torch.tensor([[1, 5, 2], [6, 7, 2]]))["encoder_out"][0].shape)
"""
    assert python(code, teacher).lines[-1] == "3 2 48"


def test_doctor():
    report = {line[:16].strip(): line[17:] for line in natlev("doctor").lines}
    assert report["fairseq"] == "0.12.2"
    assert report["start-up hook"] == report["oracle on cpu"] == "ok"
    if shutil.which("nvcc") and os.environ.get("NATLEV_CUDA") != "0":
        assert report["CUDA oracle"] == "compiled"
    switched_off = spawn("natlev", "doctor", env={"NATLEV_NO_BOOT": "1"}, check=False)
    assert switched_off.code == 1
    assert "FAILED" in switched_off.out
