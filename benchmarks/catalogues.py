"""Empties a folder's gettext catalogues, and fills them: from themselves, and by a model alone."""

import argparse
import json
import re
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

from fairseq_natlev import Translator
from fairseq_natlev.localization.files.entries import Reading
from fairseq_natlev.localization.files.reading import read_entries
from fairseq_natlev.localization.memory import Memory

from .systems import with_resources


def _gettext(*command: str | Path, given: bytes | None = None) -> bytes:
    return subprocess.run(command, input=given, capture_output=True, check=True).stdout


def _emptied(catalogue: Path, scratch: Path) -> tuple[Path, Path]:
    """MO files hold no flags, so each message that passes as c-format gets that one."""
    text = _gettext("msgconv", "-t", "UTF-8", "--no-wrap", given=_gettext("msgunfmt", catalogue))
    header, *messages = text.decode().split("\n\n")
    flagged = [f"#, c-format\n{m}" if "%" in m and not m.startswith("#") else m for m in messages]
    full = scratch / "full.po"
    empty = scratch / "empty.po"
    full.write_text("\n\n".join([header, *flagged]), "utf-8")
    lines = full.read_text("utf-8").split("\n")
    for number in _error_lines(full):
        flags = [n for n in range(number) if lines[n].startswith("#,")]
        lines[flags[-1] if flags else 0] = "#"
    full.write_text("\n".join(lines), "utf-8")
    header, _, rest = "\n".join(lines).partition("\n\n")
    emptied = re.sub(r'^(msgstr(?:\[\d\])?) ".*(?:\n".*)*', r'\1 ""', rest, flags=re.MULTILINE)
    empty.write_text(f"{header}\n\n{emptied}", "utf-8")
    return full, empty


def _error_lines(path: Path) -> list[int]:
    checked = subprocess.run(["msgfmt", "-c", "-o", "/dev/null", path], capture_output=True)
    errors = re.findall(
        rb"^[^:\n]+:(\d+):(?!.*(?:warning|header|plural form))", checked.stderr, re.M
    )
    return list(map(int, errors))


def measure(translator: Translator, folder: Path, most_messages: int) -> dict[str, int]:
    totals = Counter[str]()
    languages = translator.folder.languages
    for catalogue in sorted(folder.rglob("*.mo")):
        with tempfile.TemporaryDirectory() as scratch:
            (full, empty) = _emptied(catalogue, Path(scratch))
            done = Path(scratch, "done.po")
            expected = list(read_entries(Reading(full, languages)))
            with_resources(translator, memory=Memory(expected)).translate_file(empty, done)
            is_same = _gettext("msgfmt", "-o", "-", full) == _gettext("msgfmt", "-o", "-", done)
            totals.update(catalogues=1, entries=len(expected), identical_catalogues=is_same)
            messages = empty.read_text("utf-8").split("\n\n")
            step = 1 + len(messages) // most_messages
            empty.write_text("\n\n".join(messages[::step]) + "\n", "utf-8")
            filled = translator.translate_file(empty, done, overwrite=True)
            _gettext("msgattrib", "--clear-fuzzy", "-o", done, done)
            totals.update(by_the_model=filled.for_review, errors=len(_error_lines(done)))
    return dict(totals)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.catalogues", description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("folder", type=Path, help="such as /usr/share/locale/fr")
    parser.add_argument("--messages", type=int, default=10**6, help="of each, for the model")
    args = parser.parse_args()
    print(json.dumps(measure(Translator.load(args.model), args.folder, args.messages), indent=1))


if __name__ == "__main__":
    main()
