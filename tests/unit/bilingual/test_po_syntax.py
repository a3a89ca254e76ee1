"""What we write in a PO file's strings is what polib reads, and what we read back."""

from pathlib import Path

import polib
from hypothesis import given
from hypothesis import strategies as st

from fairseq_natlev.localization.files.po_syntax import Unit, pieces, units


@given(
    st.lists(
        st.sampled_from(["word", " ", "\n", "\t", '"', "\\", "é", "%s", "n", "語"]), max_size=90
    )
)
def test_a_translation_survives_quoting_and_wrapping(parts):
    text = "".join(parts)
    unit = Unit(strings={"msgid": ['"a"']})
    unit.set_forms([text])
    (read,) = units(pieces(str(unit).split("\n")), Path("a.po"))
    assert read.forms == [text]
    assert polib.pofile(str(unit))[0].msgstr == text
