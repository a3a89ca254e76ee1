"""What earlier releases stored must keep opening. Never regenerate a folder under frozen/."""

import shutil

import numpy as np
import pytest
from commands import ROOT, lines_of

from fairseq_natlev import Translator
from fairseq_natlev.formats.manifests import VERSIONS

FROZEN = ROOT / "tests/frozen"


def test_the_newest_formats_have_a_sample():
    assert (FROZEN / f"v{max(VERSIONS.values())}").is_dir()


@pytest.mark.parametrize("version", ["v4", "v5"])
@pytest.mark.parametrize("backend", ["onnx", "torch"])
def test_a_teacher_that_shares_its_students_parts_scores_as_it_did(backend, version):
    sample = FROZEN / "v4"
    translator = Translator.load(FROZEN / version / "t5-model", backend=backend, max_len_b=8)
    found = [own.score for own in translator.translate_detailed(lines_of(sample / "input.en"))]
    assert found == pytest.approx([*map(float, lines_of(sample / "t5.scores"))], abs=2e-4)


def test_a_pruned_student_with_no_teacher_and_its_table_in_8_bits(tmp_path):
    shutil.unpack_archive(FROZEN / "v4/pruned.tar.xz", tmp_path)
    runtimes = {"int8": True}, {"int8": False}, {"int8": False, "backend": "torch"}
    rounded, exact, on_torch = (Translator.load(tmp_path / "model", **own) for own in runtimes)
    for translator in (exact, on_torch):
        found = translator.translate_detailed(lines_of(FROZEN / "v4/input.en")[:3])
        assert [own.score for own in found] == pytest.approx([-5.4729, -5.9947, -6.4292], abs=2e-4)
    rows, exact_rows = (
        own.generator.backend.look_up("source", np.arange(100)) for own in (rounded, exact)
    )
    half_a_step = np.abs(exact_rows).max() / 126
    assert 0 < np.abs(rows - exact_rows).max() <= half_a_step
