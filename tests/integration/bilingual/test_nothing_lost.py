"""A filled file differs from its input only where it was filled, and no other file changes."""

import gzip
import os
import re
import shutil
import subprocess

import pytest
from commands import assert_refused, natlev, spawn, write
from support.nothing_lost import EMPTY, HEADER, fill, model, targets  # noqa: F401

from fairseq_natlev.localization.directives import FLAGS


@pytest.mark.parametrize(
    ("destination", "victim"),
    [("--output", "memory"), ("--html", "glossary"), ("--html", "input"), ("--output", "model")],
)
def test_no_destination_may_be_another_input(model, tmp_path, destination, victim):
    files = {
        name: write(tmp_path / name / "a.tsv", ["dog\tHund"])
        for name in ("memory", "glossary", "input")
    }
    files["model"] = shutil.copytree(model, tmp_path / "model") / "natlev.json"
    before = files[victim].read_bytes()
    (tmp_path / "link").symlink_to(files[victim])
    flags = [
        "--memory",
        tmp_path / "memory",
        "--glossary",
        files["glossary"],
        "--input",
        files["input"],
    ]
    flags += [destination, tmp_path / "link", "--overwrite"]
    assert_refused(natlev("translate", tmp_path / "model", *flags, check=False), "is also read")
    assert files[victim].read_bytes() == before


def test_a_failed_run_in_place_leaves_its_input(model, tmp_path):
    path = write(tmp_path / "a.txt", ["The dog.", "a" * 100_001])
    before = path.read_bytes()
    flags = ("--input", path, "--output", path, "--overwrite")
    assert_refused(natlev("translate", model, *flags, check=False), "line 2", one_line=False)
    assert path.read_bytes() == before


def test_a_replaced_file_keeps_its_mode_owner_and_compression(model, tmp_path):
    path = tmp_path / "a.po.gz"
    owner = os.getuid() or 1234
    path.write_bytes(gzip.compress((HEADER + EMPTY).encode()))
    path.chmod(0o600)
    os.chown(path, owner, -1)
    natlev("translate", model, "--input", path, "--output", path, "--overwrite")
    assert (path.stat().st_mode & 0o777, path.stat().st_uid) == (0o600, owner)
    assert "hund" in targets(gzip.decompress(path.read_bytes()))[0]


def test_a_full_disk_is_named(model, tmp_path):
    command = f"echo The dog. | natlev translate '{model}' --html ok.html > /dev/full"
    log = spawn("bash", "-c", command, cwd=tmp_path, check=False).err
    assert log.strip().endswith("standard output: No space left on device")


DIRECTIVES = {
    "c objc awk tcl perl php ruby javascript librep elisp": "%s and %5d",
    "c": "% s or %<PRIu64> %%",
    "python": "%s and %d",
    "lua java-printf object-pascal gfc-internal": "%s and %d",
    "go": "%+v and %[2]d",
    "boost": "%1% and %|2$5|",
    "gcc-internal": "%qs and %<%d%>",
    "smalltalk ycp qt kde kde-kuit": "%1 and %2",
    "qt-plural": "%n",
    "lisp scheme": "~A and ~D~%",
    "python-brace csharp": "{0} and {{{1}}}",
    "java": "''{0}'' and {1,number}",
    "perl-brace": "{a} and {b}",
    "sh": "$a and ${b}",
}
MODELS = {
    "itself": None,
    "one that adds marks": lambda source: f"L'{source} 5 % sur ~ }}",
    "one that reverses": lambda source: " ".join(source.split()[::-1]),
    "one that drops all": lambda _: "Der Hund.",
}


@pytest.mark.skipif(not shutil.which("msgfmt"), reason="needs gettext")
@pytest.mark.parametrize("name", MODELS)
def test_msgfmt_accepts_what_is_written_for_each_format_flag(fill, tmp_path, name):
    cases = [(f"{flag}-format", own) for flags, own in DIRECTIVES.items() for flag in flags.split()]
    assert {flag for flag, _ in cases} <= FLAGS.keys()
    entries = (
        f'\n#, {flag}\nmsgctxt "{n}"\nmsgid "The dog sees {own} now."\nmsgstr ""\n'
        for n, (flag, own) in enumerate(cases)
    )
    written, filled = fill("a.po", HEADER + "".join(entries), MODELS[name])
    assert filled.for_review + len(filled.unsafe) == len(cases)
    assert len(filled.unsafe) <= (6 if MODELS[name] else 0)
    (tmp_path / "b.po").write_bytes(re.sub(rb", fuzzy", b"", written))
    subprocess.run(
        ["msgfmt", "--check-format", "-o", tmp_path / "mo", tmp_path / "b.po"], check=True
    )
